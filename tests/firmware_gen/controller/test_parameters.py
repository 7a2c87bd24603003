"""anc_load_parameters, in closed loop."""

import ctypes
import zlib
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from edge_anc.simulation.loop import Firmware
from firmware_gen.controller import generate_controller, generate_parameters
from tests.firmware_gen.controller.synthetic import (
    RUNNING,
    call_firmware,
    generate_disturbance,
    invert_secondary,
    make_full_spec,
    make_plant,
    make_spec,
)
from tests.rigs import SAMPLE_RATE

MODES = {"fixed": (False, True), "adaptive": (True, True), "pausing": (False, False)}


def make_mode_spec(mode, plant):
    adapt, crossfades = MODES[mode]
    spec = make_spec(plant, taps=600, adapt=adapt)
    feedback = np.pad(spec.feedback, ((0, 0), (0, 600 - spec.feedback.shape[-1])))
    return replace(spec, feedback=feedback, crossfades=crossfades)


@cache
def make_firmware(mode, seed):
    plant = make_plant(feedback=True, seed=seed, latency_samples=2.0 + seed / 50)
    spec = make_mode_spec(mode, plant)
    return plant, Firmware(generate_controller(spec)), make_block(spec)


def make_block(spec):
    return np.frombuffer(generate_parameters(spec).to_bytes(), np.uint8).copy()


def load_block(session, block, size_bytes=None):
    session.firmware.library.anc_load_parameters.restype = ctypes.c_bool
    size = ctypes.c_size_t(len(block) if size_bytes is None else size_bytes)
    return call_firmware(session, "load_parameters", None if block is None else block.ctypes, size)


def is_block_used(session, block):
    session.firmware.library.anc_uses_parameters.restype = ctypes.c_bool
    return call_firmware(session, "uses_parameters", block.ctypes)


def test_the_file_has_the_bytes_that_the_compiler_gives_the_structure():
    spec = make_full_spec()
    libraries = [(Firmware(generate_controller(spec)).library, make_block(spec))]
    libraries.append((make_firmware("fixed", 0)[1].library, make_firmware("fixed", 0)[2]))
    for library, block in libraries:
        assert bytes((ctypes.c_char * len(block)).in_dll(library, "anc_parameters")) == block.tobytes()
        assert block[:16].view("<u4")[[0, 3]].tolist() == [zlib.crc32(block[4:]), len(block)]


@pytest.mark.parametrize("mode", MODES)
def test_a_block_that_is_loaded_before_the_first_sample_gives_the_samples_of_its_own_firmware(mode):
    (_, deployed, _), (plant, expected, block) = make_firmware(mode, 0), make_firmware(mode, 100)
    session, noise = deployed.boot(), generate_disturbance(2)
    assert load_block(session, block)
    np.testing.assert_array_equal(session.simulate(plant, noise).drive, expected.run(plant, noise).drive)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("load_s", [0.2, 1.0, 6.0])
def test_firmware_for_one_plant_cancels_another_once_it_has_its_parameters(mode, load_s):
    (_, deployed, _), (plant, expected, block) = make_firmware(mode, 0), make_firmware(mode, 100)
    session, noise = deployed.boot(), generate_disturbance(6)
    session.simulate(plant, generate_disturbance(load_s, seed=1))
    assert load_block(session, block)
    run = session.simulate(plant, noise)
    expected_db = expected.run(plant, noise).compute_nmse_db(2)
    assert expected_db < -15
    assert run.compute_nmse_db(2) == pytest.approx(expected_db, abs=0.5)


@pytest.mark.parametrize("mode", MODES)
def test_a_load_does_not_click_and_releases_the_old_block(mode):
    plant, firmware, first = make_firmware(mode, 0)
    spec = make_mode_spec(mode, plant)
    second = make_block(replace(spec, bank=0.5 * spec.bank))
    tone = 0.1 * np.sin(2 * np.pi * 200 / SAMPLE_RATE * np.arange(SAMPLE_RATE))
    session = firmware.boot()
    assert load_block(session, first)
    before = session.simulate(plant, tone).drive[0, SAMPLE_RATE // 2 :]
    assert load_block(session, second)
    assert is_block_used(session, first)
    after = session.simulate(plant, tone).drive[0]
    assert (is_block_used(session, first), is_block_used(session, second)) == (False, True)
    # A step of a tenth of the amplitude would multiply the second difference by 16.
    curvature = np.abs(np.diff(np.concatenate([before, after]), 2))
    assert curvature.max() < 4 * curvature[: len(before) - 2].max()
    envelope = np.abs(after).reshape(-1, 80).max(axis=1) / np.abs(before).max()
    assert envelope[70] == pytest.approx(0.5, abs=0.1)
    assert (envelope.min() > 0.35) == MODES[mode][1]


def test_a_load_ends_a_mute_whose_cause_it_corrects():
    plant, firmware, _ = make_firmware("fixed", 0)
    reversed_plant, session = invert_secondary(plant), firmware.boot()
    assert session.simulate(reversed_plant, generate_disturbance(3)).status[-1] != RUNNING
    assert load_block(session, block := make_block(make_mode_spec("fixed", reversed_plant)))
    assert session.simulate(reversed_plant, generate_disturbance(2, seed=1)).compute_nmse_db(1) < -15
    assert is_block_used(session, block)


def test_a_block_that_is_corrupt_short_misaligned_or_of_another_layout_changes_nothing():
    (plant, firmware, _), block = make_firmware("fixed", 0), make_firmware("fixed", 100)[2]
    session, noise = firmware.boot(), generate_disturbance(1)
    first_half = session.simulate(plant, noise[:8000]).drive
    for index in (0, 4, 8, 12, 16, len(block) // 2, len(block) - 1):
        corrupt = block.copy()
        corrupt[index] ^= 1
        assert not load_block(session, corrupt)
    for word_index in (1, 2):  # the version and the layout, with a matching CRC
        other = block.copy()
        other.view("<u4")[word_index] += 1
        other.view("<u4")[0] = zlib.crc32(other[4:])
        assert not load_block(session, other)
    same_size = make_firmware("pausing", 100)[2]
    assert len(same_size) == len(block)
    misaligned = np.concatenate([block[:1], block])[1:]
    for rejected, size_bytes in ((same_size, None), (misaligned, None), (block, len(block) - 4), (block, 0), (None, 9)):
        assert not load_block(session, rejected, size_bytes)
    drive = np.hstack([first_half, session.simulate(plant, noise[8000:]).drive])
    np.testing.assert_array_equal(drive, firmware.run(plant, noise).drive)


def test_setting_the_only_filter_changes_no_sample():
    plant, firmware, _ = make_firmware("fixed", 0)
    session, noise = firmware.boot(), generate_disturbance(1)
    first_half = session.simulate(plant, noise[:8000]).drive
    session.set_filter(0)
    drive = np.hstack([first_half, session.simulate(plant, noise[8000:]).drive])
    np.testing.assert_array_equal(drive, firmware.run(plant, noise).drive)
