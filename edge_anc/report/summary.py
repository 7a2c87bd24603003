"""The terminal summary of a build. The HTML report uses the same title and tables."""

from collections.abc import Iterator

from edge_anc.evaluation.prediction.limits import Limit
from edge_anc.evaluation.prediction.predict import Prediction
from edge_anc.evaluation.prediction.side_effects import RECONSTRUCTION_CORNER
from edge_anc.evaluation.prediction.spectra import BandScore
from edge_anc.evaluation.prediction.warnings import format_band_range
from edge_anc.evaluation.results import BuildResult
from edge_anc.report.table import format_table
from hw_sim.verdict import AnyVerdict, Verdict

_MIN_LISTED_DB = 0.5
_MAX_AUDIBLE_HZ = 20_000
_VERDICT_LABELS = {"pass": "PASS (timing only)", "fail": "FAIL (timing)", "not checked": "TIMING NOT CHECKED"}


def format_build_summary(result: BuildResult) -> str:
    """Return the verdict, the warnings, the headline metrics, the table of paths and the notes of `result` as text."""
    timing = result.timing
    heading = [
        f"{format_verdict(result)}: {format_title(result)}",
        *(f"  - {reason}" for reason in timing.reasons),
        *(f"Warning: {warning}" for warning in result.warnings),
    ]
    parts = [
        "\n".join(heading),
        format_table(list(format_headlines(result)), left_column_count=2),
        format_table(format_path_rows(result), left_column_count=2),
        "\n".join(f"Note: {note}" for note in [*timing.notes, *result.notes]),
    ]
    return "\n\n".join(filter(None, parts))


def format_verdict(result: BuildResult) -> str:
    """Return the timing verdict of `result` with its scope, and the number of acoustic warnings."""
    label, count = _VERDICT_LABELS[result.timing.verdict], len(result.warnings)
    return f"{label}, {count} acoustic warning{'s' * (count > 1)}" if count else label


def format_title(result: BuildResult) -> str:
    """Return one line with the controller kind, the bank size, the sample rate and the board of `result`."""
    text = f"{result.kind}, {len(result.filters)} x {result.taps:,} taps at {result.sample_rate:,} Hz"
    if result.speakers * result.error_mics > 1:
        text += f", {result.speakers} loudspeaker(s) and {result.error_mics} error microphone(s)"
    return f"{text}{', adapting' if result.adapt else ''}, on {result.board}"


def format_path_rows(result: BuildResult) -> list[tuple[str, ...]]:
    """Return a header row, then one row for each of `result.paths`."""
    header = ("Path", "read from", "rate, Hz", "samples", "first arrival, us", "peak gain, dB")
    rows = (
        (
            path.role,
            path.source,
            f"{path.sample_rate:,g}",
            f"{path.samples:,}",
            f"{path.first_arrival_us:,.0f}",
            f"{path.peak_gain_db:+.1f}",
        )
        for path in result.paths
    )
    return [header, *rows]


def format_headlines(result: BuildResult) -> Iterator[tuple[str, str]]:
    """Yield (label, text) for each headline metric of `result`. An empty label continues the previous one."""
    prediction, timing = result.prediction, result.timing
    state = "nominal after lock" if result.adapt else "nominal"
    text = f"{prediction.nmse_db:.1f} dB {state}, on {prediction.source} at {prediction.level_dbfs:g} dBFS"
    yield "Reduction", text + _format_muted(any(score.muted for score in prediction.scores))
    yield "A-weighted", f"{prediction.a_weighted_nmse_db:.1f} dB"
    yield from _format_band_rows(result)
    yield from _format_image_rows(result)
    if result.adapt:
        yield "Boot filter", f"{prediction.boot_nmse_db:.1f} dB, until lock or with no error microphone"
    is_worst_muted = any("worst" in score.muted_comparisons for score in prediction.scores)
    yield "Worst", _format_worst_case(result) + _format_muted(is_worst_muted)
    min_dbfs, max_dbfs = result.level_dbfs
    if min_dbfs < max_dbfs:
        point = next(point for point in prediction.sensitivity["level_dbfs"] if point.value == min_dbfs)
        text = f"{point.nmse_db:.1f} dB at {min_dbfs:g} dBFS, on those noises mixed"
        yield "Quietest", text + _format_muted(point.muted_s > 0)
    broadband, adapting = ("broadband filter", " (both adapting)") if result.adapt else ("one fixed filter", "")
    baselines = (
        f"{broadband} {prediction.fixed_nmse_db:.1f}, "
        f"best of the bank {prediction.best_of_bank_nmse_db:.1f}{adapting}, "
        f"causal limit {prediction.causal_limit_db:.1f} dB"
    )
    yield "Beside", baselines
    yield "Gap", _format_gap(prediction)
    limits = [limit for limit in list_remedies(prediction) if limit.nominal_gain_db >= _MIN_LISTED_DB]
    for index, limit in enumerate(limits):
        yield (
            "" if index else "Limited by",
            f"{limit.cause}: {limit.nominal_gain_db:.1f} dB to gain with {limit.relief}",
        )
    if prediction.stability_margin_db is not None:
        scope = "over the range of temperature" if prediction.boot_swing_c else "at the measured temperature"
        if prediction.boot_swing_c and (tracking_db := prediction.tracking_stability_margin_db) is not None:
            scope += f"; after lock, {tracking_db:.1f} dB at the tracked temperature"
        yield "Feedback", f"cancelled, with a stability margin of {prediction.stability_margin_db:.1f} dB {scope}"
    causality = f"margin {timing.causality_margin_us:,.0f} us, with {timing.latency_samples:.2f} samples of latency"
    yield "Causality", causality
    yield from _format_resource_rows(timing)


