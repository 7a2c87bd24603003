"""The C side of the protocol, against frames that tests.firmware_gen.link.wire makes."""

import struct
import zlib

import numpy as np
import pytest

from firmware_gen.controller import generate_parameters
from firmware_gen.controller.estimation.frames import pack_bins, pack_powers
from firmware_gen.link.commands import unpack_bins, unpack_powers
from firmware_gen.link.frames import Reply, Request, Result, decode_reply, remove_console_text
from tests.firmware_gen.link.host_board import HostBoard, design_controller, get_crc
from tests.firmware_gen.link.wire import TAG, decode_frames, encode_frame, encode_request

CORRUPT_REPLY = bytes([0x80, 0, Result.CORRUPT])


@pytest.fixture
def board():
    return HostBoard(design_controller(), step_s=0)


def send_request(board, *arguments, **options):
    (reply,) = decode_frames(board.exchange_bytes(encode_request(*arguments, **options)))
    return Result(reply[2]), reply[3:]


def send_block(board, block, stop=None):
    assert send_request(board, b"B", data=block[:16])[0] is Result.OK
    block += bytes(-len(block) % 8)
    for offset in range(0, len(block[:stop]), 192):
        assert send_request(board, b"W", offset, data=block[offset : offset + 192])[0] is Result.OK


def read_running_crc(board):
    board.advance(0.6)
    return int.from_bytes(send_request(board, b"T")[1][-8:-4], "little")


@pytest.mark.parametrize("size", range(9))
def test_the_hosts_framing_equals_the_specification(size):
    data = bytes(range(250, 256))[:size].ljust(size, b"\0")
    assert Request(ord("W"), 0x01020304, 0x0506, data).encode(TAG) == encode_request(
        b"W", 0x01020304, 0x0506, data=data
    )
    frame = encode_frame(bytes([0x80 + ord("T"), TAG, 0]) + data)
    received = remove_console_text(frame[:4] + b"muted\r\n" + frame[4:])
    assert decode_reply(received.strip(b"\0")) == Reply(ord("T"), TAG, Result.OK, data)


def test_the_host_ignores_an_echo_of_its_request():
    assert decode_reply(encode_request(b"T").strip(b"\0")) is None


def test_the_packed_formats_decode_to_their_precision():
    values = np.random.default_rng(0).normal(size=(2, 200)) * np.logspace(-9, 4, 200)
    bins = values[0] + 1j * values[1]
    assert unpack_bins(pack_bins(bins).astype(np.uint32)) == pytest.approx(bins, rel=5e-4, abs=0)
    assert unpack_powers(pack_powers(abs(values)).astype(np.uint32)) == pytest.approx(abs(values), rel=1e-3, abs=0)


def test_no_single_fault_in_a_request_is_accepted_or_taken_as_a_key_and_the_next_request_is_found(board):
    request, time_ms = encode_request(b"C"), 0
    expected = decode_frames(board.exchange_bytes(request))
    for index in range(len(request)):
        for replacement in (b"", b"m", b"\0", bytes([request[index] ^ 1]), bytes([request[index] ^ 0x80])):
            replies, keys = [], set()
            for byte in request[:index] + replacement + request[index + 1 :]:
                replies += decode_frames(board.exchange_bytes(bytes([byte])))
                keys.add(board.library.harness_take_key(time_ms))
            for time_ms in range(time_ms, time_ms + 1000, 100):  # noqa: B020
                keys.add(board.library.harness_take_key(time_ms))
            assert keys == {-1}
            if 0 < index < len(request) - 3:
                assert set(replies) == {CORRUPT_REPLY}
            assert decode_frames(board.exchange_bytes(request))[-1:] == expected
            for time_ms in (time_ms, time_ms + 1000):  # noqa: B020
                board.library.harness_take_key(time_ms)


def test_keys_count_between_frames_in_their_order(board):
    def press_keys(keys, time_ms):
        board.exchange_bytes(keys)
        return [board.library.harness_take_key(time_ms + delay) for delay in (0, 4, 5, 5, 5)]

    assert press_keys(b"ms\r\n", 0) == [-1, -1, ord("m"), ord("s"), -1]
    assert press_keys(encode_request(b"C")[:5], 100) == [-1] * 5  # The host stops in a frame.
    assert press_keys(b"m", 200) == [-1] * 5
    board.library.harness_take_key(300)  # A key that was dropped does not extend the wait.
    assert press_keys(b"m", 400) == [-1, -1, ord("m"), -1, -1]


