"""Find generated controllers in an ELF, by the records of firmware_gen/controller/c/anc_descriptor.h.j2."""

import base64
import binascii
import re
import zlib
from collections import defaultdict
from dataclasses import dataclass

from hw_sim.elf import Program
from hw_sim.errors import SimulationError
from hw_sim.spec import MAX_SPEC_BYTES, TimingSpec, translate_validation_errors

# A linker may reorder the records, or place them in any section, so each is found in the file's bytes on its own.
_RECORD = re.compile(rb"edge-anc:1 (\w+)_process ([\w.]+) #?(\d+)(?: ([\w+/=]+))?\0")
# Some of these survive any optimization, in every release. A compiler may add a suffix after a dot.
_LIBRARY_SYMBOL = re.compile(r"([a-z]\w*?)_(?:fir_(?:bank|jobs|twiddles|compute_head|switch)|ceiling_decide)(?:\..*)?")
_CONTROLLER_SYMBOL = r"_(?:background|parameters|quarter_sine|secondary|monitor_\w+|logmel_\w+|corrector_\w+)(?:\..*)?"


@dataclass(frozen=True)
class Descriptor:
    """A generated controller in an ELF."""

    name: str  # the prefix of its C identifiers
    layout: dict[str, int]  # state_bytes, the size of its state, and mailbox.TASK, an offset in that for each task
    spec: TimingSpec | None  # of its package; None if the library was not generated with one


def read_descriptors(elf: bytes) -> list[Descriptor]:
    """Return the descriptor of each controller in `elf`, sorted by name."""
    layouts: defaultdict[str, dict[str, int]] = defaultdict(dict)
    chunks: defaultdict[str, dict[int, bytes]] = defaultdict(dict)
    for name, key, number, chunk in _RECORD.findall(elf):
        if key == b"timing":
            chunks[name.decode()][int(number)] = chunk
        else:
            layouts[name.decode()][key.decode()] = int(number)
    return [Descriptor(name, layouts[name], _decode_spec(name, chunks[name])) for name in sorted(layouts)]


def find_library_names(program: Program) -> list[str]:
    """Return the prefixes of the generated libraries in `program`, by their symbols, whether or not described."""
    return sorted({match[1] for symbol in program.symbols if (match := _LIBRARY_SYMBOL.fullmatch(symbol.name))})


def is_controller(program: Program, name: str) -> bool:
    """Return whether the library `name` in `program` is a controller, and not an exported filter."""
    return any(re.fullmatch(name + _CONTROLLER_SYMBOL, symbol.name) for symbol in program.symbols)


def _decode_spec(name: str, chunks: dict[int, bytes]) -> TimingSpec | None:
    if not chunks:
        return None
    encoded, decompressor = b"".join(chunks[index] for index in sorted(chunks)), zlib.decompressobj()
    try:
        text = decompressor.decompress(base64.b64decode(encoded), MAX_SPEC_BYTES)
    except binascii.Error, zlib.error:
        text = b""
    if not decompressor.eof:
        raise SimulationError(f"The descriptor of {name} in the ELF is corrupt. Copy {name}_descriptor.h again.")
    with translate_validation_errors(f"The descriptor of {name}"):
        return TimingSpec.model_validate_json(text)
