"""The commands and replies that c/anc_remote.c specifies."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from pydantic import Field

from boards.schema import Table
from firmware_gen.controller.spec import MAX_CHANNELS

MAX_GAIN = 16_384
"""In Q15: the drive never peaks above half of full scale."""
MAX_PERIODS = 255


class Command(IntEnum):
    """The command byte of a request."""

    DESCRIBE = ord("I")
    PLAY = ord("P")
    RECORD = ord("L")
    DRIVE = ord("D")
    STATUS = ord("S")
    STOP = ord("X")
    READ = ord("R")


class Description(Table):
    """The firmware's parameters, which it reports as JSON."""

    protocol: Literal[1] = 1
    board: str
    sample_rate: int = Field(gt=0)
    speakers: int = Field(ge=1, le=MAX_CHANNELS)
    inputs: int = Field(ge=2, le=1 + MAX_CHANNELS)
    """The reference microphone, then the error microphones."""
    period_samples: int = Field(gt=0, multiple_of=2)
    fade_samples: int = Field(gt=0)
    memory_words: int = Field(gt=0)
    excitation_rms: float = Field(gt=0)
    """Relative to its peak."""


@dataclass(frozen=True)
class Status:
    """The reply to every command but DESCRIBE and READ."""

    busy: int
    job_tag: int
    """The tag of the request that started the latest job; 0 after a reset."""
    clipped_inputs: int
    """A bit mask of the inputs."""
    late_sample_count: int

    @staticmethod
    def parse(payload: bytes) -> Status:
        """Decode `payload`, four little-endian uint32 values."""
        return Status(*struct.unpack("<4I", payload))
