"""A request and reply session on a serial port, with retries."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import serial

from edge_anc.errors import InputError, check_range
from firmware_gen.link.frames import BAUD_RANGE, DELIMITER, Reply, Request, Result, decode_reply, remove_console_text

_MAX_TIMEOUTS = 3  # in a row
_MAX_CORRUPT_S = 15.0  # of repeating one request, beyond the time of those timeouts
_READ_TIMEOUT_S = 0.005
_QUIET_S = 0.02  # After a corrupt frame. A USB adapter can hold bytes for 16 ms.
_BUSY_POLL_S = 0.05
_LINE_BITS_IN_BYTE = 10 * 8 / 7
_FRAME_OVERHEAD_BYTES = 256
_MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES, _CHUNK_ALIGNMENT_BYTES = 24, 2048, 8
_CHUNK_GROWTH, _CHUNK_REDUCTION = 1.1, 0.7


class LinkError(InputError):
    """The board does not respond, or the port has failed."""


class Session:
    """Requests on the open serial port `line`. The board may reply up to `timeout_s` late.

    `remedy` ends the error message if it does not.
    """

    def __init__(self, line: serial.Serial, timeout_s: float, remedy: str) -> None:
        self._line, self._remedy = line, remedy
        self.port: str = line.port
        self.timeout_s = timeout_s
        self.retry_count = 0
        self._tag = random.randrange(255)  # So that a reply to an earlier session is unlikely to match.
        self._chunk_bytes = float(_MAX_CHUNK_BYTES)
        self._pending = b""

    def send_request(self, request: Request, *, busy_s: float = 0.0, blocking_s: float = 0.0) -> Reply:
        """Return the reply to `request`. It is repeated for up to `busy_s` while the result is BUSY.

        `blocking_s` is how long the board may take to run the command. Raises LinkError.
        """
        deadline = time.monotonic() + busy_s
        while (reply := self._exchange(lambda _: request, 0, blocking_s)).result is Result.BUSY:
            if time.monotonic() >= deadline:
                break
            time.sleep(_BUSY_POLL_S)
        return reply

    def transfer_chunk(self, make_request: Callable[[int], Request], max_bytes: int) -> Reply:
        """Return the reply to `make_request(size_bytes)`, which reads or writes that many bytes.

        `size_bytes` is `max_bytes`, or a smaller multiple of 8 if the line corrupts long frames.
        """
        return self._exchange(make_request, max_bytes, 0.0)

    def send_without_reply(self, request: Request) -> None:
        """Send `request` once, and ignore a failure of the port."""
        with suppress(serial.SerialException, OSError):
            self._line.write(request.encode(0))

    def exchange_unframed(self, request: bytes, reply_bytes: int) -> bytes:
        """Send `request` as it is, and return what arrives of `reply_bytes` in the timeout. Ignores a failed port."""
        received, deadline = b"", time.monotonic() + self.timeout_s
        with suppress(serial.SerialException, OSError):
            self._line.write(request)
            while len(received) < reply_bytes and time.monotonic() < deadline:
                received += self._line.read(reply_bytes - len(received))
        return received

    def _exchange(self, make_request: Callable[[int], Request], max_bytes: int, blocking_s: float) -> Reply:
        self._tag = self._tag % 255 + 1
        timeout_count, has_received = 0, False
        deadline = time.monotonic() + _MAX_TIMEOUTS * (self.timeout_s + blocking_s) + _MAX_CORRUPT_S
        while timeout_count < _MAX_TIMEOUTS and time.monotonic() < deadline:
            size_bytes = min(max_bytes, int(self._chunk_bytes) // _CHUNK_ALIGNMENT_BYTES * _CHUNK_ALIGNMENT_BYTES)
            request = make_request(size_bytes)
            transfer_s = (size_bytes + _FRAME_OVERHEAD_BYTES) * _LINE_BITS_IN_BYTE / self._line.baudrate
            try:
                self._line.write(request.encode(self._tag))
                reply, is_corrupt, is_silent = self._receive_reply(request, self.timeout_s + blocking_s + transfer_s)
            except (serial.SerialException, OSError) as error:
                raise LinkError(f"The serial port {self.port} failed: {error}. Check the cable.") from None
            if max_bytes:
                resized = self._chunk_bytes * _CHUNK_GROWTH if reply else size_bytes * _CHUNK_REDUCTION
                self._chunk_bytes = min(max(resized, _MIN_CHUNK_BYTES), _MAX_CHUNK_BYTES)
            if reply:
                return reply
            self.retry_count += 1
            has_received |= not is_silent
            timeout_count = 0 if is_corrupt else timeout_count + 1
        fault = "sends corrupt data" if has_received else f"does not respond within {self.timeout_s:g} s"
        raise LinkError(f"The board on {self.port} {fault}. {self._remedy}")

    def _receive_reply(self, request: Request, timeout_s: float) -> tuple[Reply | None, bool, bool]:
        """Return the reply or None, whether a frame was corrupt in either direction, and whether no byte came."""
        deadline, last_byte_time = time.monotonic() + timeout_s, time.monotonic()
        is_corrupt, is_silent = False, True
        while (now := time.monotonic()) < deadline:
            received = self._line.read(max(1, self._line.in_waiting))
            if not received:
                if is_corrupt and now - last_byte_time >= _QUIET_S:
                    break
                continue
            is_silent, last_byte_time = False, time.monotonic()
            *frames, self._pending = (self._pending + remove_console_text(received)).split(DELIMITER)
            for reply in map(decode_reply, filter(None, frames)):
                if reply is None or reply.result is Result.CORRUPT:
                    is_corrupt = True
                elif (reply.command, reply.tag) == (request.command, self._tag):
                    return reply, is_corrupt, False
        return None, is_corrupt, is_silent


@contextmanager
def open_session(port: str, baud: int, timeout_s: float, remedy: str) -> Iterator[Session]:
    """Yield a session on `port`, a device or a pyserial URL, at `baud`. The other parameters are those of Session."""
    check_range("--baud", baud, *BAUD_RANGE)
    check_range("--timeout-s", timeout_s, 0.01, 600)
    try:
        line = serial.serial_for_url(port, baud, timeout=_READ_TIMEOUT_S, write_timeout=timeout_s + 1, exclusive=True)
    except serial.SerialException as error:
        raise InputError(
            f"The serial port {port} cannot be used: {error}. Check the cable, and that no other program has it open. "
            "`python -m serial.tools.list_ports` lists the ports."
        ) from None
    except ValueError as error:  # pyserial raises this for an unknown URL, and if the driver rejects the baud rate.
        raise InputError(f"The serial port {port} cannot be set up: {error}. Check --port and --baud.") from None
    with line:
        yield Session(line, timeout_s, remedy)
