"""A controller that is compiled for the host, runs in closed loop, and serves the serial protocol."""

import ctypes
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from edge_anc.acoustics.metrics import compute_nmse_db
from edge_anc.package.storage import PARAMETERS, make_package, write_package
from edge_anc.rig.stored import store_rig
from edge_anc.simulation.loop import Firmware
from firmware_gen.controller import generate_parameters
from firmware_gen.sources import read_sources
from tests.firmware_gen.controller.synthetic import generate_disturbance
from tests.images.designed import design_for_rig, make_damped_cosine

RATE = 8000
PREDICTED_DB = -31.5
_NOISE_S = 60


@cache
def design_controller(primary_delay=40, adapt=True, taps=256):
    return design_for_rig(
        RATE,
        primary_delay,
        feedback=make_damped_cosine(24, 0.1, 0.9),
        controller={"taps": taps, "adapt": adapt, "max_gain_db": 18},
        timing={"extra_delay_us": 250},
    )


@cache
def compile_controller(designed):
    return Firmware(designed.sources | read_sources(Path(__file__).parent, "harness.c"))


def write_test_package(designed, directory, elf=None, **changes):
    """Write what `monitor` and `update` read of a package, without the cost of timing and prediction."""
    block = generate_parameters(designed.controller)
    manifest = {
        "board": designed.rig.board.name,
        "parameters": block.to_manifest(),
        "timing": {"verdict": "pass"},
        "predicted_nmse_db": PREDICTED_DB,
        "prediction": {"octaves": [{"centre_hz": 500.0, "nmse_db": -33.0}]},
    }
    files = {PARAMETERS: block.to_bytes(), **store_rig(designed.rig)} | ({"firmware.elf": elf} if elf else {})
    write_package(make_package(manifest | changes, files), directory)
    return directory


def get_crc(designed):
    return generate_parameters(designed.controller).crc


class HostBoard:
    """Each exchange of bytes lets `step_s` pass on `plant`."""

    def __init__(self, designed, plant=None, step_s=0.02, has_store=True, has_name=True, noise=None):
        self.session, self.plant, self.step_s = (
            compile_controller(designed).boot(),
            plant or designed.rig.nominal,
            step_s,
        )
        self.library, self.is_running = self.session.firmware.library, True
        self.library.harness_init(has_store, has_name)
        self._noise = generate_disturbance(_NOISE_S, rate=RATE) if noise is None else noise
        self.runs, self.sample_count = [], 0

    def advance(self, seconds):
        indices = self.sample_count + np.arange(round(seconds * RATE))
        self.runs.append(self.session.simulate(self.plant, self._noise.take(indices, mode="wrap")))
        self.sample_count += len(indices)
        return self.runs[-1]

    def change_plant(self, **changes):
        self.plant = replace(self.plant, **changes)

    def measure_nmse_db(self, seconds=1):
        run = self.advance(seconds)
        return compute_nmse_db(run.error, run.disturbance)

    def exchange_bytes(self, received):
        if self.step_s:
            self.advance(self.step_s)
        sent, state = ctypes.create_string_buffer(1 << 16), self.session.state.ctypes if self.is_running else None
        count = self.library.harness_exchange(state, received, len(received), sent)
        return sent.raw[:count]
