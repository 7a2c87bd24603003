"""Build a controller's image, and check its timing in hw_sim."""

from dataclasses import asdict, dataclass

import numpy as np

from boards import Board
from edge_anc.acoustics.plant import Plant, compute_delay_ratio
from edge_anc.arrays import Floats
from edge_anc.controllers.costs import estimate_filter_costs
from edge_anc.controllers.sizing import MIN_TAPS
from firmware_gen.controller import ControllerSpec
from firmware_gen.controller.descriptor import generate_descriptor
from firmware_gen.errors import GenerateError
from firmware_gen.image import ControllerImage, Image, build_image, patch_cycle_counts
from firmware_gen.image.linking import estimate_section_bytes
from firmware_gen.image.port import SampleChannels
from firmware_gen.sources import Sources
from hw_sim.elf import read_elf
from hw_sim.judge import check_image, check_without_timing, load_machine, record_run
from hw_sim.reserve import choose_reserve
from hw_sim.spec import (
    Acoustics,
    ErrorPaths,
    FirmwareInterface,
    Gate,
    JobKind,
    SampleBuffer,
    ShorterFilter,
    Task,
    TimingSpec,
)
from hw_sim.stimulus import build_worst_case_stimulus
from hw_sim.verdict import AnyVerdict

_ALL_SEGMENTS_MATCH = 0xFFFF_FFFF
_MAX_REPLAY_INSTRUCTIONS = 4_000_000_000
_MAX_PERIOD_SAMPLES = 256
_LOUDEST_FILTER_COUNT = 3  # the minimum for an order of requests that is not round-robin
_PATH_DECIMALS = 6
_DISCARDED_ENERGY = 1e-5  # of a path, in the tail that timing.json omits
_MAX_STORED_TAPS = 120_000  # over all paths, within the size limit of timing.json
_NOISE_LEVEL_DBFS = -30
# For the drive and the error microphones. Adaptation discards a frame that clips or nears the limiter.
_MAX_OUTPUT_LEVEL_DBFS = -24
# The self-test accepts this error of delay, or half a sample if that is more. It is 23 degrees at the probe's top.
_DELAY_TOLERANCE_US = 31.25
_ADAPTED_SWING_C = 20


@dataclass(frozen=True)
class TimedImage:
    """A linked image, the specification that hw_sim timed it with, and the verdict."""

    image: Image
    spec: TimingSpec
    verdict: AnyVerdict


def build_and_time(
    sources: Sources,
    controller: ControllerSpec,
    board: Board,
    plant: Plant,
    acoustics: Acoustics,
    extra_delay_us: float = 0.0,
    temperature_swing_c: float = 0.0,
    cc: str | None = None,
) -> TimedImage:
    """Link `sources`, generated from `controller`, for `board` with the compiler `cc`, and time the image.

    `plant` is the nominal plant, with the design latency. `acoustics` and `extra_delay_us` enter the causality budget.
    `temperature_swing_c` widens the self-test's delay tolerance. If the board's core is not modelled, the image only
    gives section sizes, and the verdict is "fail" or "not checked".
    """
    swing_c = _ADAPTED_SWING_C if controller.adaptation else temperature_swing_c
    drift_us = max(0.0, acoustics.secondary_us - acoustics.included_us) * (compute_delay_ratio(-swing_c) - 1)
    samples_per_us = plant.sample_rate / 1e6
    tolerance_samples = max(0.5, _DELAY_TOLERANCE_US * samples_per_us) + drift_us * samples_per_us
    secondary, tasks = plant.compute_loop_paths()[0], controller.background_tasks
    built = build_image(sources, controller.name, board, plant.sample_rate, secondary, tasks, tolerance_samples, cc)
    spec = make_timing_spec(built, controller, plant).model_copy(
        update={
            "acoustics": acoustics,
            "extra_delay_us": extra_delay_us,
            "design_latency_samples": plant.latency_samples,
        }
    )
    if not board.is_core_modelled:
        spec = spec.model_copy(update={"section_bytes": estimate_section_bytes(built.image.elf, board)})
        return TimedImage(built.image, spec, check_without_timing(spec))
    verdict = check_image(spec, built.image.elf)
    return TimedImage(patch_cycle_counts(built.image, _time_replay(built, spec), verdict.worst_cycles), spec, verdict)