def list_remedies(prediction: Prediction) -> list[Limit]:
    """Return the limits of `prediction` by decreasing nominal gain, and then its combined settings."""
    limits = sorted(prediction.limits, key=lambda limit: -limit.nominal_gain_db)
    return limits if prediction.combined_settings is None else [*limits, prediction.combined_settings]


def _format_band_rows(result: BuildResult) -> Iterator[tuple[str, str]]:
    def format_band(band: BandScore) -> str:
        mic = f" at error microphone {band.error_mic}" if result.error_mics > 1 else ""
        return (
            f"{band.nmse_db:+.1f} dB at {format_band_range(band)}, on {band.noise}{mic}; "
            f"that band is then at {band.level_db:.1f} dB against the whole noise"
        )

    worst, loudest = result.prediction.worst_band, result.prediction.loudest_amplified_band
    yield "Worst band", format_band(worst)
    if loudest is not None and loudest != worst:
        yield "", f"loudest amplified: {format_band(loudest)}"


def _format_image_rows(result: BuildResult) -> Iterator[tuple[str, str]]:
    prediction, effects = result.prediction, result.prediction.side_effects
    if effects.images_db is None:
        yield "DAC images", "not modelled: the DAC has an interpolation filter"
        return
    nyquist_hz = result.sample_rate / 2
    is_audible = nyquist_hz < _MAX_AUDIBLE_HZ
    text = (
        f"{effects.images_db:.1f} dB against the noise if the loudspeaker plays above {nyquist_hz:,.0f} Hz"
        f"{'' if is_audible else ' (ultrasonic)'}, for a reduction of {prediction.nmse_with_images_db:.1f} dB"
    )
    yield "DAC images", text
    if is_audible and prediction.nmse_with_images_db >= prediction.nmse_db + _MIN_LISTED_DB:
        corner_hz = RECONSTRUCTION_CORNER * result.sample_rate
        lowpass = f"a second-order low-pass at {corner_hz:,.0f} Hz that [electronics] does not list"
        yield "", f"{effects.filtered_images_db:.1f} dB behind {lowpass}"


def _format_gap(prediction: Prediction) -> str:
    """The listed terms add up to the gap, because the small ones are listed as a sum."""
    *causes, unexplained = prediction.gap
    listed = sorted((term for term in causes if abs(term.loss_db) >= _MIN_LISTED_DB), key=lambda term: -term.loss_db)
    losses_db = {term.cause: term.loss_db for term in listed}
    losses_db["smaller causes"] = sum(term.loss_db for term in causes if term not in listed)
    losses_db[unexplained.cause] = unexplained.loss_db
    terms = ", ".join(f"{cause} {loss_db:z.1f}" for cause, loss_db in losses_db.items())
    return f"{prediction.nmse_db - prediction.causal_limit_db:z.1f} dB to the causal limit: {terms}"


def _format_resource_rows(timing: AnyVerdict) -> Iterator[tuple[str, str]]:
    memory = f"{timing.flash_bytes:,} bytes of flash, {timing.ram_bytes:,} of RAM"
    if isinstance(timing, Verdict):
        cpu = (
            f"{timing.worst_cycles:,} of {timing.deadline_cycles:,} modelled cycles at worst; "
            f"load {timing.interrupt_load:.0%} interrupt, {timing.background_load:.0%} background"
        )
        yield "CPU", cpu
        yield "Memory", memory
    else:
        yield "CPU", f"not checked: no cycles were modelled for this {timing.core}"
        yield "Memory", f"estimated: {memory}" if timing.memory else "not checked"
    if timing.not_judged:
        yield "Not judged", ", ".join(timing.not_judged)


def _format_muted(is_muted: bool) -> str:
    return "; the firmware muted" if is_muted else ""


def _format_worst_case(result: BuildResult) -> str:
    prediction, swing_c = result.prediction, result.temperature_swing_c
    text = f"{prediction.worst_nmse_db:.1f} dB"
    if "measurement" in prediction.sensitivity:
        text += f", on measurement {prediction.worst_measurement} (nominal is the first)"
    if swing_c:
        condition = "after lock at that temperature" if result.adapt else f"designed for {swing_c:g} C either way"
        return f"{text}, at {prediction.worst_warming_c:+g} C ({condition})"
    by_warming = {point.value: point.nmse_db for point in prediction.sensitivity["warming_c"]}
    return f"{text}, at the measured temperature; 1 C of warming costs {by_warming[1] - by_warming[0]:.1f} dB"
