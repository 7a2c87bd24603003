"""Parameter blocks: the content of parameters.bin, with the header of anc_block.h."""

import json
import re
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from firmware_gen.dsp.headers import C_DIRECTORY
from firmware_gen.sources import Sources, read_sources, render_template

BLOCK_VERSION = 1
_CRC, _DESCRIPTION = struct.Struct("<I"), struct.Struct("<3I")
_HEADER_BYTES = _CRC.size + _DESCRIPTION.size


@dataclass(frozen=True)
class ParameterBlock:
    """The bytes after the header, and the compiled-in settings of any firmware that can load them."""

    body: bytes
    settings: Mapping[str, int]

    @property
    def layout(self) -> int:
        """A hash of `settings`."""
        return zlib.crc32(json.dumps(self.settings, sort_keys=True).encode())

    @property
    def size_bytes(self) -> int:
        """The size of the whole block."""
        return _HEADER_BYTES + len(self.body)

    @property
    def crc(self) -> int:
        """The CRC-32 of every byte after the CRC."""
        return zlib.crc32(self._pack_checked_bytes())

    def to_bytes(self) -> bytes:
        """Return the content of parameters.bin."""
        return _CRC.pack(self.crc) + self._pack_checked_bytes()

    def to_manifest(self) -> dict[str, object]:
        """Return the header's fields and the settings."""
        header = {"version": BLOCK_VERSION, "layout": self.layout, "size_bytes": self.size_bytes, "crc": self.crc}
        return header | {"settings": dict(self.settings)}

    def generate_sources(self) -> Sources:
        """Return anc_block.h, which accepts blocks of this layout, and the headers that it includes."""
        layout = render_template(C_DIRECTORY / "anc_layout.h.j2", block=self, version=BLOCK_VERSION)
        return read_sources(C_DIRECTORY, "anc_block.h", "anc_crc.h") | {"anc_layout.h": layout}

    def _pack_checked_bytes(self) -> bytes:
        return _DESCRIPTION.pack(BLOCK_VERSION, self.layout, self.size_bytes) + self.body


def read_settings(sources: Sources) -> dict[str, int]:
    """Return the integer macros in the *_config.h files of `sources`, without their prefix ANC_."""
    text = "".join(text for name, text in sorted(sources.items()) if name.endswith("_config.h"))
    return {name: int(value) for name, value in re.findall(r"^#define ANC_(\w+) +\(?(-?\d+)u?\b", text, re.MULTILINE)}
