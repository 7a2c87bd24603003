import math
import re

import pytest

from boards import load_board
from hw_sim.errors import SimulationError
from hw_sim.judge import Overrides, check_image
from hw_sim.spec import Acoustics, Segment, ShorterFilter
from tests.images.stub_controller import StubController, build_stub_image, resize_regions

# The room of the ARN paper: 2 m and 0.5 m at 343 m/s.
ROOM = Acoustics(primary_us=2e6 / 343, secondary_us=0.5e6 / 343)
F4_LATENCY_US = 62.5 + 31.25 + 1.5


def check_stub(changes=None, stub=None, **overrides):
    image, spec = build_stub_image("stm32f4-discovery", stub or StubController())
    spec = spec.model_copy(update={"acoustics": ROOM, "design_latency_samples": 1.524} | (changes or {}))
    return check_image(spec, image.elf, Overrides(**overrides))


def test_margin_is_geometry_minus_latency_and_budget_adds_up():
    verdict = check_stub()
    assert (verdict.verdict, verdict.reasons, verdict.notes) == ("pass", (), ())
    assert verdict.causality_margin_us == pytest.approx(1.5e6 / 343 - F4_LATENCY_US, abs=0.01)
    assert sum(delay.us for delay in verdict.budget.delays) == pytest.approx(0.5e6 / 343 + F4_LATENCY_US, abs=0.01)
    assert verdict.deadline_cycles == math.floor((62.5 - 2 * 1.43) * 168)
    assert verdict.tasks[0].reaction_ms == 10
    assumed_keys = ["adc.effective_bits", "dac.effective_bits", "dac.delay_us", "peripherals.wait_states"]
    assert [assumption.figure for assumption in verdict.assumptions] == assumed_keys


def test_latency_included_in_the_paths_is_counted_once():
    changes = {"acoustics": ROOM.model_copy(update={"included_us": F4_LATENCY_US}), "design_latency_samples": 0}
    verdict = check_stub(changes)
    assert (verdict.verdict, verdict.latency_samples) == ("pass", 0)
    assert verdict.causality_margin_us == pytest.approx(1.5e6 / 343, abs=0.01)
    assert check_stub(changes, board=load_board("pico2")).latency_samples == pytest.approx(0.012)


def test_excess_delay_fails_causality_and_design_latency():
    assert check_stub(extra_delay_us=5000).reasons == (
        "The anti-noise reaches the error microphone 723 us after the noise. Remove 723 us of delay, "
        "or move the reference microphone 25 cm towards the source.",
        "The latency is 81.52 samples, and the filters were designed for 1.52: 5,000.0 us too much. "
        "Build again for this board and delay.",
    )


def test_allow_prediction_accepts_a_negative_margin_with_a_note():
    acoustics = ROOM.model_copy(update={"allow_prediction": True})
    verdict = check_stub({"acoustics": acoustics, "extra_delay_us": 5000, "design_latency_samples": 81.524})
    assert verdict.passed
    assert verdict.causality_margin_us == pytest.approx(-722, abs=1)
    assert verdict.notes == (
        "Not causal, by 723 us. allow_prediction accepts that: "
        "only noise that can be predicted so far ahead is cancelled.",
    )


def parse_required_mhz(reason):
    return int(re.search(r"needs (?:about )?(\d+) MHz", reason)[1])


def test_suggested_clock_is_the_minimum_for_a_late_interrupt():
    stub = StubController(job_iterations=1)
    slow = check_stub(stub=stub, clock_mhz=4)
    required_mhz = parse_required_mhz(slow.reasons[0])
    assert slow.reasons[0] == (
        f"The interrupt takes up to {slow.worst_cycles:,} cycles, and may take 214: 238 less a reserve of 10%. "
        f"It needs {required_mhz} MHz."
    )
    assert check_stub(stub=stub, clock_mhz=required_mhz).passed
    assert not check_stub(stub=stub, clock_mhz=required_mhz - 1).passed


def test_suggested_clock_fixes_a_late_job():
    slow = check_stub(clock_mhz=30)
    (reason,) = slow.reasons
    required_mhz = parse_required_mhz(reason)
    assert reason == (
        f"The selector missed 9 of its deadlines: up to {slow.tasks[0].worst_cycles:,} cycles of background work are "
        f"due in 2.0 ms. It needs about {required_mhz} MHz."
    )
    assert slow.tasks[0].reaction_ms is None
    assert check_stub(clock_mhz=required_mhz).passed
    assert not check_stub(clock_mhz=required_mhz - 2).passed


