"""The host's side of the framing that c/anc_link.h specifies."""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

BAUD_RANGE = (9_600, 1_000_000)
DELIMITER = b"\0"
MAX_DATA_BYTES = 192
_FRAME_BIT = 0x80
_CRC_BYTES = 4
_REPLY_HEADER_BYTES = 3


class Result(IntEnum):
    """anc_link_result_t."""

    OK = 0
    CORRUPT = 1
    UNSUPPORTED = 2
    INVALID = 3
    BUSY = 4
    STOPPED = 5
    EXPIRED = 6
    STORE_FAILED = 7


@dataclass(frozen=True)
class Request:
    """A command byte and its arguments: `value` is a uint32, `count` a uint16, and `data` at most MAX_DATA_BYTES."""

    command: int
    value: int = 0
    count: int = 0
    data: bytes = b""

    def encode(self, tag: int) -> bytes:
        """Return the bytes to send. The reply echoes `tag`, from 0 to 255."""
        content = struct.pack("<BBHI", self.command, tag, self.count, self.value) + self.data
        bits = np.unpackbits(np.frombuffer(content + _compute_crc(content), np.uint8), bitorder="little")
        septets = np.packbits(np.pad(bits, (0, -len(bits) % 7)).reshape(-1, 7), axis=1, bitorder="little")
        return DELIMITER + (septets | _FRAME_BIT).tobytes() + 2 * DELIMITER


@dataclass(frozen=True)
class Reply:
    """A valid reply to the request with this `command` and `tag`."""

    command: int
    tag: int
    result: Result
    payload: bytes


def remove_console_text(received: bytes) -> bytes:
    """Return the bytes of `received` that belong to frames, with the delimiters."""
    return received.translate(None, bytes(range(1, _FRAME_BIT)))


def decode_reply(frame: bytes) -> Reply | None:
    """Return the reply in `frame`, the bytes between two delimiters without console text, or None if it is corrupt."""
    bits = np.unpackbits(np.frombuffer(frame, np.uint8)[:, None], axis=1, count=7, bitorder="little").ravel()
    decoded = np.packbits(bits[: len(bits) // 8 * 8], bitorder="little").tobytes()
    content, crc = decoded[:-_CRC_BYTES], decoded[-_CRC_BYTES:]
    if len(content) < _REPLY_HEADER_BYTES or crc != _compute_crc(content):
        return None
    command, tag, result = content[:_REPLY_HEADER_BYTES]
    if command < _FRAME_BIT or result not in Result:  # An echo of the request, or another protocol.
        return None
    return Reply(command - _FRAME_BIT, tag, Result(result), content[_REPLY_HEADER_BYTES:])


def _compute_crc(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CRC_BYTES, "little")
