"""Estimate a controller's cycles and memory, before the design. hw_sim's verdict is authoritative.

The cycle and flash constants are fitted to its verdicts, which `python -m benchmarks.timing` lists. The state follows
the structures in anc.h.
"""

from dataclasses import astuple, dataclass
from functools import cache

from edge_anc.controllers.protection import plan_timing
from edge_anc.correction.layout import compute_filter_tap_counts
from edge_anc.rig import Rig, Sizing
from edge_anc.selection.classes import SHIPPED_FILTER_COUNT
from firmware_gen.controller.adaptation.spec import count_correction_taps, count_path_points
from firmware_gen.controller.estimation.frames import BAND_BINS
from firmware_gen.fir import estimate
from firmware_gen.fir.cost import choose_layout
from firmware_gen.selector.front_end import BLOCK_FRAMES, HOP_S, FrontEnd
from firmware_gen.selector.network import count_inference_blocks


@dataclass(frozen=True)
class Costs:
    """CPU and memory use. Cycles are those of a Cortex-M4 without wait states."""

    worst_cycles: int = 0  # in one sample's interrupt
    mean_cycles: int = 0
    network_cycles_per_second: float = 0  # at the rate that the network's deadlines require
    job_cycles: float = 0  # of the monitor's longest job
    flash_bytes: int = 0
    state_bytes: int = 0

    def __add__(self, other: Costs) -> Costs:
        return Costs(*map(sum, zip(astuple(self), astuple(other), strict=True)))


# Excluding everything that grows with the filters or the frame.
_BASE_COSTS = Costs(800, 260, flash_bytes=40_000, state_bytes=940)
_ADAPTATION_COSTS = Costs(300, 100, flash_bytes=50_000, state_bytes=290)
_NETWORK_COSTS = {
    "fixed": Costs(),
    "sfanc": Costs(0, 0, 10e6, flash_bytes=85_000, state_bytes=19_500),
    "arn": Costs(250, 250, 17e6, flash_bytes=30_000, state_bytes=1500),
}
_CHECK_COSTS = Costs(0, 0, 4e6, flash_bytes=12_000, state_bytes=900)  # the selector without a network
_RECORD_BYTES = 68  # anc_choice_record_t and a score
_DETECTION_CYCLES_PER_SAMPLE = 330  # for each channel of the frame
_ADAPTATION_CYCLES_PER_SAMPLE = 2300  # for each path
_LOADING_CYCLES_PER_TAP = 400
_RESAMPLER_PADDING_TAPS = 64
_TELEMETRY_BYTES_PER_CHANNEL = 96
_TELEMETRY_BYTES_PER_JOB = 42  # anc_octave_powers_t

_estimate_fir = cache(estimate)
_choose_fir_layout = cache(choose_layout)


def estimate_costs(rig: Rig, sizing: Sizing) -> Costs:
    """Estimate the whole controller for `rig`, with the dimensions in `sizing`."""
    settings, speaker_count = rig.project.controller, rig.nominal.speaker_count
    filter_count = count_filters(rig)
    costs = estimate_filter_costs(
        sizing.tap_count,
        (filter_count, speaker_count),
        sizing.feedback_tap_count,
        sizing.adapt,
        settings.kind == "arn",
        sizing.crossfades,
    )
    costs += Costs(state_bytes=_TELEMETRY_BYTES_PER_CHANNEL * (1 + rig.nominal.error_mic_count + speaker_count))
    timing = plan_timing(rig.nominal, sizing.frame_samples, adapt=sizing.adapt, min_deadline_s=sizing.min_deadline_s)
    jobs_per_second = rig.sample_rate // timing.make_task(adapts=sizing.adapt).period_samples
    costs += Costs(state_bytes=_TELEMETRY_BYTES_PER_JOB * max(1, jobs_per_second))
    costs += _estimate_network_costs(rig, filter_count)
    costs += _estimate_adaptation_costs(rig, sizing) if sizing.adapt else _estimate_detection_costs(rig, sizing)
    if sizing.adapt and settings.temperature_swing_c and not sizing.is_single_bank:  # the tracking bank
        costs += Costs(flash_bytes=filter_count * _count_time_domain_bytes(sizing.tap_count, speaker_count))
    if settings.kind == "sfanc":
        front_end = FrontEnd(rig.sample_rate)
        costs += Costs(state_bytes=2 * (front_end.window_samples + front_end.hop_samples) + 4 * front_end.fft_size)
    return costs


def count_filters(rig: Rig) -> int:
    """Return the size of the bank that the project of `rig` requests, with the broadband filter."""
    if rig.project.controller.kind != "sfanc":
        return 1
    return rig.project.controller.filters or (1 + rig.fixed_filter_count if rig.user_bank else SHIPPED_FILTER_COUNT)


def _estimate_network_costs(rig: Rig, filter_count: int) -> Costs:
    if not rig.user_bank and not rig.classifier:
        return _NETWORK_COSTS[rig.project.controller.kind]
    band_count = FrontEnd(rig.sample_rate).band_count
    costs = _CHECK_COSTS + Costs(flash_bytes=4 * band_count * filter_count, state_bytes=_RECORD_BYTES * filter_count)
    if classifier := rig.classifier:
        block_count = count_inference_blocks(classifier.inference_cycles, rig.board)
        inference_hz = classifier.inference_cycles / (block_count * BLOCK_FRAMES * HOP_S)
        costs += Costs(
            network_cycles_per_second=inference_hz + classifier.input.estimate_cycles_per_second(),
            flash_bytes=classifier.flash_bytes,
            state_bytes=classifier.ram_bytes,
        )
    return costs


