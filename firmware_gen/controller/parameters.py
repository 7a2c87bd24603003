"""Serialises the members of anc_parameters_t as the compiler lays them out."""

import re
import zlib
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from firmware_gen.controller.plugin import C_DIRECTORY
from firmware_gen.dsp.block import ParameterBlock
from firmware_gen.sources import read_sources

_WORD_BYTES = 4
_ELEMENT_TYPES = {
    "int8_t": "<i1",
    "uint8_t": "<u1",
    "int16_t": "<i2",
    "int32_t": "<i4",
    "uint32_t": "<u4",
    "anc_power_t": "<u2",
    "anc_bin_t": "<u4",
    "anc_choice_gains_t": "<u4",
}
_MEMBER = re.compile(r"^ {4}(?P<type>\w+_t) (?P<name>\w+)[^;(]*(?P<aligned>\(4\))?;", re.MULTILINE)


def pack_parameters(
    arrays: Mapping[str, NDArray[np.int64]], banks: Mapping[str, bytes], settings: Mapping[str, int]
) -> ParameterBlock:
    """Return the block with the integer members `arrays` and the serialised filter `banks`, each by its name.

    `settings` are the firmware's macros. The members' names and offsets are added to them.
    """
    body, offsets = b"", []
    for member in _MEMBER.finditer(read_sources(C_DIRECTORY, "anc_parameters.h")["anc_parameters.h"]):
        name = member["name"]
        if name in banks:
            content, alignment = banks[name], _WORD_BYTES
        elif name in arrays:
            values = arrays[name].astype(_ELEMENT_TYPES[member["type"]])
            content, alignment = values.tobytes(), _WORD_BYTES if member["aligned"] else values.itemsize
        else:
            continue
        body += bytes(-len(body) % alignment)
        offsets.append(f"{name} {len(body)}")
        body += content
    return ParameterBlock(body, {**settings, "MEMBERS": zlib.crc32(",".join(offsets).encode())})
