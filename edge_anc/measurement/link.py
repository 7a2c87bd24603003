"""The measuring firmware's commands."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from edge_anc.errors import InputError
from edge_anc.link.session import LinkError, Session, open_session
from edge_anc.measurement.captures import list_input_roles
from firmware_gen.link.frames import Reply, Request, Result
from firmware_gen.measuring.protocol import Command, Description, Status

_POLL_S = 0.02
# The describe request of release 0.1.0, whose reply repeats its first four bytes. It holds no key of a console.
_VERSION_1_DESCRIBE = bytes.fromhex("45414901000000000000000089f807b1")


class Link:
    """The measuring firmware at the other end of `session`."""

    def __init__(self, session: Session) -> None:
        self.session, self._job_tag = session, 0
        try:
            self.firmware = Description.model_validate_json(self._send_request(Request(Command.DESCRIBE)).payload)
        except LinkError:
            if session.exchange_unframed(_VERSION_1_DESCRIBE, 4) != _VERSION_1_DESCRIBE[:4]:
                raise
            raise InputError(
                f"The board on {session.port} runs the measuring firmware of edge-anc 0.1.0, whose protocol is "
                "older. Build it again with `edge-anc measure firmware`, and flash it."
            ) from None
        except ValidationError:
            raise InputError(
                f"The firmware on {session.port} is of another version. Build it with `edge-anc measure firmware`, "
                "and flash it."
            ) from None
        self._wait_until_idle(self._request_status(Command.STOP), self.firmware.fade_samples)

    def run_job(
        self,
        command: Command,
        sample_count: int,
        gain: int = 0,
        speaker: int = 0,
        inputs: range = range(0),
        period_count: int = 0,
    ) -> None:
        """Start `command`, which lasts about `sample_count` samples, and wait for its result.

        `gain` is the protocol's integer gain. `speaker` and `inputs` are 0-based, and `period_count` periods are
        summed.
        """
        late_sample_count = self._request_status(Command.STATUS).late_sample_count
        playback = bytes([speaker, inputs.start, len(inputs), period_count])
        started = self._send_request(Request(command, gain, data=playback))
        status = self._wait_until_idle(Status.parse(started.payload), sample_count)
        self._check_job_tag(status, started.tag)
        self._job_tag = started.tag
        if status.clipped_inputs:
            roles = list_input_roles(self.firmware.inputs)
            names = " and ".join(role for index, role in enumerate(roles) if status.clipped_inputs >> index & 1)
            raise InputError(
                f"The input {names} clips, so loudspeaker {speaker + 1} was stopped. Lower --level-dbfs or the "
                "microphone's gain, and check that the input is biased at half of its range."
            )
        if status.late_sample_count != late_sample_count:
            raise InputError(
                f"The board was late for {status.late_sample_count - late_sample_count:,} sample(s), "
                "so the delay is invalid. "
                "Detach any debugger, or lower the sample rate."
            )

    def read_memory(self, size_bytes: int) -> bytes:
        """Return the first `size_bytes` of the latest job's result."""
        content = bytearray()

        def make_request(chunk_bytes: int) -> Request:
            return Request(Command.READ, len(content), chunk_bytes)

        while len(content) < size_bytes:
            reply = self.session.transfer_chunk(make_request, size_bytes - len(content))
            content += self._check_result(reply).payload
        self._check_job_tag(self._request_status(Command.STATUS), self._job_tag)
        return bytes(content)

    def _check_job_tag(self, status: Status, expected_tag: int) -> None:
        if status.job_tag != expected_tag:
            raise InputError(
                f"The board on {self.session.port} was reset during the measurement. Check its power, and try again."
            )

    def _request_status(self, command: Command) -> Status:
        return Status.parse(self._send_request(Request(command)).payload)

    def _wait_until_idle(self, status: Status, sample_count: int) -> Status:
        deadline = time.monotonic() + 1.1 * sample_count / self.firmware.sample_rate + self.session.timeout_s
        while status.busy:
            if time.monotonic() > deadline:
                raise InputError(f"The board on {self.session.port} responds, but is not sampling. Reset it.")
            time.sleep(_POLL_S)
            status = self._request_status(Command.STATUS)
        return status

    def _send_request(self, request: Request) -> Reply:
        return self._check_result(self.session.send_request(request))

    def _check_result(self, reply: Reply) -> Reply:
        if reply.result is Result.UNSUPPORTED:
            raise InputError(
                f"The board on {self.session.port} runs a controller, not the firmware of `edge-anc measure firmware`. "
                "Flash that, or save the controller's plant estimate with `edge-anc monitor --save-project`."
            )
        if reply.result is not Result.OK:
            raise InputError(
                f"The board on {self.session.port} refused the command {chr(reply.command)!r} as {reply.result.name}. "
                "Reset it, and try again."
            )
        return reply


@contextmanager
def connect(port: str, baud: int, timeout_s: float) -> Iterator[Link]:
    """Yield a link on `port` at `baud`, with a reply timeout of `timeout_s`. Send STOP on any exit."""
    remedy = (
        "Check the cable, that it runs the firmware of this version's `edge-anc measure firmware`, "
        f"and that this was built for --baud {baud}."
    )
    with open_session(port, baud, timeout_s, remedy) as session:
        link = Link(session)
        try:
            yield link
        finally:
            session.send_without_reply(Request(Command.STOP))
