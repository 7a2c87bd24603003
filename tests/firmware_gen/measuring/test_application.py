from functools import cache

import numpy as np
import pytest

from boards import load_board
from firmware_gen.measuring import build_measuring_firmware
from firmware_gen.toolchain import WARNINGS, compile_objects
from tests.edge_anc.measurement.simulated_board import BOARD, SimulatedBoard
from tests.firmware_gen.link.wire import decode_frames, encode_request
from tests.tools import require_program

SQUARE = np.tile([1.0, -1.0], 32)


@cache
def build_test_firmware():
    return build_measuring_firmware(SQUARE, BOARD, 4000, 1, 1)


def encode_frame(command, value=0, speaker=0, first=0, inputs=2, periods=3):
    return encode_request(command, value, data=bytes([speaker, first, inputs, periods]))


@pytest.fixture
def board():
    return SimulatedBoard(build_test_firmware().image.elf, [[np.zeros(1), np.full(1, 0.5)]])


def test_it_is_silent_until_requested_then_fades_in_and_out_by_itself(board):
    board.run_samples(10)
    board.exchange_bytes(encode_frame(b"P", 16384))
    board.run_samples(2400)
    level = np.abs(board.drive_history).ravel()
    expected = np.interp(np.arange(2410), [10, 1034, 1034 + 4 * 64, 2058 + 4 * 64], [0, 0.5, 0.5, 0])
    assert np.abs(level - expected).max() < 1.1 / 2048
    assert not level[:11].any()
    assert not level[2320:].any()

    (reply,) = decode_frames(board.exchange_bytes(encode_request(b"R", count=512)))
    assert reply[:3] == bytes([0x80 + ord("R"), 7, 0])
    sums = np.frombuffer(reply[3:], "<i4").reshape(64, 2) / 3 / 32768
    assert sums[:, 1] - sums[:, 0] == pytest.approx(-0.25 * SQUARE, abs=1e-3)


@pytest.mark.parametrize(
    "received",
    [
        encode_frame(b"P", 16385),
        encode_frame(b"P", 1000, speaker=1),
        encode_frame(b"P", 1000, first=1),
        encode_frame(b"P", 1000)[:-4] + b"\0",
        encode_frame(b"?", 1000),
    ],
    ids=["too loud", "no such loudspeaker", "no such input", "damaged", "unknown"],
)
def test_a_bad_request_outputs_nothing_and_the_next_is_found(board, received):
    board.exchange_bytes(received)
    board.run_samples(100)
    assert not np.any(board.drive_history)
    board.exchange_bytes(b"\xd0\x81\x82" + encode_frame(b"P", 16384))
    board.run_samples(100)
    assert np.any(board.drive_history)


def test_reading_stops_at_the_end_of_the_memory(board):
    end = 131_072 - 8192
    requests = [encode_request(b"R", start, count=6) for start in (end - 6, end - 5, 2**32 - 1)]
    replies = [decode_frames(board.exchange_bytes(request))[0] for request in requests]
    assert [(reply[2], len(reply) - 3) for reply in replies] == [(0, 6), (3, 0), (3, 0)]


@pytest.mark.parametrize("cc", [None, "arm-none-eabi-gcc"])
def test_it_compiles_without_warnings(cc):
    sources = build_test_firmware().library | build_test_firmware().image.port_files
    assert "anc_remote.o" in compile_objects(sources, "cortex-m4", cc and require_program(cc), WARNINGS)


@pytest.mark.parametrize(("name", "flashable"), [("nucleo-g474re", True), ("pico2", False)])
def test_other_boards(name, flashable):
    assert build_measuring_firmware(np.tile(SQUARE, 256), load_board(name), 16000, 1, 1).image.flashable == flashable