def describe_timing(controller: ControllerSpec, timed: TimedImage) -> Sources:
    """Return the library's descriptor with the specification of `timed`, which `hw_sim --handler` applies."""
    return generate_descriptor(controller, record_run(timed.spec, timed.image.elf, timed.verdict).to_json())


def make_timing_spec(built: ControllerImage, controller: ControllerSpec, plant: Plant) -> TimingSpec:
    """Return the timing specification of the image `built`, with its `controller` in closed loop with `plant`.

    It has no causality budget.
    """
    tasks = tuple(
        Task(
            name=task.name,
            period_samples=task.period_samples,
            deadline_samples=task.deadline_samples,
            reaction_samples=task.reaction_samples,
            warm_up_samples=task.warm_up_samples,
            round_jobs=task.cycle_job_count,
            job_kinds=_list_job_kinds(controller) if task.name == "monitor" else (),
            gate=Gate(**asdict(task.gate)) if task.gate else None,
        )
        for task in controller.background_tasks
    )
    firmware = FirmwareInterface(
        interrupt=built.interrupt,
        init=built.init,
        inputs=_make_sample_buffer(built.image.port.inputs),
        outputs=_make_sample_buffer(built.image.port.outputs),
        state=built.state,
        background=built.background,
        set_filter=built.set_filter,
        status=built.status,
        filters=len(controller.bank),
        handoffs=built.mailboxes if tasks else None,
        main_stack_bytes=built.main_stack_bytes,
        movable=True,
    )
    period_samples = _find_peak_gain_period(controller)
    return TimingSpec(
        board=built.image.board,
        sample_rate=controller.sample_rate,
        reserve=choose_reserve(built.image.board.core, read_elf(built.image.elf)),
        firmware=firmware,
        tasks=tasks,
        stimulus=build_worst_case_stimulus(
            tasks,
            period_samples,
            _choose_noise_level(controller, plant),
            _find_loudest_filters(controller, period_samples),
        ),
        shorter_filters=_estimate_shorter_filters(controller),
        echo=() if controller.feedback is None else controller.feedback[:, 1:].round(_PATH_DECIMALS).tolist(),
        error_paths=_make_error_paths(plant) if controller.protection else None,
    )


def _list_job_kinds(controller: ControllerSpec) -> tuple[JobKind, ...]:
    """Return the supervisor's costliest jobs: the steady state's, then an identification's in order."""
    if not controller.adaptation:
        return ()
    tracking = ("adaptation_track", "solver_step", "tuning_load")
    functions = {
        "tracking": tracking,
        "model fit": ("adaptation_track", "fit_refine"),
        "grid search": ("fit_search",),
        "refinement": ("adaptation_refine",),
        "resume": ("adaptation_refine", "solver_step", "estimate_restart_tracking"),
    }
    if controller.adaptation.probe:
        functions["model fit with the probe"] = ("adaptation_track", "fit_refine", "speaker_paths_update")
        functions["tracking with the probe"] = (*tracking, "probe_synthesize")
    return tuple(
        JobKind(name=name, functions=tuple(f"{controller.name}_{suffix}" for suffix in suffixes))
        for name, suffixes in functions.items()
    )


def _make_error_paths(plant: Plant) -> ErrorPaths:
    max_tap_count = _MAX_STORED_TAPS // (plant.error_mic_count * (1 + plant.speaker_count))

    def truncate_paths(paths: Floats) -> Floats:
        energy = np.cumsum((paths**2).reshape(-1, paths.shape[-1]).sum(axis=0))
        tap_count = 1 + int(np.searchsorted(energy, (1 - _DISCARDED_ENERGY) * energy[-1]))
        return paths[..., : min(tap_count, max_tap_count)].round(_PATH_DECIMALS)

    return ErrorPaths(
        primary=truncate_paths(plant.primary).tolist(),
        secondary=truncate_paths(plant.compute_loop_paths()[0][..., 1:]).tolist(),
    )