def estimate_filter_costs(
    tap_count: int,
    bank_shape: tuple[int, int],
    model_tap_count: int | None,
    adapts: bool,
    corrects: bool,
    crossfades: bool,
) -> Costs:
    """Estimate the whole interrupt, and the memory of its filters, for a control filter of `tap_count` taps.

    `bank_shape` is (filter count, loudspeaker count). `model_tap_count` is the feedback model's length, or None.
    `adapts`, `corrects` and `crossfades` add the costs of adaptation, of the corrector and of each FIR's second slot.
    """
    filter_count, speaker_count = bank_shape
    parts = [_estimate_fir_costs(tap_count, speaker_count, filter_count, adapts, crossfades)]
    if model_tap_count:  # The canceller omits the model's tap 0.
        parts += [_estimate_fir_costs(model_tap_count - 1, 1, 1, adapts, crossfades)] * speaker_count
    if corrects:
        lengths = compute_filter_tap_counts(tap_count)
        parts += [
            _estimate_fir_costs(lengths[name], 1, 1, False) for name in lengths if name != "predictor" or not adapts
        ]
    return sum(parts, _BASE_COSTS + _ADAPTATION_COSTS if adapts else _BASE_COSTS)


def count_filter_flash_bytes(tap_count: int, speaker_count: int, time_domain_copy_count: int) -> int:
    """Return the flash for one more filter, of which adaptation stores `time_domain_copy_count` further copies."""
    time_domain_bytes = time_domain_copy_count * _count_time_domain_bytes(tap_count, speaker_count)
    return _estimate_fir(tap_count, speaker_count, 1).filter_bytes + time_domain_bytes


def _count_time_domain_bytes(tap_count: int, output_count: int) -> int:
    return 2 * output_count * (tap_count + _RESAMPLER_PADDING_TAPS)


def _estimate_fir_costs(
    tap_count: int, output_count: int, filter_count: int, adapts: bool, crossfades: bool = False
) -> Costs:
    """Estimate one FIR. An adapting FIR also has its time-domain taps in flash, and two loaded filters in RAM."""
    fir = _estimate_fir(tap_count, output_count, filter_count, adapts, crossfades)
    return Costs(
        fir.switch_cycles,
        fir.mean_cycles,
        job_cycles=adapts * _LOADING_CYCLES_PER_TAP * output_count * tap_count,
        flash_bytes=fir.flash_bytes + adapts * filter_count * _count_time_domain_bytes(tap_count, output_count),
        state_bytes=fir.ram_bytes + adapts * 2 * fir.filter_bytes,
    )


def _count_detector_bytes(mic_count: int, bin_count: int) -> int:
    return mic_count * (bin_count + 4 * bin_count // BAND_BINS + 36)


def _estimate_detection_costs(rig: Rig, sizing: Sizing) -> Costs:
    """Estimate the monitor without adaptation: the frame, one spectrum and the detector."""
    mic_count, frame_samples = rig.nominal.error_mic_count, sizing.frame_samples
    frame_bytes, spectrum_bytes = 2 * frame_samples * (1 + mic_count), 4 * frame_samples
    return Costs(
        job_cycles=_DETECTION_CYCLES_PER_SAMPLE * frame_samples * (1 + mic_count),
        flash_bytes=(2 + mic_count) * frame_samples,
        state_bytes=frame_bytes + spectrum_bytes + _count_detector_bytes(mic_count, frame_samples // 2),
    )


def _estimate_adaptation_costs(rig: Rig, sizing: Sizing) -> Costs:
    """Estimate the monitor with adaptation, without the loaded filters."""
    speaker_count, mic_count, frame_samples = (
        rig.nominal.speaker_count,
        rig.nominal.error_mic_count,
        sizing.frame_samples,
    )
    bin_count, band_count = frame_samples // 2, frame_samples // 2 // BAND_BINS
    canceller_count = speaker_count if sizing.feedback_tap_count else 0
    speaker_path_count = speaker_count * mic_count + canceller_count
    path_count = mic_count + speaker_path_count

    # anc_buffers_t: the frame overlays the set of filters that is not in use.
    filter_set_bytes = _estimate_fir(sizing.tap_count, speaker_count, 1).filter_bytes
    if sizing.feedback_tap_count:
        filter_set_bytes += canceller_count * _estimate_fir(sizing.feedback_tap_count - 1, 1, 1).filter_bytes
    frame_bytes = max(0, 2 * frame_samples * (1 + mic_count + speaker_count) - filter_set_bytes)
    # anc_estimate_t
    knot_count = 3 * (frame_samples.bit_length() - 4) + 2
    estimate_bytes = (
        bin_count * (2 + 7 * mic_count + 6 * speaker_path_count + 4 * (speaker_count + canceller_count))
        + 2 * band_count * path_count
        + speaker_count * (4 * knot_count + 40)
    )
    correction_bytes = 4 * speaker_count * count_correction_taps(frame_samples, sizing.tap_count)
    probe_bytes = speaker_count * frame_samples
    layout = _choose_fir_layout(sizing.tap_count, speaker_count)
    workspace_bytes = max(8 * bin_count, 8 * layout.period, 4 * layout.head_taps)
    detector_bytes = _count_detector_bytes(mic_count, bin_count)
    return Costs(
        job_cycles=_ADAPTATION_CYCLES_PER_SAMPLE * frame_samples * path_count,
        flash_bytes=4 * path_count * count_path_points(frame_samples) + frame_samples * (6 + speaker_count),
        state_bytes=frame_bytes + estimate_bytes + correction_bytes + probe_bytes + workspace_bytes + detector_bytes,
    )
