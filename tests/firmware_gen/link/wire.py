"""The framing of anc_link.h, written from its comment with Python's integers, as an oracle for both ends."""

import binascii
import struct

TAG = 7


def encode_frame(content):
    content += struct.pack("<I", binascii.crc32(content))
    number = int.from_bytes(content, "little")
    return b"\0" + bytes(0x80 | number >> shift & 0x7F for shift in range(0, 8 * len(content), 7)) + b"\0\0"


def encode_request(command, value=0, count=0, data=b""):
    return encode_frame(command + struct.pack("<BHI", TAG, count, value) + data)


def decode_frames(received):
    """Return the content of each frame in `received`, whose CRC must be right. Console text is skipped."""
    contents = []
    for frame in filter(None, bytes(byte for byte in received if byte == 0 or byte >= 0x80).split(b"\0")):
        number = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(frame))
        content = number.to_bytes(7 * len(frame) // 8, "little")
        assert binascii.crc32(content[:-4]) == int.from_bytes(content[-4:], "little")
        contents.append(content[:-4])
    return contents
