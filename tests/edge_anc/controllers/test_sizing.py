from bisect import bisect_left

import numpy as np
import pytest

from boards import list_board_names, load_board
from edge_anc.build import fit_to_board
from edge_anc.controllers.sizing import fits_board, list_sizings
from edge_anc.errors import InputError
from edge_anc.rig import load_rig
from tests.images.stub_controller import resize_regions
from tests.rigs import make_impulse, make_resonant_response, write_project


def make_reverberant_response(seed, delay_samples, tap_count):
    """Return a response of `tap_count` taps that starts at `delay_samples`, with a decay that asks for long frames."""
    tail_count = tap_count - delay_samples
    tail = 0.01 * np.random.default_rng(seed).standard_normal(tail_count) * np.exp(-np.arange(tail_count) / 400)
    return make_impulse(delay_samples, 0.1, tap_count) + np.pad(tail, (delay_samples, 0))


def load_reverberant_rig(directory, feedback_tap_count=None, **settings):
    """Return a rig whose [controller] table has only `settings`."""
    paths = make_reverberant_response(1, 100, 2000), make_reverberant_response(2, 20, 2000)
    feedback = feedback_tap_count and make_reverberant_response(3, 80, feedback_tap_count)
    omitted = dict.fromkeys(("kind", "taps", "adapt", "temperature_swing_c"))
    return load_rig(write_project(directory, *paths, feedback, controller=omitted | settings))


def load_late_rig(directory, arrival_samples, adapt):
    return load_rig(write_project(directory, make_impulse(arrival_samples), controller={"adapt": adapt}))


def resize_ram(rig, size_bytes):
    return rig.with_board(resize_regions(rig.board, sram=size_bytes, ccm=8192))


def set_clock(rig, clock_mhz):
    return rig.with_board(rig.board.model_copy(update={"clock_mhz": clock_mhz}))


@pytest.mark.parametrize("feedback_tap_count", [None, 512, 1500])
def test_the_default_prefers_a_long_frame_to_4096_taps(tmp_path, feedback_tap_count):
    rig = load_reverberant_rig(tmp_path, feedback_tap_count)
    sizing = list_sizings(rig)[0]
    assert (sizing.adapt, sizing.tap_count, sizing.frame_samples) == (True, 2048, 2048)
    assert (sizing.feedback_tap_count or 0) >= min(feedback_tap_count or 0, 1024)
    assert sizing.min_deadline_s < 0.35


def test_every_built_in_board_adapts_by_default(tmp_path):
    rig = load_reverberant_rig(tmp_path)
    assert all(list_sizings(rig.with_board(load_board(name)))[0].adapt for name in list_board_names())


def test_only_the_default_tap_count_is_halved_for_a_slow_or_small_board(tmp_path):
    assert list_sizings(load_rig(write_project(tmp_path, controller={"taps": 16384})))[0].tap_count == 16384
    rig = load_rig(write_project(tmp_path, controller={"taps": None}))
    assert {list_sizings(rig.with_board(load_board(name)))[0].tap_count for name in list_board_names()} == {4096}
    assert 32 < list_sizings(set_clock(rig, 34))[0].tap_count < 4096
    assert 32 < list_sizings(resize_ram(rig, 40_000))[0].tap_count < 4096


def test_a_stated_tap_count_shortens_the_frame_before_adaptation_is_left_out(tmp_path):
    rig = load_reverberant_rig(tmp_path, taps=4096)
    sizing = list_sizings(rig)[0]
    assert (sizing.adapt, sizing.tap_count, sizing.frame_samples) == (True, 4096, 1024)
    assert min(each.frame_samples for each in list_sizings(rig) if each.adapt) == 512  # P arrives after 100 samples.
    sizing = list_sizings(resize_ram(rig, 100_000))[0]
    assert (sizing.adapt, sizing.tap_count) == (False, 4096)
    assert sizing.why_not_adapting == "with 4,096 taps, stm32f4-discovery lacks the RAM for it"


@pytest.mark.parametrize("adapt", [False, True])
def test_a_stated_adapt_is_never_overridden(tmp_path, adapt):
    rig = load_reverberant_rig(tmp_path, taps=4096, adapt=adapt)
    sizings = list_sizings(rig) + list_sizings(resize_ram(rig, 20_000))
    assert {(sizing.adapt, sizing.why_not_adapting) for sizing in sizings} == {(adapt, None)}


def test_a_stated_adapt_keeps_one_bank_if_flash_cannot_hold_two(tmp_path):
    sizing = list_sizings(load_reverberant_rig(tmp_path, taps=2048, filters=64, adapt=True))[0]
    assert (sizing.is_single_bank, sizing.frame_samples) == (True, 2048)


def test_a_slower_board_gets_a_longer_deadline(tmp_path):
    rig = load_reverberant_rig(tmp_path, taps=2048)
    fast, slow = list_sizings(rig)[0], list_sizings(set_clock(rig, 100))[0]
    assert (slow.adapt, slow.frame_samples) == (True, fast.frame_samples)
    assert slow.min_deadline_s > 2 * fast.min_deadline_s


def test_a_late_path_adapts_only_on_request_and_with_a_longer_frame(tmp_path):
    sizing = list_sizings(load_late_rig(tmp_path, 600, None))[0]
    assert not sizing.adapt
    assert "a path first arrives after 600 samples" in sizing.why_not_adapting
    assert list_sizings(load_late_rig(tmp_path, 600, True))[0].frame_samples == 4096
    with pytest.raises(InputError, match=r"adapt is true, but a path first arrives after 1,100 .* Set adapt = false"):
        list_sizings(load_late_rig(tmp_path, 1100, True))


def test_the_build_falls_back_if_hw_sim_contradicts_the_estimate(tmp_path, monkeypatch):
    monkeypatch.setattr("edge_anc.controllers.sizing._find_shortage", lambda rig, sizing: None)
    project = write_project(tmp_path, make_resonant_response(1, 70), controller={"adapt": None})
    implementation = fit_to_board(resize_ram(load_rig(project), 12_000))
    assert implementation.timed.verdict.passed
    assert implementation.spec.adaptation is None
    assert implementation.rig.project.controller.adapt is False
    assert implementation.rig.sizing.why_not_adapting == "hw_sim found that stm32f4-discovery lacks the RAM for it"


def test_sizing_keeps_the_larger_reserve_of_code_on_the_system_bus(tmp_path):
    """A Cortex-M4 keeps 10% of its cycles with code in RAM at 0x10000000, and 25% at 0x20000000."""
    rig = load_reverberant_rig(tmp_path, kind="fixed", adapt=False)
    board = load_board("nucleo-g474re")

    def find_min_clock_mhz(region_name):
        placement = board.placement.model_copy(update={"fast_code": (region_name,)})
        placed = rig.with_board(board.model_copy(update={"placement": placement}))
        return bisect_left(range(1000), True, 1, key=lambda clock_mhz: fits_board(set_clock(placed, clock_mhz), 1024))

    assert find_min_clock_mhz("sram") / find_min_clock_mhz("ccm") == pytest.approx(0.9 / 0.75, rel=0.05)
