"""Every kind of generated library, and packages that hold them."""

import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from edge_anc.build import design_controller
from edge_anc.controllers.design_problem import make_filter_problem
from edge_anc.controllers.specify import specify
from edge_anc.package.storage import make_package, prefix_directory, write_package
from edge_anc.rig import load_rig
from firmware_gen.controller import ControllerSpec, generate_controller
from firmware_gen.corrector.spec import NETWORK_RANGE, CorrectorSpec, compute_network_sizes
from firmware_gen.fir import export_bank
from firmware_gen.integration import generate_build_system_files
from firmware_gen.net import compile_model
from tests.firmware_gen.net.graphs import ModelBuilder
from tests.images.designed import design_full_controller
from tests.rigs import make_resonant_response, write_project


def run_program(*command, cwd=None):
    result = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def generate_taps(*shape):
    return np.random.default_rng(0).normal(0, 0.02, shape)


def make_corrector_model(hop_samples=32):
    graph, (inputs, outputs) = ModelBuilder("int8"), compute_network_sizes(hop_samples)
    x = graph.add_input((1, inputs), NETWORK_RANGE, zero_point=0)
    return graph.write_tflite(graph.add_dense(graph.add_unary("TANH", graph.add_dense(x, 16)), outputs, like=x))


def make_four_channel_spec():
    with tempfile.TemporaryDirectory() as name:
        directory, four = Path(name), range(4)
        for i in range(16):
            np.save(directory / f"{i}.npy", make_resonant_response(i, 10 + i % 5, 64, 0.05))
        paths = {
            "primary": ["P.npy"] * 4,
            "secondary": [[f"{4 * speaker + mic}.npy" for mic in four] for speaker in four],
            "feedback": [f"{5 * speaker}.npy" for speaker in four],
        }
        rig = load_rig(write_project(directory, paths=paths, controller={"taps": 512, "adapt": True}))
    problem = make_filter_problem(rig, 512)
    return specify(rig, problem, design_controller(rig, problem))


def make_corrector_spec():
    corrector = CorrectorSpec(
        4000, 12_000, 32, make_corrector_model(), generate_taps(512), generate_taps(128), generate_taps(64)
    )
    return replace(design_full_controller().controller, selector=None, corrector=corrector)


CONTROLLERS = {
    "fixed": lambda: ControllerSpec("anc", 16_000, generate_taps(1, 1, 96)),
    "sfanc": lambda: design_full_controller().controller,
    "arn": make_corrector_spec,
    "four": make_four_channel_spec,
}
KINDS = (*CONTROLLERS, "bank", "model")


@cache
def generate_library(kind):
    """Its name is its kind. All controllers but "fixed" also adapt and cancel feedback."""
    if kind == "bank":
        return export_bank(generate_taps(2, 1, 1024), kind, 16_000)
    if kind == "model":
        return compile_model(make_corrector_model(), kind)
    return generate_controller(replace(CONTROLLERS[kind](), name=kind))


def write_library(kind, directory, timed=True, stack_bytes=None):
    """A package, with C outside src/ that no build system may take."""
    files = prefix_directory("src", generate_library(kind)) | generate_build_system_files(
        generate_library(kind), kind, "1.2.3", timed=timed, stack_bytes=stack_bytes
    )
    excluded_files = dict.fromkeys(("port/main.c", "models/model.c", "examples/one/main.c"), b"#error swept in\n")
    write_package(make_package({}, files | excluded_files), directory)
    return directory
