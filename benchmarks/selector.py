"""python -m benchmarks.selector [SECTION...]: what selection gains and costs, through the compiled firmware."""

import resource
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

from benchmarks.selector_rigs import RIGS, compile_firmware, make_rig, pose_rig_problem
from benchmarks.tables import get_data_directory, print_table
from boards import CORES
from edge_anc.acoustics import noise
from edge_anc.acoustics.metrics import compute_nmse_db, scale_to_level
from edge_anc.arrays import Floats
from edge_anc.build import deliver_package, design_controller
from edge_anc.controllers.controller import Controller
from edge_anc.files.recordings import find_recordings, read_recording
from edge_anc.package.storage import Package
from edge_anc.rig import Rig
from edge_anc.selection.classes import SHIPPED_FILTER_COUNT
from edge_anc.selection.model import read_shipped_model
from edge_anc.simulation.loop import Firmware
from firmware_gen.controller import compute_dc_block_pole
from firmware_gen.selector.front_end import BLOCK_FRAMES, FrontEnd
from firmware_gen.selector.spec import SelectorSpec
from firmware_gen.sources import format_c_array
from firmware_gen.toolchain import cross_compile
from hw_sim.machine import Machine

LEVEL_DBFS, SETTLED_S = -30, 2
HUM_HZ = (137, 411, 1180)


@dataclass(frozen=True, eq=False)
class Trial:
    """A rig with its selecting firmware."""

    rig: Rig
    controller: Controller
    firmware: Firmware
    dc_pole: float

    @classmethod
    def from_rig(cls, rig: Rig) -> Trial:
        """Design and compile the controller of `rig`."""
        controller = design_controller(rig, problem := pose_rig_problem(rig))
        pole = compute_dc_block_pole(rig.sample_rate, problem.dc_block_hz)
        return cls(rig, controller, compile_firmware(rig, problem, controller), pole)

    def measure_nmse_db(self, reference: Floats, filter_index: int = -1) -> float:
        """The NMSE in dB on `reference`, [sample], from 2 s after boot. `filter_index` -1 leaves the selector on."""
        session = self.firmware.boot()
        self.firmware.library.anc_set_filter(session.state.ctypes, filter_index)
        return session.simulate(self.rig.nominal, scale_to_level(reference, LEVEL_DBFS)).compute_nmse_db(SETTLED_S)

    def measure_gains_db(self, reference: Floats) -> tuple[float, float]:
        """The gain in dB over the broadband filter on `reference`: of the selector, and of the best single filter."""
        rate, plant = self.rig.sample_rate, self.rig.nominal
        blocked = signal.lfilter([1, -1], [1, -self.dc_pole], reference)
        drives = signal.fftconvolve(blocked[None], self.controller.bank[:, 0], axes=1)[:, None, : len(reference)]
        best = int(
            np.argmin([np.sum(plant.simulate_error(reference, drive)[:, SETTLED_S * rate :] ** 2) for drive in drives])
        )
        fixed_db = self.measure_nmse_db(reference, 0)
        return fixed_db - self.measure_nmse_db(reference), fixed_db - self.measure_nmse_db(
            reference, best
        ) if best else 0.0

    def measure_row(self, references: Sequence[Floats]) -> list[str]:
        """Table cells for `references`: their count, the mean and minimum gain, and the best filter's mean gain."""
        gained, best = np.transpose([self.measure_gains_db(reference) for reference in references])
        return [str(len(references)), f"{gained.mean():.2f}", f"{gained.min():.2f}", f"{best.mean():.2f}"]


_GAINS = ("Noises", "Gain over the fixed filter, dB", "Minimum", "With the best filter")


def generate_band_noises(rate: int) -> list[Floats]:
    """24 noises of 5 s at `rate` Hz: bands of 1/3, 2/3 and 1 octave, from 100 to 1600 Hz."""
    rng = np.random.default_rng(0)
    bands = [(low, low * ratio) for ratio in 2 ** (np.arange(1, 4) / 3) for low in np.geomspace(100, 1600 / ratio, 8)]
    return [noise.generate_band(rng, 5 * rate, rate, *band) for band in bands]


def read_recordings(files: Sequence[Path]) -> list[Floats]:
    """The first 8 s, at 16 kHz, of each of `files` that is longer than 3 s."""
    return [reference for file in files if len(reference := read_recording(file, 16000, 8)) > (SETTLED_S + 1) * 16000]


