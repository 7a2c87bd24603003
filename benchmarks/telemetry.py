"""The error of the NMSE that anc_get_telemetry reports, and the load that telemetry adds, on the public rigs.

python -m benchmarks.telemetry
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.closed_loop import Simulation, scale_speakers
from benchmarks.reduction import write_project
from benchmarks.tables import get_data_directory, print_table
from edge_anc.acoustics.metrics import compute_nmse_db, scale_to_level
from edge_anc.acoustics.plant import Plant
from edge_anc.arrays import Floats
from edge_anc.build import Implementation, fit_to_board, time_firmware
from edge_anc.files.recordings import find_recordings, read_recording
from edge_anc.rig import load_rig
from edge_anc.simulation.loop import Firmware
from firmware_gen.sources import Sources
from hw_sim.verdict import AnyVerdict, Verdict

_SAMPLE_RATE = 16_000
_DURATION_S = 12
_READINGS_PER_SECOND = 4
_SPEAKER_GAINS = (1, 0.9, 0.7)
_TOLERANCE_DB = 2
_UNKNOWN = -(2**31)
_IMPULSIVE_RECORDINGS = (
    "office/moodist_office.flac",
    "construction/moodist_construction-site.flac",
    "trolley_furniture/ntu_furniture.flac",
)
_CASES: tuple[tuple[str, dict[str, Any]], ...] = (
    ("duct", {"adapt": False}),
    ("paper_room with feedback", {"adapt": False}),
    ("four_channel", {"adapt": False, "taps": 1024}),
    ("duct", {}),
    ("paper_room with feedback", {}),
)
# For each file, the calls that feed telemetry. A constant condition in front of one removes it.
_TELEMETRY_CALLS = {
    "anc.c": ("anc_add_mic_sample(", "anc_add_drive_sample(", "publish_record(anc);", "anc_recorder_set_reduction("),
    "anc_supervisor.c": ("update_reduction(&context",),
}


def _measure_errors_db(firmware: Firmware, plant: Plant, noise: Floats) -> Iterator[float]:
    """Yield the reported NMSE less the true NMSE of the last second, at each update. An unknown NMSE gives infinity."""
    simulation, telemetry = Simulation(firmware, noise), np.zeros(64, np.int32)
    # A record is published in the sample after its segment.
    simulation.advance(plant, 1 / _SAMPLE_RATE)
    runs = []
    for _ in range((len(noise) - 1) * _READINGS_PER_SECOND // _SAMPLE_RATE):
        runs.append(simulation.advance(plant, 1 / _READINGS_PER_SECOND))
        if len(window := runs[-_READINGS_PER_SECOND:]) == _READINGS_PER_SECOND:
            firmware.library.anc_get_telemetry(simulation.session.state.ctypes, telemetry.ctypes)
            true_db = compute_nmse_db(*np.concatenate([(run.error, run.disturbance) for run in window], axis=-1))
            yield np.inf if telemetry[1] == _UNKNOWN else telemetry[1] / 100 - true_db


def _format_errors(firmware: Firmware, plant: Plant, noises: Sequence[Floats]) -> list[str]:
    errors_db = np.abs([error_db for noise in noises for error_db in _measure_errors_db(firmware, plant, noise)])
    return [f"{np.median(errors_db):.1f}, {errors_db.max():.1f}", f"{np.mean(errors_db <= _TOLERANCE_DB):.1%}"]


def _remove_telemetry(sources: Sources) -> Sources:
    sources = dict(sources)
    for file, calls in _TELEMETRY_CALLS.items():
        for call in calls:
            if call not in sources[file]:
                raise SystemExit(f"{file} does not contain {call!r}. Update _TELEMETRY_CALLS.")
            sources[file] = sources[file].replace(call, f"if (0) {call}")
    return sources


def _get_load_percent(verdict: AnyVerdict) -> float:
    assert isinstance(verdict, Verdict)
    return 100 * (verdict.interrupt_load + verdict.background_load)


def _measure_load(implementation: Implementation) -> list[str]:
    sources = _remove_telemetry(implementation.sources)
    baseline = time_firmware(implementation.rig, implementation.controller, implementation.spec, sources)
    without, including = _get_load_percent(baseline.verdict), _get_load_percent(implementation.timed.verdict)
    return [f"{without:.2f}", f"{including:.2f}", f"{including - without:.2f}"]


def _read_noises(files: Sequence[Path]) -> list[Floats]:
    return [scale_to_level(read_recording(file, _SAMPLE_RATE)[: _DURATION_S * _SAMPLE_RATE], -30) for file in files]


def main() -> None:
    """Print the NMSE's error for each rig and loudspeaker gain, and then each rig's load."""
    directory = get_data_directory() / "noise"
    noise_sets = (
        _read_noises(find_recordings([directory / "test"])),
        _read_noises([directory / "other" / name for name in _IMPULSIVE_RECORDINGS]),
    )
    load_rows = []

    def measure_rows(name: str, controller: dict[str, Any]) -> Iterator[list[object]]:
        with tempfile.TemporaryDirectory() as project_directory:
            rig = load_rig(write_project(Path(project_directory), name, **controller))
        implementation = fit_to_board(rig)
        firmware = Firmware(implementation.sources)
        labels = [name, "yes" if firmware.adapts else "no"]
        for gain in _SPEAKER_GAINS:
            plant = scale_speakers(rig.nominal, gain)
            yield [*labels, gain, *(cell for noises in noise_sets for cell in _format_errors(firmware, plant, noises))]
        load_rows.append([*labels, *_measure_load(implementation)])

    within = f"Within {_TOLERANCE_DB} dB"
    header = ["Rig", "Adapts", "Gain", "Test: median, worst", within, "Impulsive: median, worst", within]
    print_table(header, (row for case in _CASES for row in measure_rows(*case)))
    print_table(["Rig", "Adapts", "Load without, %", "Load with, %", "Added"], load_rows)


if __name__ == "__main__":
    main()
