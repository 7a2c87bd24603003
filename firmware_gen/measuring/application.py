"""The measuring library, which plays and captures, and its image on the same port as the controller's."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boards import Board
from firmware_gen.errors import GenerateError
from firmware_gen.image import Image, choose_port, link_image
from firmware_gen.image.application import read_line_adapter
from firmware_gen.link import read_transport_sources
from firmware_gen.link.frames import BAUD_RANGE
from firmware_gen.measuring.protocol import MAX_GAIN, Description
from firmware_gen.sources import Sources, check_name, read_sources, rename_prefix, render_template

DEFAULT_BAUD = 460_800
_C_DIRECTORY = Path(__file__).with_name("c")
_FADE_S = 0.25
_OTHER_RAM_BYTES = 8192
_MAX_WORDS = 1 << 16


@dataclass(frozen=True)
class MeasuringFirmware:
    """The measuring library's sources, the description that it reports, and its image."""

    library: Sources
    description: Description
    image: Image


def build_measuring_firmware(
    period: NDArray[np.float64],
    board: Board,
    sample_rate: int,
    speaker_count: int,
    error_mic_count: int,
    baud: int = DEFAULT_BAUD,
    cc: str | None = None,
    name: str = "anc",
) -> MeasuringFirmware:
    """Return the measuring firmware for `board` at `sample_rate` Hz.

    `period` is one period of the excitation, [sample], at any scale. `baud` is the serial rate, and `cc` names a GCC
    cross compiler. `name` prefixes the library's C identifiers.
    """
    check_name(name)
    if not BAUD_RANGE[0] <= baud <= BAUD_RANGE[1]:
        raise GenerateError(f"The baud rate is {baud:,}; expected {BAUD_RANGE[0]:,} to {BAUD_RANGE[1]:,}.")
    ram_bytes = max(region.size_bytes for region in board.get_role_regions("state"))
    word_count = min(_MAX_WORDS, (ram_bytes - _OTHER_RAM_BYTES) // 4)
    if len(period) > word_count:
        raise GenerateError(
            f"A period of {len(period):,} samples does not fit {board.name}, whose capacity is {max(0, word_count):,}. "
            "Shorten the period."
        )
    port = choose_port(board, sample_rate, 1 + error_mic_count, speaker_count)
    if port.why_not_flashable:  # The library then shares the RAM with an SDK and the user's program.
        word_count = min(word_count, max(len(period), ram_bytes // 8))
    period = period / np.abs(period).max()
    description = Description(
        board=board.name,
        sample_rate=sample_rate,
        speakers=speaker_count,
        inputs=1 + error_mic_count,
        period_samples=len(period),
        fade_samples=1 << math.ceil(math.log2(_FADE_S * sample_rate)),
        memory_words=word_count,
        excitation_rms=round(float(period.std()), 4),
    )
    values = {
        "description": description,
        "text": list(description.model_dump_json().encode()),
        "period": np.round(32767 * period).astype(int),
        "dac_step": 1 << max(0, 16 - board.dac.bits),
        "max_gain": MAX_GAIN,
    }
    generated = {template.stem: render_template(template, **values) for template in sorted(_C_DIRECTORY.glob("*.j2"))}
    sources = read_sources(_C_DIRECTORY) | generated | read_transport_sources()
    application = rename_prefix({"main.c": sources.pop("main.c")} | read_line_adapter(), "anc", name)
    library = rename_prefix(sources, "anc", name)
    return MeasuringFirmware(library, description, link_image(application, port, board, sample_rate, library, cc, baud))
