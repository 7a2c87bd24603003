"""A running controller's telemetry, plant estimate and parameters, over a session."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_anc.arrays import Complexes, Floats
from edge_anc.errors import InputError
from edge_anc.link.session import LinkError, Session, open_session
from edge_anc.progress import SILENT, Progress
from firmware_gen.link.commands import (
    BlockHeader,
    Command,
    Feature,
    FirmwareDescription,
    Quantity,
    Telemetry,
    unpack_bins,
    unpack_powers,
)
from firmware_gen.link.frames import MAX_DATA_BYTES, Reply, Request, Result

_WORD_BYTES = 4
_WRITE_ALIGNMENT_BYTES = 8
# Longer than an identification of the plant, and than the self-test's probe of every path.
_MAX_BUSY_S = 30.0
_MAX_ERASE_S = 8.0  # three sectors of an STM32F407, at 2 s each
_MAX_HOLD_COUNT = 4


@dataclass(frozen=True, eq=False)
class PlantEstimate:
    """The firmware's estimate on the bins of its frames. Paths are in the order of anc_model.h, primary paths first."""

    responses: Complexes
    """[path][bin]"""
    primary_model: Complexes
    """[error microphone][bin]: the parametric model's primary paths."""
    primary_variance: Floats
    """[error microphone][bin]"""
    feedback_model: Complexes
    """[loudspeaker][bin]: the parametric model's feedback paths. It has no rows if the firmware has none."""
    dc_block_pole: float
    is_probing: bool


class _HoldEndedError(Exception):
    """The estimate changed during its read-out."""