def print_gain_table() -> None:
    """Print the gain of selection for each rig and kind of noise."""
    rng, sample_count, bands = np.random.default_rng(1), 5 * 16000, generate_band_noises(16000)
    kinds = {
        "bands": bands,
        "noise/other": read_recordings(find_recordings([get_data_directory() / "noise/other"])),
        "tones": [
            noise.generate_tones(rng, sample_count, 16000, 60 * 50 ** rng.random(1 + n % 3), 0.002) for n in range(12)
        ],
        "two bands": [noise.mix_noises([bands[n], bands[(7 * n + 5) % 24]], [0, -n]) for n in range(12)],
        "above 2 kHz": [
            noise.generate_band(rng, sample_count, 16000, low, 1.5 * low) for low in (2000, 2700, 3600, 5000)
        ],
    }
    trials = {name: Trial.from_rig(make_rig(name)) for name in RIGS}
    table_rows = (
        [name, kind, *trial.measure_row(references)]
        for name, trial in trials.items()
        for kind, references in kinds.items()
    )
    print_table(["Rig", "Noise", *_GAINS], table_rows)


def print_rate_table() -> None:
    """Print the gain of selection on band noises at each sample rate."""
    table_rows = (
        [rate, *Trial.from_rig(make_rig("late duct", rate)).measure_row(generate_band_noises(rate))]
        for rate in (4000, 8000, 16000, 48000)
    )
    print_table(["Late duct, bands, at Hz", *_GAINS], table_rows)


def print_fallback_table() -> None:
    """Print the response when each band changes to broadband noise after 3 s, at a random phase of the hop."""
    trial, rng, quarter_second_samples = Trial.from_rig(make_rig("late duct")), np.random.default_rng(2), 4000

    def iterate_rows() -> Iterator[list[str]]:
        for step_db in (-20, 0, 10):
            waits_ms, worst_db = [], []
            for band in generate_band_noises(16000):
                change = 3 * 16000 + int(rng.integers(512))
                after = scale_to_level(
                    noise.generate_broadband(rng, 5 * quarter_second_samples, 16000), LEVEL_DBFS + step_db
                )
                run = trial.firmware.run(trial.rig.nominal, np.append(scale_to_level(band[:change], LEVEL_DBFS), after))
                waits_ms.append(np.argmax(run.active_filter[change:] == 0) / 16)
                spans = [
                    np.s_[:, change + n * quarter_second_samples : change + (n + 1) * quarter_second_samples]
                    for n in range(1, 5)
                ]
                worst_db.append(max(compute_nmse_db(run.error[span], run.disturbance[span]) for span in spans))
            yield [f"{step_db:+}", f"{max(waits_ms):.0f}", f"{max(worst_db):.1f}"]

    print_table(
        ["Level change, dB", "Longest wait for the broadband filter, ms", "Worst later 0.25 s, dB"], iterate_rows()
    )


def print_cycle_table() -> None:
    """Print the shipped selector's cycles at zero wait states. A job is a frame, the check, and 1/8 of the network."""

    def iterate_rows() -> Iterator[list[str]]:
        for rate, core in [*((16000, core) for core in CORES), (8000, "cortex-m4"), (48000, "cortex-m4")]:
            front_end = FrontEnd(rate)
            spec = SelectorSpec(
                rate, read_shipped_model().tflite, np.ones((SHIPPED_FILTER_COUNT, front_end.band_count))
            )
            entries = _ENTRIES.replace("GAINS", format_c_array(spec.quantize_gains()))
            machine = Machine(cross_compile(spec.generate_sources() | {"entries.c": entries}, core), core)
            state_bytes, jobs = machine.call_function("boot").value, []
            for _ in range(2 * BLOCK_FRAMES + 1):
                machine.call_function("hop")
                jobs.append(machine.call_function("job").cycles)
            metrics = machine.call_function("frame").cycles, np.mean(jobs[-BLOCK_FRAMES:]), max(jobs), state_bytes
            yield [f"{rate:,}", core, *(f"{metric:,.0f}" for metric in metrics)]

    print_table(["Rate, Hz", "Core", "Front end, cycles", "Mean job", "Longest job", "State, bytes"], iterate_rows())