def _choose_noise_level(controller: ControllerSpec, plant: Plant) -> float:
    """Return the level of white noise, in dBFS, at which the drive and the error microphones stay linear."""
    power_gain = max(1.0, *((taps**2).sum(axis=-1).max() for taps in (controller.bank[0], plant.primary)))
    return min(_NOISE_LEVEL_DBFS, round(_MAX_OUTPUT_LEVEL_DBFS - 10 * float(np.log10(power_gain)), 1))


def _find_peak_gain_period(controller: ControllerSpec) -> float:
    """Return the period, in samples, of the tone with the bank's highest mean gain.

    The period is at most _MAX_PERIOD_SAMPLES, so that the tone repeats many times within a crossfade.
    """
    size = max(controller.bank.shape[-1], _MAX_PERIOD_SAMPLES)
    gains = np.abs(np.fft.rfft(controller.bank, size)).max(axis=1).mean(axis=0)
    min_bin = -(-size // _MAX_PERIOD_SAMPLES)
    return round(size / (min_bin + int(gains[min_bin:].argmax())), 3)


def _find_loudest_filters(controller: ControllerSpec, period_samples: float) -> tuple[int, ...]:
    """Return the indices of the filters with the highest gain for a tone of `period_samples`."""
    phasor = np.exp(-2j * np.pi * np.arange(controller.bank.shape[-1]) / period_samples)
    gains = np.abs(controller.bank @ phasor).max(axis=1)
    return tuple(sorted(np.argsort(-gains, kind="stable")[:_LOUDEST_FILTER_COUNT].tolist()))


def _estimate_shorter_filters(controller: ControllerSpec) -> tuple[ShorterFilter, ...]:
    """Estimate each shorter power-of-two length. Cycles are fractions, since the estimates are for a Cortex-M4."""
    filter_count, speaker_count, tap_count = controller.bank.shape
    model_tap_count = None if controller.feedback is None else controller.feedback.shape[-1]
    adapts, corrects = controller.adaptation is not None, controller.corrector is not None
    lengths = [1 << bits for bits in range(MIN_TAPS.bit_length() - 1, (tap_count - 1).bit_length())]
    current, *shorter = (
        estimate_filter_costs(
            n, (filter_count, speaker_count), model_tap_count, adapts, corrects, controller.crossfades
        )
        for n in (tap_count, *lengths)
    )
    return tuple(
        ShorterFilter(
            taps=length,
            worst_share=round(costs.worst_cycles / current.worst_cycles, 3),
            mean_share=round(costs.mean_cycles / current.mean_cycles, 3),
            saved_flash_bytes=current.flash_bytes - costs.flash_bytes,
            saved_ram_bytes=current.state_bytes - costs.state_bytes,
        )
        for length, costs in zip(lengths, shorter, strict=True)
    )


def _time_replay(built: ControllerImage, spec: TimingSpec) -> int:
    """Run the timed part of the self-test's replay as the board will, and compare its samples with the host's."""
    machine = load_machine(spec, built.image.elf, spec.board)
    call = machine.call_function(built.replay, built.timed_segment_count, limit_instructions=_MAX_REPLAY_INSTRUCTIONS)
    if call.value != _ALL_SEGMENTS_MATCH:
        raise GenerateError(
            f"The image for {spec.board.name} differs from the host's output, starting at segment {call.value} of "
            "the self-test. Try another compiler, and report this."
        )
    return call.cycles


def _make_sample_buffer(channels: SampleChannels) -> SampleBuffer:
    return SampleBuffer(
        at=channels.address,
        channels=channels.channel_count,
        stride_bytes=channels.stride_bytes,
        bits=channels.bits,
        unsigned=channels.unsigned,
    )
