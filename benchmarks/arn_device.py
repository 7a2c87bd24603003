"""The corrector in the ARN paper's room: dB, bytes and cycles after each step of compression, by level, and over time.

It trains the corrector as `edge-anc build` does, which takes minutes. --noise names the directory to score on.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy import signal

from benchmarks.tables import get_data_directory, print_table
from edge_anc.acoustics.metrics import compute_nmse_db, scale_to_level
from edge_anc.acoustics.plant import convolve_signal
from edge_anc.arrays import Floats
from edge_anc.build import time_firmware
from edge_anc.controllers.controller import Controller
from edge_anc.controllers.design_problem import make_filter_problem
from edge_anc.controllers.fixed import design_broadband_filter
from edge_anc.controllers.specify import specify
from edge_anc.correction import training
from edge_anc.correction.batches import BatchGenerator
from edge_anc.correction.layout import plan_layout
from edge_anc.correction.network import Corrector
from edge_anc.evaluation.corrector_validation import compute_mean_nmse_db
from edge_anc.files.recordings import find_recordings, read_recording
from edge_anc.rig import load_rig
from edge_anc.selection.recorded import split_recordings
from edge_anc.simulation.loop import START_UP_S, Firmware
from firmware_gen.controller import compute_dc_block_pole, generate_controller
from quantize.graph import Activations

PROJECT = """
board = "stm32f4-discovery"
sample_rate = 16000
loudspeaker.eta2 = 0.1
noise = {{ recordings = ['{data}/noise/open'], level_dbfs = [-30, -14] }}
controller = {{ kind = "arn", taps = 4096, temperature_swing_c = 0, adapt = false }}
[paths]
primary = '{data}/paths/paper_room/primary.npy'
secondary = '{data}/paths/paper_room/secondary.npy'
feedback = "none"
sample_rate = 16000
includes_board = false
"""
LOUD_DBFS = (-20, -14)
LEVELS_DBFS = (-50, -40, -30, -25, -20, -17, -14, -10)
MINUTES = 10


class Simulator:
    """The paper's room under its fixed filter, with up to `max_duration_s` of each noise in `noise_directory`."""

    def __init__(self, noise_directory: str, max_duration_s: float) -> None:
        with tempfile.TemporaryDirectory() as directory:
            project = Path(directory, "anc.toml")
            project.write_text(PROJECT.format(data=get_data_directory().as_posix()))
            rig = load_rig(project)
        self.rig = replace(rig, recordings=split_recordings(rig.recordings)[0])
        self.problem = make_filter_problem(self.rig, 4096)
        self.fixed = Controller(design_broadband_filter(self.rig, self.problem)[None])
        self.control = self.fixed.bank[0, 0]
        self.layout = plan_layout(self.rig, self.problem, self.control)
        self.batches = BatchGenerator(self.rig, self.problem, self.control, self.layout)
        files = find_recordings([get_data_directory() / noise_directory])
        self.noises = [scale_to_level(read_recording(file, rig.sample_rate, max_duration_s), 0) for file in files]

    def build_controller(
        self, corrector: Corrector, activations: Activations = "int8", tflite: bytes = b""
    ) -> Controller:
        """The controller with `corrector`.

        Without `tflite`, its ARN is calibrated for `activations`, with no training.
        """
        tflite = (
            tflite
            or training.add_fake_quantization(corrector, self.batches.draw_batch(0, 16).predicted, activations).tflite()
        )
        return replace(
            self.fixed, corrector=training.build_corrector_spec(corrector, tflite), files={"arn.tflite": tflite}
        )

    def compile_firmware(self, controller: Controller) -> Firmware:
        """Compile `controller` for the host."""
        return Firmware(generate_controller(specify(self.rig, self.problem, controller)))

    def measure_firmware_db(self, controller: Controller, levels_dbfs: Sequence[float]) -> list[float]:
        """The mean NMSE in dB of the firmware of `controller` at each of `levels_dbfs`."""
        return compute_mean_nmse_db(self.rig, self.compile_firmware(controller), self.noises, levels_dbfs)

    def measure_float_db(self, corrector: Corrector, levels_dbfs: Sequence[float]) -> list[float]:
        """The mean NMSE in dB of the float `corrector` at each of `levels_dbfs`."""
        scores = [
            [self._measure_clip_db(corrector, x * 10 ** (level / 20)) for x in self.noises] for level in levels_dbfs
        ]
        return list(np.mean(scores, axis=1))

    @torch.no_grad()
    def _measure_clip_db(self, corrector: Corrector, noise: Floats) -> float:
        rate, ceiling, plant = self.rig.sample_rate, self.layout.ceiling / 32768, self.rig.nominal
        blocked = signal.lfilter([1, -1], [1, -compute_dc_block_pole(rate, self.problem.dc_block_hz)], noise) / ceiling
        taps = self.control, self.control if self.layout.predictor is None else self.layout.predictor
        filtered, predicted = (torch.tensor(convolve_signal(blocked, kernel)[None]).float() for kernel in taps)
        speaker_output = corrector(filtered, predicted, corrector.compute_gains(predicted)).double().numpy() * ceiling
        start = int(START_UP_S * rate)
        return compute_nmse_db(
            replace(plant, eta2=np.inf).simulate_error(noise, speaker_output)[:, start:],
            plant.simulate_disturbance(noise)[:, start:],
        )

    def measure_cost(self, controller: Controller) -> list[str]:
        """Table cells for `controller`: model bytes, worst cycles for a frame, total load and verdict."""
        spec = specify(self.rig, self.problem, controller)
        verdict = time_firmware(self.rig, controller, spec, generate_controller(spec)).verdict
        cycles = sum(task.worst_cycles for task in verdict.tasks if task.name == "corrector")
        load = verdict.interrupt_load + verdict.background_load
        return [f"{len(controller.files.get('arn.tflite', b'')):,}", f"{cycles:,}", f"{load:.0%}", verdict.verdict]