_ENTRIES = """#include "anc_selector.h"
static anc_selector_t state;
static const anc_choice_gains_t gains[] = {GAINS};
static uint32_t seed;
int boot(void) { anc_selector_init(&state); state.forces_worst_case = 1; return sizeof state; }
void hop(void) {
    for (int n = 0; n < ANC_LOGMEL_HOP; n++) anc_selector_process(&state, (int32_t)(seed = seed * 69069 + 1) >> 20);
}
void job(void) { anc_selector_background(&state, gains); }
void frame(void) { anc_logmel_push(&state.logmel, state.ring, ANC_SELECTOR_RING, 0); }
"""


def print_fitted_table(filter_counts: Sequence[int] = (2, 15, 64)) -> None:
    """Print the held-out scores of banks of `filter_counts` filters, fitted to noise/open on the late duct."""
    others = read_recordings(find_recordings([get_data_directory() / "noise/other"]))

    def iterate_rows() -> Iterator[list[object]]:
        for filter_count in filter_counts:
            start_s = _get_cpu_time_s()
            trial = Trial.from_rig(make_rig("late duct", recordings="noise/open", filters=filter_count))
            spent_s, notes = _get_cpu_time_s() - start_s, trial.controller.notes
            losses = (
                notes["held_out_network_loss_db"],
                notes["held_out_chosen_nmse_db"] - notes["held_out_best_nmse_db"],
            )
            held_out = trial.measure_row(read_recordings(trial.controller.held_out))
            yield [
                filter_count,
                f"{spent_s:.0f}",
                *(f"{loss:.2f}" for loss in losses),
                *held_out,
                *trial.measure_row(others)[1:3],
            ]

    per_clip = ("First choice loses, dB", "Checked choice loses")
    print_table(["Filters", "CPU s", *per_clip, *_GAINS, "Gain on noise/other", "Minimum"], iterate_rows())


def print_learning_table() -> None:
    """Print the effect of `learn` on the late duct's package, for 60 s of three tones in 12 files."""
    from edge_anc.learn import learn

    rng, rig = np.random.default_rng(3), make_rig("late duct")

    def generate_hum() -> Floats:
        tones = noise.generate_tones(rng, 80_000, 16000, np.array(HUM_HZ) * rng.uniform(0.99, 1.01), 0.002)
        return noise.mix_noises([tones, noise.generate_broadband(rng, 80_000, 16000)], [0, -25])

    def measure_scores_db(package: Package, references: Sequence[Floats]) -> Floats:
        firmware = Firmware(package.sources)
        return np.array(
            [firmware.run(rig.nominal, scale_to_level(s, LEVEL_DBFS)).compute_nmse_db(SETTLED_S) for s in references]
        )

    with tempfile.TemporaryDirectory() as scratch:
        directory, problem = Path(scratch), pose_rig_problem(rig)
        (directory / "hum").mkdir()
        for number in range(12):
            soundfile.write(directory / f"hum/{number}.wav", scale_to_level(generate_hum(), -25), 16000)
        before, start_s = (
            deliver_package(rig, problem, design_controller(rig, problem), directory / "before"),
            _get_cpu_time_s(),
        )
        after = learn(directory / "before", [directory / "hum"], directory / "after")
    print(
        f"learn took {_get_cpu_time_s() - start_s:.0f} CPU s and added {after.manifest['design']['added_filters']}.\n"
    )
    kinds = {
        "the hum, recorded anew": [generate_hum() for _ in range(6)],
        "bands": generate_band_noises(16000),
        "noise/other": read_recordings(find_recordings([get_data_directory() / "noise/other"])),
    }
    scores = {
        kind: (measure_scores_db(before, references), measure_scores_db(after, references))
        for kind, references in kinds.items()
    }
    table_rows = (
        [kind, f"{a.mean():.2f}", f"{b.mean():.2f}", f"{(b - a).max():+.2f}"] for kind, (a, b) in scores.items()
    )
    print_table(["Noise", "Before, dB", "After", "Worst change"], table_rows)


def _get_cpu_time_s() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


if __name__ == "__main__":
    sections = {
        "gains": print_gain_table,
        "rates": print_rate_table,
        "fallback": print_fallback_table,
        "cycles": print_cycle_table,
        "fitted": print_fitted_table,
        "learning": print_learning_table,
    }
    if unknown := set(sys.argv[1:]) - sections.keys():
        raise SystemExit(f"There is no section {unknown.pop()}. Choose from: {', '.join(sections)}.")
    for name in sys.argv[1:] or sections:
        sections[name]()