class RemoteController:
    """The controller at the other end of `session`."""

    def __init__(self, session: Session) -> None:
        self.session = session
        reply = session.send_request(Request(Command.DESCRIBE))
        if reply.result is not Result.OK:
            raise InputError(
                f"The board on {session.port} runs the measuring firmware, not a controller. "
                "Flash a package of `edge-anc build`."
            )
        firmware = FirmwareDescription.parse(reply.payload)
        if firmware is None:
            raise InputError(f"The firmware on {session.port} is of a later version. Upgrade edge-anc.")
        self.firmware = firmware

    def read_telemetry(self) -> Telemetry | None:
        """Return the latest telemetry, or None while the controller is not running."""
        reply = self.session.send_request(Request(Command.TELEMETRY))
        if reply.result is Result.STOPPED:
            return None
        return Telemetry.parse(self._check_result(reply).payload, self.firmware)

    def check_has_estimate(self) -> None:
        """Raise InputError unless the firmware estimates its plant."""
        if not self.firmware.bin_count:
            raise InputError(
                f"The firmware on {self.session.port} does not adapt, so it has no plant estimate to save. "
                "Build it with adapt = true, or use `edge-anc measure`."
            )

    def read_estimate(self, progress: Progress = SILENT) -> PlantEstimate:
        """Return the plant estimate as of one instant. Tracking pauses during the transfer."""
        self.check_has_estimate()
        for _ in range(_MAX_HOLD_COUNT):
            reply = self.session.send_request(Request(Command.HOLD), busy_s=_MAX_BUSY_S)
            if reply.result is Result.BUSY:
                raise InputError(
                    f"The board on {self.session.port} had no settled plant estimate for {_MAX_BUSY_S:g} s. "
                    "It needs the noise on, an error microphone, and the status running."
                )
            try:
                return self._read_held_estimate(self._check_result(reply).payload, progress)
            except _HoldEndedError:
                continue
            finally:
                self.session.send_without_reply(Request(Command.RELEASE))
        raise InputError(
            f"The plant estimate on {self.session.port} changed during each of {_MAX_HOLD_COUNT} transfers. "
            "Try again when the rig and its temperature are steady."
        )

    def _read_held_estimate(self, hold: bytes, progress: Progress) -> PlantEstimate:
        firmware, (time_scale, dc_block_step, is_probing) = self.firmware, struct.unpack("<4s2i", hold)
        mic_count = firmware.error_mic_count
        has_feedback = firmware.has_feature(Feature.CANCELS_FEEDBACK)
        path_count = mic_count + firmware.speaker_count * (mic_count + has_feedback)
        feedback_paths = range(2 * mic_count, path_count, mic_count + 1) if has_feedback else ()
        rows = [(path, Quantity.RESPONSE) for path in range(path_count)]
        rows += [(path, quantity) for quantity in (Quantity.MODEL, Quantity.VARIANCE) for path in range(mic_count)]
        rows += [(path, Quantity.MODEL) for path in feedback_paths]
        tracked = progress.track(rows, "Reading the plant estimate", len(rows))
        words = np.array([self._read_row(path, quantity, time_scale) for path, quantity in tracked])
        responses, model, variance, feedback_model = np.split(words, path_count + mic_count * np.arange(3))
        return PlantEstimate(
            unpack_bins(responses),
            unpack_bins(model),
            unpack_powers(variance),
            unpack_bins(feedback_model),
            1 - dc_block_step / 2**32,
            bool(is_probing),
        )

    def _read_row(self, path: int, quantity: Quantity, time_scale: bytes) -> NDArray[np.uint32]:
        content, size_bytes = bytearray(), _WORD_BYTES * self.firmware.bin_count

        def make_request(chunk_bytes: int) -> Request:
            position = len(content) // _WORD_BYTES | path << 16 | quantity << 24
            return Request(Command.ESTIMATE, position, chunk_bytes // _WORD_BYTES, time_scale)

        while len(content) < size_bytes:
            reply = self.session.transfer_chunk(make_request, min(MAX_DATA_BYTES, size_bytes - len(content)))
            if reply.result is Result.EXPIRED:
                raise _HoldEndedError
            content += self._check_result(reply).payload
        return np.frombuffer(content, "<u4")

    def send_parameters(self, block: bytes, prefix: bytes = b"", progress: Progress = SILENT) -> None:
        """Store `prefix` and the parameter `block` in the board's spare slot, without using them yet."""
        progress.update("Erasing")
        request = Request(Command.BEGIN, data=block[: BlockHeader.FORMAT.size])
        self._check_result(self.session.send_request(request, busy_s=_MAX_BUSY_S, blocking_s=_MAX_ERASE_S))
        content, offset = prefix + block + b"\xff" * (-len(block) % _WRITE_ALIGNMENT_BYTES), 0

        def make_request(chunk_bytes: int) -> Request:
            return Request(Command.WRITE, offset, data=content[offset : offset + chunk_bytes])

        while offset < len(content):
            progress.update("Sending the parameters", offset, len(content))
            reply = self.session.transfer_chunk(make_request, min(MAX_DATA_BYTES, len(content) - offset))
            offset = int.from_bytes(self._check_result(reply).payload, "little")

    def activate_parameters(self) -> bool:
        """Have the board verify and use the block of `send_parameters`. Return False if it could not record that."""
        reply = self.session.send_request(Request(Command.ACTIVATE), busy_s=_MAX_BUSY_S)
        if reply.result is Result.EXPIRED:  # The reset may have come before or after a first, lost reply.
            raise LinkError(f"The board on {self.session.port} was reset during the switch.")
        return reply.result is not Result.STORE_FAILED and self._check_result(reply).result is Result.OK

    def _check_result(self, reply: Reply) -> Reply:
        if reply.result is Result.OK:
            return reply
        causes = {
            Result.INVALID: "rejected the data as corrupt, or as for another layout",
            Result.BUSY: "is busy. Try again",
            Result.STOPPED: "is not running its controller. Press r on its console",
            Result.EXPIRED: "was reset during the transfer. Check its power, and try again",
            Result.STORE_FAILED: "could not erase or program its flash. Check its supply and its option bytes",
        }
        cause = causes.get(reply.result, f"does not support the command {chr(reply.command)!r}")
        raise RefusedError(f"The board on {self.session.port} {cause}.")


class RefusedError(InputError):
    """The board answered a request with a failure."""


@contextmanager
def connect_controller(port: str, baud: int, timeout_s: float) -> Iterator[RemoteController]:
    """Yield the controller on the serial `port` at `baud`. It may reply up to `timeout_s` late."""
    remedy = (
        f"Check the cable and --baud {baud}, and that the firmware is of this version and calls anc_remote_poll, "
        "as whole images and SDK examples do."
    )
    with open_session(port, baud, timeout_s, remedy) as session:
        yield RemoteController(session)