def print_compression_table(simulator: Simulator, trained: training.TrainedCorrector, shipped: Controller) -> None:
    """Print the NMSE and cost after each stage of `trained`. `shipped` is the final controller."""
    steps = [
        (f"Wide ARN, width {training.TEACHER_WIDTH}", trained.teacher, simulator.build_controller(trained.teacher)),
        (f"Pruned to width {training.WIDTH}", trained.pruned, simulator.build_controller(trained.pruned)),
        ("Distilled", trained.student, simulator.build_controller(trained.student)),
        ("Trained with its rounding: the default", None, shipped),
        ("Distilled, 16x8", trained.student, simulator.build_controller(trained.student, "int16")),
    ]
    rows = []
    for label, corrector, controller in steps:
        parameters = sum(parameter.numel() for parameter in (corrector or trained.student).arn.parameters())
        floats = _format_scores(simulator.measure_float_db(corrector, LOUD_DBFS)) if corrector else ""
        integers = _format_scores(simulator.measure_firmware_db(controller, LOUD_DBFS))
        rows.append([label, f"{parameters:,}", floats, integers, *simulator.measure_cost(controller)])
    header = ["Step", "Parameters", "Float, dB", "Firmware, dB", ".tflite, bytes", "Cycles a frame", "Load", "hw_sim"]
    print_table(header, rows)


def print_level_table(
    simulator: Simulator, trained: training.TrainedCorrector, shipped: Controller, step_count: int
) -> None:
    """Print the NMSE at each of LEVELS_DBFS, with a baseline of the filters alone, trained for `step_count` / 2."""
    filters_only = Corrector(simulator.layout, training.WIDTH)
    training.train_filters(filters_only, simulator.batches, step_count // 2)
    rows = {
        'kind = "fixed"': simulator.measure_firmware_db(simulator.fixed, LEVELS_DBFS),
        "The corrector's filters with no ARN": simulator.measure_firmware_db(
            simulator.build_controller(filters_only), LEVELS_DBFS
        ),
        "Float": simulator.measure_float_db(trained.student, LEVELS_DBFS),
        "int8": simulator.measure_firmware_db(shipped, LEVELS_DBFS),
    }
    header = ["dB at", *(f"{level} dBFS" for level in LEVELS_DBFS)]
    print_table(header, [[label, *(f"{score:.2f}" for score in scores)] for label, scores in rows.items()])


def print_time_table(simulator: Simulator, shipped: Controller) -> None:
    """Print the NMSE for each repeat of one minute of noise, through one running instance of `shipped`."""
    minute = np.resize(np.concatenate(simulator.noises), 60 * simulator.rig.sample_rate) * 10 ** (LOUD_DBFS[-1] / 20)
    session = simulator.compile_firmware(shipped).boot()
    scores = [f"{session.simulate(simulator.rig.nominal, minute).compute_nmse_db():.3f}" for _ in range(MINUTES)]
    print_table(["Minute", *map(str, range(1, MINUTES + 1))], [["dB", *scores]])


def _format_scores(scores: Sequence[float]) -> str:
    return " / ".join(f"{score:.2f}" for score in scores)


def main() -> None:
    """Train the corrector and print the three tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--noise", default="noise/test", help="a directory of EDGE_ANC_DATA")
    parser.add_argument("--seconds", type=float, default=600, help="the maximum duration read from each file")
    parser.add_argument("--steps", type=int, default=training.DEFAULT_STEP_COUNT)
    arguments = parser.parse_args()
    simulator = Simulator(arguments.noise, arguments.seconds)
    started_s = time.process_time()
    trained = training.train_corrector(simulator.batches, simulator.layout, "int8", arguments.steps)
    print(f"Training took {time.process_time() - started_s:.0f} s of CPU time.\n")
    shipped = simulator.build_controller(trained.student, tflite=trained.fake_quantized.tflite())
    print_compression_table(simulator, trained, shipped)
    print_level_table(simulator, trained, shipped, arguments.steps)
    print_time_table(simulator, shipped)


if __name__ == "__main__":
    main()