def test_second_core_is_suggested_only_if_sufficient():
    board = load_board("stm32f4-discovery")
    assert check_stub(clock_mhz=38).reasons[0].endswith(" MHz, or a second core.")
    assert check_stub(clock_mhz=38, board=board.model_copy(update={"cores": 2})).passed


def test_failure_names_the_longest_fitting_filter():
    shorter = tuple(
        ShorterFilter(taps=taps, worst_share=fraction, mean_share=fraction, saved_flash_bytes=0, saved_ram_bytes=0)
        for taps, fraction in ((2048, 0.5), (1024, 0.1), (512, 0.05))
    )
    verdict = check_stub({"shorter_filters": shorter}, StubController(job_iterations=1), clock_mhz=4)
    assert verdict.reasons[0].endswith(" MHz, or about 1,024 taps.")
    assert verdict.fitting_taps == 1024
    assert check_stub({"shorter_filters": shorter}, clock_mhz=4).fitting_taps is None  # its job is too long for any


def test_task_without_jobs_fails():
    assert check_stub({"stimulus": (Segment(signal="noise", samples=32),)}).reasons == (
        "The selector ran 0 jobs after warm-up; proving its deadline takes 1. Lengthen the stimulus.",
    )


def test_job_dropped_before_its_stated_deadline_fails():
    task = build_stub_image("stm32f4-discovery")[1].tasks[0].model_copy(update={"deadline_samples": 64})
    assert check_stub({"tasks": (task,)}, clock_mhz=38).reasons == (
        "The selector dropped 9 jobs before their stated deadline. Build again.",
    )


def test_block_longer_than_a_deadline_fails():
    board = load_board("stm32f4-discovery")
    board = board.model_copy(update={"audio": board.audio.model_copy(update={"block_samples": 128})})
    assert check_stub({"design_latency_samples": None, "acoustics": None}, board=board).reasons == (
        "The selector has 32 samples for a job, less than the board's block of 128. Use smaller blocks.",
    )


def test_muted_drive_adds_a_note():
    assert check_stub(stub=StubController(mutes_after=500)).notes == (
        "Fault detection muted the drive during the stimulus, so some background work may not have run.",
    )


def test_other_cortex_m_board_uses_its_block_size_and_fails_design_latency():
    verdict = check_stub(board=load_board("daisy-seed"))
    assert verdict.reasons == (
        "The latency is 46.40 samples, and the filters were designed for 1.52: 2,804.8 us too much. "
        "Build again for this board and delay.",
    )
    assert verdict.causality_margin_us == pytest.approx(1.5e6 / 343 - 2900, abs=0.01)
    assert (verdict.core, verdict.deadline_cycles) == ("cortex-m7", 4 * 480e6 / 16000)
    assert verdict.mean_cycles > 4 * StubController.iterations


def test_cortex_m33_image_runs_on_cortex_m4():
    image, spec = build_stub_image("pico2")
    verdict = check_image(spec, image.elf, Overrides(load_board("stm32f4-discovery")))
    assert (verdict.verdict, verdict.core, verdict.cores) == ("pass", "cortex-m4", 1)


def test_other_architecture_is_checked_except_for_deadlines():
    verdict = check_stub(board=load_board("cv32e40p"))
    assert verdict.reasons == (
        "The firmware is built for a cortex-m4, and cv32e40p has a cv32e40p, so its deadlines there are not "
        "proven. Build again with --board cv32e40p.",
    )
    assert verdict.notes == (
        "Latency and causality are checked for cv32e40p, and memory from this image's sizes. "
        "The cycles, the deadline and the loads are still those of stm32f4-discovery.",
    )


def test_board_with_the_same_core_uses_its_own_memory_timing():
    verdict = check_stub(board=load_board("nucleo-g474re"))
    assert verdict.passed
    assert verdict.mean_cycles < check_stub().mean_cycles
    assert {use.name: use.holds for use in verdict.memory}["ccm"] == ("fast_code",)


def test_smaller_flash_fails_with_the_shortfall():
    flash = check_stub().flash_bytes
    assert check_stub(board=resize_regions(load_board("stm32f4-discovery"), flash=8192)).reasons == (
        f"Flash is {flash - 8192:,} bytes short: flash has 8,192 and must hold {flash:,}. It needs a larger memory.",
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"clock_mhz": 0}, "The clock is 0 MHz. It must be from 0.001 to 10,000."),
        ({"clock_mhz": math.nan}, "The clock is nan MHz. It must be from 0.001 to 10,000."),
        ({"extra_delay_us": -5}, "An extra delay of -5 us makes -5 us in all. That must be from 0 to 10,000,000."),
    ],
)
def test_out_of_range_overrides_are_rejected(overrides, message):
    with pytest.raises(SimulationError) as error:
        check_stub(**overrides)
    assert str(error.value) == message
