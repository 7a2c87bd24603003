"""Images of a controller whose costs are known in advance."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from boards import load_board
from edge_anc.acoustics.plant import Plant
from edge_anc.controllers.timed_image import make_timing_spec
from firmware_gen.controller import BackgroundTask
from firmware_gen.controller.plugin import C_DIRECTORY
from firmware_gen.dsp import read_mailbox_sources
from firmware_gen.image import build_image
from firmware_gen.link import read_transport_sources
from firmware_gen.sources import read_sources, rename_prefix
from hw_sim.spec import Segment

RATE = 16000
SHORT_STIMULUS = (
    Segment(signal="noise", samples=512),
    Segment(signal="square", samples=128, level_dbfs=0, switch_every_samples=16),
)
# Resonant and asymmetric, with its first arrival at sample 9.
SECONDARY = np.concatenate([np.zeros(9), 0.3 * 0.85 ** np.arange(40) * np.cos(0.35 * np.arange(40))])


@dataclass(frozen=True)
class StubController:
    iterations: int = 100
    switch_iterations: int = 200
    job_iterations: int = 20_000
    period: int = 64
    deadline: int = 32
    table_bytes: int = 8
    state_bytes: int = 8
    bias: str = "0"
    mutes_after: int = 1_000_000
    muted_status: str = "ANC_MUTED_HOWLING"
    posts_early: int = 0
    speakers: int = 1
    error_mics: int = 1

    def generate_sources(self, name="anc"):
        lines = [f"#define STUB_{key.upper()} {value}" for key, value in vars(self).items()]
        lines += [f"#define ANC_SPEAKERS {self.speakers}", f"#define ANC_ERROR_MICS {self.error_mics}"]
        files = {f"anc{suffix}": Path(__file__).with_suffix(suffix).read_text() for suffix in (".c", ".h")}
        files |= read_sources(C_DIRECTORY, "anc_status.h") | read_transport_sources()
        return rename_prefix(
            files | read_mailbox_sources() | {"anc_stub_config.h": "\n".join(lines) + "\n"}, "anc", name
        )

    @property
    def tasks(self):
        return (BackgroundTask("selector", self.period, self.deadline, reaction_samples=160),)

    def build(self, board, name="anc", **options):
        secondary = np.tile(SECONDARY, (self.speakers, self.error_mics, 1))
        return build_image(self.generate_sources(name), name, board, RATE, secondary, self.tasks, **options)

    def make_spec(self, built):
        parts = {
            "bank": np.ones((2, 1, 1)),
            "feedback": None,
            "adaptation": None,
            "corrector": None,
            "protection": None,
            "crossfades": True,
        }
        controller = SimpleNamespace(background_tasks=self.tasks, sample_rate=RATE, **parts)
        plant = Plant(RATE, np.ones((1, 1)), SECONDARY[None, None])
        return make_timing_spec(built, controller, plant).model_copy(update={"stimulus": SHORT_STIMULUS})


@cache
def build_stub_image(board_name, stub=StubController()):
    """The image, and its spec."""
    built = stub.build(load_board(board_name))
    return built.image, stub.make_spec(built)


def resize_regions(board, **sizes):
    memory = tuple(r.model_copy(update={"size_bytes": sizes.get(r.name, r.size_bytes)}) for r in board.memory)
    return board.model_copy(update={"memory": memory})