@pytest.mark.parametrize("text", [b"cancelling: filter 0\r\n", b"replay: ok\r\n", b"muted; r tests the rig\r\n"])
def test_an_echo_of_the_console_is_no_key_and_a_held_key_counts_once(board, text):
    def take_keys(time_ms):
        return [key for delay in range(0, 400, 10) if (key := board.library.harness_take_key(time_ms + delay)) >= 0]

    board.exchange_bytes(text)
    assert take_keys(0) == []
    board.exchange_bytes(b"m" * 8)
    assert take_keys(400) == [ord("m")]


def test_long_frames_unknown_commands_and_ranges_are_refused(board):
    assert decode_frames(board.exchange_bytes(encode_request(b"W", data=bytes(193)))) == [CORRUPT_REPLY]
    assert send_request(board, b"?")[0] is Result.UNSUPPORTED
    for position, count in [(0, 49), (0xFFFF, 1), (3 << 16, 1), (3 << 24, 1)]:
        assert send_request(board, b"E", position, count, data=bytes(4)) == (Result.INVALID, b"")
    assert [send_request(board, command)[0] for command in (b"W", b"A")] == [Result.EXPIRED] * 2


@pytest.mark.parametrize("fault", ["flipped bit", "cut short", "another layout"])
def test_a_bad_block_changes_nothing(board, fault):
    block = bytearray(generate_parameters(design_controller(50).controller).to_bytes())
    header = bytes(block[:16])
    if fault == "flipped bit":
        block[-1] ^= 1
    if fault == "another layout":
        block[8] ^= 1
        block[:4] = struct.pack("<I", zlib.crc32(block[4:]))
        assert send_request(board, b"B", data=bytes(block[:16]))[0] is Result.INVALID
        assert send_request(board, b"B", data=header)[0] is Result.OK
        for offset in range(0, len(block), 8):
            send_request(board, b"W", offset, data=bytes(block[offset : offset + 8]).ljust(8))
    else:
        send_block(board, bytes(block), -200 if fault == "cut short" else None)
    assert send_request(board, b"A")[0] is Result.INVALID
    assert read_running_crc(board) == get_crc(design_controller())


def test_a_slot_is_not_reopened_until_its_block_has_faded_out(board):
    first, second = (generate_parameters(design_controller(delay).controller).to_bytes() for delay in (50, 40))
    for block in (first, second):
        board.advance(1)
        send_block(board, block)
        assert [send_request(board, b"A")[0] for _ in range(2)] == [Result.OK] * 2
    board.advance(0.003)
    assert send_request(board, b"B", data=first[:16])[0] is Result.BUSY
    assert send_request(board, b"W", data=bytes(8))[0] is Result.EXPIRED
    assert read_running_crc(board) == get_crc(design_controller())
    assert send_request(board, b"B", data=first[:16])[0] is Result.OK


def test_a_held_estimate_is_constant_until_the_hold_expires(board):
    def read_bins(hold):
        return send_request(board, b"E", 8, 48, data=hold[:4])

    assert send_request(board, b"H")[0] is Result.BUSY
    board.advance(2)
    hold = send_request(board, b"H")[1]
    before = read_bins(hold)
    board.change_plant(primary=0.95 * board.plant.primary)
    board.advance(3)
    assert (before[0], read_bins(hold)) == (Result.OK, before)
    board.advance(7)
    assert read_bins(hold)[0] is Result.EXPIRED
    assert read_bins(send_request(board, b"H")[1])[1] not in (before[1], b"")


def test_the_guard_still_mutes_during_a_hold_and_ends_it(board):
    board.advance(2)
    hold = send_request(board, b"H")[1]
    board.change_plant(secondary=-board.plant.secondary)
    assert board.advance(2).muted_s > 0.5
    assert send_request(board, b"E", 0, 1, data=hold[:4])[0] is Result.EXPIRED
