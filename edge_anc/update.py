"""Replace the parameters of a running board with those of a package."""

import time
import zlib
from dataclasses import dataclass
from pathlib import Path

from edge_anc.errors import InputError
from edge_anc.link.controller import RefusedError, RemoteController, connect_controller
from edge_anc.link.session import LinkError
from edge_anc.package.storage import PARAMETERS, Package, read_package
from edge_anc.progress import SILENT, Progress
from firmware_gen.image.application import read_probe_plan
from firmware_gen.image.port import CONSOLE_BAUD
from firmware_gen.link.commands import MAX_NAME_BYTES, BlockHeader, Feature

_IMAGE = "firmware.elf"
_POLL_S = 0.1
_MAX_SWITCH_S = 5.0
_UNCHANGED = "The board keeps its previous parameters."


@dataclass(frozen=True)
class UpdateResult:
    """The result of `update`. `updated` is true only if the board verified the whole block and has selected it."""

    updated: bool
    parameters_crc: int
    size_bytes: int
    reason: str | None = None
    is_running: bool = False
    """Whether the board's telemetry then showed the block in use."""
    repeated_requests: int = 0
    notes: tuple[str, ...] = ()


def update(
    directory: Path, port: str, *, baud: int = CONSOLE_BAUD, timeout_s: float = 2.0, progress: Progress = SILENT
) -> UpdateResult:
    """Send parameters.bin of the package in `directory` to the board on the serial `port`, at `baud`.

    The board may reply up to `timeout_s` late. Raises InputError, with nothing changed, if the package does not suit
    the board. A package whose verdict is fail is not sent. That, and a transfer that fails, give `updated=False`.
    """
    package = read_package(directory)
    block, header = _read_block(package, directory)
    timing = package.manifest.get("timing", {})
    if timing.get("verdict") == "fail":
        reason = " ".join(["Its verdict is fail.", *timing.get("reasons", ())])
        return UpdateResult(False, header.crc, len(block), reason)
    with connect_controller(port, baud, timeout_s) as controller:
        _check_compatibility(controller, package, header, directory)
        prefix = _get_prefix(controller, package, directory)

        def make_result(reason: str | None, is_running: bool = False, notes: tuple[str, ...] = ()) -> UpdateResult:
            retry_count = controller.session.retry_count
            return UpdateResult(reason is None, header.crc, len(block), reason, is_running, retry_count, notes)

        try:
            controller.send_parameters(block, prefix, progress)
        except (LinkError, RefusedError) as error:
            return make_result(f"{error} {_UNCHANGED}")
        progress.update("Switching")
        try:
            is_recorded = controller.activate_parameters()
        except RefusedError as error:
            return make_result(f"{error} {_UNCHANGED}")
        except LinkError as error:
            return make_result(f"{error} It runs the previous or the new parameters; `edge-anc monitor` shows which.")
        notes = [] if is_recorded else ["The board could not mark the new slot, so a reset may restore the old one."]
        problem = _wait_for_switch(controller, header.crc)
        return make_result(None, problem is None, (*notes, *filter(None, [problem])))


def _read_block(package: Package, directory: Path) -> tuple[bytes, BlockHeader]:
    block = package.files.get(PARAMETERS)
    if block is None:
        raise InputError(f"{directory} has no {PARAMETERS}. Give a package that this version's `edge-anc build` wrote.")
    header = BlockHeader(*BlockHeader.FORMAT.unpack_from(block.ljust(BlockHeader.FORMAT.size)))
    if header.size_bytes != len(block) or header.crc != zlib.crc32(block[4:]):
        raise InputError(f"{directory / PARAMETERS} is corrupt or cut short. Build the package again.")
    return block, header


def _check_compatibility(controller: RemoteController, package: Package, header: BlockHeader, directory: Path) -> None:
    firmware, port = controller.firmware, controller.session.port
    remedy = f"Build with --compatible-with the package that was flashed, or run `edge-anc flash {directory}`."
    if (header.version, header.layout, header.size_bytes) != (firmware.version, firmware.layout, firmware.size_bytes):
        raise InputError(
            f"{directory / PARAMETERS} has version {header.version} and layout {header.layout:#010x}; the firmware on "
            f"{port} expects version {firmware.version} and layout {firmware.layout:#010x}. {remedy}"
        )
    board = str(package.manifest.get("board"))
    if firmware.board not in ("", board.encode()[:MAX_NAME_BYTES].decode(errors="replace")):
        raise InputError(
            f"{directory} is designed for the latency of {board}, and the board on {port} is {firmware.board}. {remedy}"
        )
    if not firmware.has_feature(Feature.ACCEPTS_UPDATES):
        raise InputError(
            f"The firmware on {port} has no memory for a second block of {header.size_bytes:,} bytes. A whole image "
            "needs flash for two, and other firmware sets anc_remote_t.store. Flash the package instead."
        )


def _get_prefix(controller: RemoteController, package: Package, directory: Path) -> bytes:
    """Return the self-test's description of the new plant if the firmware stores one, as whole images do."""
    prefix_bytes = controller.firmware.prefix_bytes
    plan = read_probe_plan(package.files[_IMAGE]) if prefix_bytes and _IMAGE in package.files else b""
    if plan is None or len(plan) != prefix_bytes:
        raise InputError(
            f"The image in {directory} has {len(plan or b''):,} bytes of self-test data, and the firmware on "
            f"{controller.session.port} expects {prefix_bytes:,}. Run `edge-anc flash {directory}` instead."
        )
    return plan


def _wait_for_switch(controller: RemoteController, crc: int) -> str | None:
    """Return None once the telemetry has `crc`, or else a note on why it does not."""
    deadline = time.monotonic() + _MAX_SWITCH_S + controller.session.timeout_s
    try:
        while (telemetry := controller.read_telemetry()) is not None:
            if telemetry.parameters_crc == crc:
                return None
            if time.monotonic() > deadline:
                return "The telemetry does not show the new parameters yet. Check it with `edge-anc monitor`."
            time.sleep(_POLL_S)
    except LinkError as error:
        return f"The switch was not confirmed. {error}"
    return "The controller is not running. Press r on the console, or reset the board, to test the rig and start it."
