"""hw_sim on the generated controller, against the host build and QEMU."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from firmware_gen.toolchain import allocate_state, load_host_library
from hw_sim.diagnostics import check_job_coverage
from hw_sim.judge import check_image, load_machine
from hw_sim.schedule import run_schedule
from hw_sim.spec import Segment
from hw_sim.summary import format_verdict
from tests.images.designed import build_full_qemu_image, design_full_controller
from tests.images.qemu import MACHINES, boot_image, read_drives, write_recording
from tests.tools import require_program

GCC = "arm-none-eabi-gcc"
JOB_KINDS = {
    "tracking",
    "model fit",
    "grid search",
    "refinement",
    "resume",
    "model fit with the probe",
    "tracking with the probe",
}


def run_image(image, spec, **changes):
    board = image.board.model_copy(update=changes)
    return run_schedule(spec, load_machine(spec, image.elf, board), board)


@cache
def run_worst_case(core, cc=None):
    return run_image(*build_full_qemu_image(core, cc))


@pytest.mark.parametrize(("core", "cc"), [*((core, None) for core in MACHINES), ("cortex-m4", GCC)])
def test_host_hw_sim_and_qemu_outputs_match_and_self_test_passes(tmp_path, core, cc):
    result = run_worst_case(core, cc and require_program(cc))
    assert np.array_equal(
        result.outputs, design_full_controller().run_on_host(result.inputs, result.filter_requests)[0]
    )

    write_recording(tmp_path, result.inputs, result.filter_requests)
    # The replay compares a checksum of every sample with the host's.
    _, replay, probe, *_, status, _, stack = boot_image(
        build_full_qemu_image(core, cc and require_program(cc))[0].elf, core, tmp_path
    )
    assert np.array_equal(read_drives(tmp_path), result.outputs)
    assert replay.startswith("replay: ok")
    assert re.fullmatch(r"probe: .* gain \+(99|100|101)%, delay \+0.0 samples: ok", probe)
    assert re.match(r"cancelling: filter \d+, late samples 0, missed jobs 0;", status)
    assert 0.5 * result.stack_bytes < int(stack.split()[1], 16) <= result.stack_bytes


def test_stimulus_exercises_network_and_adaptation():
    result = run_worst_case("cortex-m4")
    executed_functions = {function.name for function in result.profile}
    assert {"anc_choice_decide", "anc_fir_load", "anc_feedback_load"} <= executed_functions
    assert not result.muted


def test_the_network_is_idle_in_the_steady_state_and_runs_in_every_later_round():
    spec, result = build_full_qemu_image("cortex-m4")[1], run_worst_case("cortex-m4")
    selector, jobs = spec.tasks[0], [job for job in result.jobs if job.task_index == 0]
    steady = [job.own_cycles for job in jobs if selector.gate.settle_samples <= job.posted_sample and not job.is_forced]
    forced = [job.own_cycles for job in jobs if job.posted_sample >= spec.stimulus[0].samples]
    # The first inference is the second round after boot.
    inference_cycles = sum(job.own_cycles for job in jobs[selector.round_jobs : 2 * selector.round_jobs])
    assert len(steady) == selector.round_jobs
    assert sum(steady) < 0.35 * inference_cycles
    assert np.convolve(forced, np.ones(selector.round_jobs), "valid").min() > 0.95 * inference_cycles


def test_stimulus_reaches_each_kind_of_job_and_ends_early():
    spec, result = build_full_qemu_image("cortex-m4")[1], run_worst_case("cortex-m4")
    assert {job.kind for job in result.jobs if job.kind} == JOB_KINDS
    assert list(check_job_coverage(spec, result)) == []
    assert len(result.inputs) < sum(segment.samples for segment in spec.stimulus) / 2


def test_verdict_names_the_jobs_that_a_stimulus_does_not_reach():
    image, spec = build_full_qemu_image("cortex-m4")
    verdict = check_image(spec.model_copy(update={"stimulus": spec.stimulus[:2]}), image.elf)
    assert (
        "The stimulus did not reach these jobs of the monitor, so their deadline and stack depth are not checked: "
        "grid search, refinement, resume, model fit with the probe, tracking with the probe."
    ) in verdict.notes
    monitor = verdict.tasks[-1]
    assert monitor.load == monitor.job_kinds[0].load > 0
    assert "grid search: not reached" in format_verdict(verdict)


def test_limiting_coincides_with_the_probe_and_the_crossfade_of_every_filter():
    result = run_worst_case("cortex-m4")
    source = Path(__file__).with_name("interrupt_modes.c")
    library = load_host_library(
        design_full_controller().sources | {source.name: source.read_text()}, state=("anc.h", "anc_t")
    )
    state, inputs, count = allocate_state(library).ctypes, np.ascontiguousarray(result.inputs), 0
    library.anc_init(state)
    for sample_index, sample_inputs in enumerate(inputs):
        if sample_index in result.filter_requests:
            library.anc_set_filter(state, result.filter_requests[sample_index])
        count += library.process_and_check_modes(state, sample_inputs.ctypes)
    assert count > 0


@pytest.mark.parametrize("core_count", [1, 2])
def test_noise_change_switches_filter_within_the_reported_time(core_count):
    image, spec = build_full_qemu_image("cortex-m4")
    selector = spec.tasks[0]
    change_sample = selector.reaction_samples
    stimulus = (
        Segment(signal="noise", samples=change_sample),
        Segment(signal="square", samples=change_sample + 1, period_samples=7),
    )
    spec = spec.model_copy(update={"stimulus": stimulus})
    result = run_image(image, spec, cores=core_count)
    drives, filters = design_full_controller().run_on_host(result.inputs, {})
    assert np.array_equal(result.outputs, drives)
    assert result.missed_counts == (0, 0)
    assert not filters[:change_sample].any()
    assert filters[change_sample:].any()


def test_suggested_clock_passes():
    image, spec = build_full_qemu_image("cortex-m4")

    def get_reasons(clock_mhz):
        return check_image(
            spec.model_copy(update={"board": image.board.model_copy(update={"clock_mhz": clock_mhz})}), image.elf
        ).reasons

    required_mhz = max(int(re.search(r"needs (?:about )?(\d+) MHz", reason)[1]) for reason in get_reasons(1))
    assert get_reasons(required_mhz) == ()
    assert get_reasons(0.8 * required_mhz) != ()
