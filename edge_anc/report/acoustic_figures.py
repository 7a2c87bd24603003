"""The report's plots of paths, spectra and reduction."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import fft

from edge_anc.acoustics.bands import make_third_octave_bands
from edge_anc.acoustics.metrics import power_to_db
from edge_anc.arrays import Floats
from edge_anc.design.problem import FilterProblem
from edge_anc.evaluation.prediction.predict import SEGMENT_S, Traces
from edge_anc.evaluation.prediction.sensitivity import SweepPoint
from edge_anc.evaluation.prediction.spectra import Spectra, average_spectra
from edge_anc.report.drawing import BLUE, GREEN, GREY, ORANGE, RED, make_panels, render_svg, set_frequency_axis
from edge_anc.rig import Rig

_CURVE_POINTS = 400
_STEP_S = 0.1
_SWEEP_COLUMN_COUNT = 4
_SWEEP_LABELS = {
    "measurement": "measurement",
    "warming_c": "warming, C",
    "air_flow_m_s": "air flow, m/s",
    "path_scale_percent": "separate time scales, %",
    "speaker_resonance_percent": "loudspeaker resonance, %",
    "gain_error_db": "error of the loop gain, dB",
    "delay_error_us": "error of the delay, us",
    "level_dbfs": "noise at the reference, dBFS",
}


def draw_paths(rig: Rig, problem: FilterProblem, taps: Floats) -> str:
    """Return an SVG of the paths of `rig` and the gain of `taps` [loudspeaker][tap], on the bins of `problem`.

    Only the first loudspeaker and error microphone are drawn.
    """
    plant, arrivals = rig.nominal, rig.arrivals
    secondary, feedback = plant.compute_loop_paths()
    responses = [("primary", plant.primary[0], GREY), ("secondary, with the latency", secondary[0, 0], BLUE)]
    responses += [] if feedback is None else [("feedback", feedback[0], ORANGE)]
    time, gain = make_panels(3.0, column_count=2)
    latest_us = max(arrivals.primary_us, arrivals.secondary_us + arrivals.latency_us)
    sample_count = int(max(64, 3 * latest_us * rig.sample_rate / 1e6))
    for label, response, colour in responses:
        time.plot(
            np.arange(sample_count)[: len(response)] * 1e3 / rig.sample_rate,
            response[:sample_count],
            colour,
            label=label,
        )
        gain.plot(
            *_decimate_spectrum(problem.frequencies_hz, np.abs(fft.rfft(response, problem.fft_size)) ** 2), colour
        )
    time.axvline(arrivals.primary_us / 1e3, color=GREY, linestyle=":")
    time.axvline((arrivals.secondary_us + arrivals.latency_us) / 1e3, color=BLUE, linestyle=":")
    time.set(title="Responses; dotted lines are the first arrivals", xlabel="ms")
    time.legend(loc="lower right")
    gain.plot(
        *_decimate_spectrum(problem.frequencies_hz, np.abs(problem.compute_response(taps)[0]) ** 2),
        GREEN,
        label="broadband filter",
    )
    gain.set(title="Gain, dB")
    gain.set_ylim(bottom=max(gain.get_ylim()[0], gain.get_ylim()[1] - 80))
    gain.legend(loc="lower center")
    set_frequency_axis(gain, rig.sample_rate / 2)
    return render_svg(time)


def draw_spectra(spectra: Mapping[str, Spectra]) -> str:
    """Return an SVG of the mean of `spectra`, by noise, and of the mean and the worst change by third octave."""
    mean = average_spectra(spectra)
    frequencies_hz, before, after = mean.frequencies_hz, mean.disturbance[0], mean.error[0]
    density, bands = make_panels(3.0, column_count=2)
    density.plot(*_decimate_spectrum(frequencies_hz, before / frequencies_hz[1]), GREY, label="no control")
    density.plot(*_decimate_spectrum(frequencies_hz, after / frequencies_hz[1]), BLUE, label="with the firmware")
    density.set(title="At the error microphone, dBFS/Hz")
    density.set_ylim(bottom=max(density.get_ylim()[0], density.get_ylim()[1] - 90))
    density.legend(loc="lower center")
    edges_hz = make_third_octave_bands(mean.sample_rate).edges_hz
    change_db = _compute_band_changes_db(mean)[0]
    worst_db = np.max([_compute_band_changes_db(noise_spectra) for noise_spectra in spectra.values()], axis=(0, 1))
    colours = [RED if db > 0 else BLUE for db in change_db]
    bands.bar(edges_hz[:-1], change_db, np.diff(edges_hz), align="edge", color=colours, edgecolor="white", lw=0.6)
    bands.stairs(worst_db, edges_hz, baseline=None, color=ORANGE, linewidth=1.4)
    bands.set(title="Change by third octave, dB: all noises (bars), and the worst (line)")
    for axes in (density, bands):
        set_frequency_axis(axes, mean.sample_rate / 2)
    return render_svg(density)


def draw_time_series(traces: Traces, filter_count: int) -> str:
    """Return an SVG of the NMSE and the active filter, out of `filter_count`, over the noise sequence of `traces`."""
    run = traces.sequence_run
    step = int(_STEP_S * run.sample_rate)
    starts = np.arange(0, len(run.active_filter), step)
    before, after = (np.add.reduceat((signal**2).sum(axis=0), starts) for signal in (run.disturbance, run.error))
    level, selection = make_panels(3.6, row_count=2, sharex=True)
    edges_s = np.append(starts, len(run.active_filter)) / run.sample_rate
    level.stairs(power_to_db(after) - power_to_db(before), edges_s, baseline=None, color=BLUE, linewidth=1.2)
    level.set(ylabel="NMSE, dB", xlim=(0, edges_s[-1]))
    mute_edges_s = np.flatnonzero(np.diff(run.status != 0, prepend=False, append=False)) / run.sample_rate
    for start_s, stop_s in mute_edges_s.reshape(-1, 2):
        level.axvspan(start_s, stop_s, color=RED, alpha=0.15, linewidth=0)
    changes = np.flatnonzero(np.diff(run.active_filter, prepend=-1))
    spans_s = np.append(changes, len(run.active_filter)) / run.sample_rate
    selection.stairs(run.active_filter[changes], spans_s, baseline=None, color=GREEN, linewidth=1.6)
    selection.set(ylabel="filter", xlabel="seconds from boot", ylim=(-0.5, filter_count - 0.5))
    selection.set_yticks(range(0, filter_count, 1 + filter_count // 6))
    selection.set_xticks(SEGMENT_S * np.arange(len(traces.segment_names) + 1))
    for index, name in enumerate(traces.segment_names):
        level.text((index + 0.5) / len(traces.segment_names), 1.05, name[:22], ha="center", transform=level.transAxes)
    return render_svg(level)


def draw_sensitivity(sweeps: Mapping[str, Sequence[SweepPoint]]) -> str:
    """Return an SVG with the settled and the peak NMSE for each swept parameter in `sweeps`."""
    # The extra panel holds the legend.
    row_count = math.ceil((len(sweeps) + 1) / _SWEEP_COLUMN_COUNT)
    grid = make_panels(2.4 * row_count, row_count, _SWEEP_COLUMN_COUNT, row_gap=0.35, sharey=True)
    for axes, (name, points) in zip(grid, sweeps.items(), strict=False):
        axes.axhline(0, color=GREY, linewidth=0.8)
        values = [point.value for point in points]
        axes.plot(values, [p.peak_nmse_db for p in points], ".--", color=ORANGE, label="worst 100 ms")
        axes.plot(values, [p.nmse_db for p in points], ".-", color=BLUE, label="settled")
        for marker, label, marked in (
            ("o", "muted, then resumed", [p for p in points if p.muted_s and not p.muted]),
            ("x", "muted at the end", [p for p in points if p.muted]),
        ):
            positions = [p.value for p in marked], [p.nmse_db for p in marked]
            axes.plot(*positions, marker, color=RED, fillstyle="none", markersize=8, label=label)
        axes.set(xlabel=_SWEEP_LABELS[name])
    for axes in grid[::_SWEEP_COLUMN_COUNT]:
        axes.set(ylabel="NMSE, dB")
    for axes in grid[len(sweeps) :]:
        axes.set_axis_off()
    grid[len(sweeps)].legend(*grid[0].get_legend_handles_labels(), loc="center")
    return render_svg(grid[0])


def _compute_band_changes_db(spectra: Spectra) -> Floats:
    before, after = spectra.sum_third_octaves()
    return power_to_db(after) - power_to_db(before)


def _decimate_spectrum(frequencies_hz: Floats, power: Floats) -> tuple[Floats, Floats]:
    """Return (Hz, dB), averaged down to at most _CURVE_POINTS logarithmically spaced points."""
    starts = np.unique(np.geomspace(1, len(power) - 1, _CURVE_POINTS).astype(int))
    counts = np.diff(starts, append=len(power))
    return np.add.reduceat(frequencies_hz, starts) / counts, power_to_db(np.add.reduceat(power, starts) / counts)
