"""Programming a board with a package's image, through pyOCD."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_anc.errors import InputError
from edge_anc.package.storage import Package, read_package
from edge_anc.progress import SILENT, Progress
from firmware_gen.errors import ToolMissingError
from hw_sim.elf import Section, read_elf

_IMAGE = "firmware.elf"
_DEVICE_ID_ADDRESS, _DEVICE_ID_MASK = 0xE004_2000, 0xFFF  # DBGMCU_IDCODE and its field DEV_ID
_PARTIAL_IMAGE_WARNING = "The board may hold part of an image: keep its amplifier off, and flash it again."


@dataclass(frozen=True)
class _Chip:
    target: str  # pyOCD's name for the part on ST's board
    device_id: int


_CHIPS = {"stm32f407": _Chip("stm32f407vgtx", 0x413), "stm32g474": _Chip("stm32g474retx", 0x469)}


@dataclass(frozen=True)
class FlashResult:
    """The result of `flash`. `flashed` is true only if every byte was verified and the board was started."""

    flashed: bool
    board: str
    reason: str | None = None
    target: str | None = None
    probe: str | None = None
    verified_bytes: int = 0


class FlashInterrupted(KeyboardInterrupt):
    """A keyboard interrupt after writing began, so the flash may hold a partial image."""


def flash(
    folder: Path, *, probe: str | None = None, target: str | None = None, progress: Progress = SILENT
) -> FlashResult:
    """Program, verify and start the image of the package in `folder`. Only the verdict "pass" is written.

    `probe` is all or part of a debug probe's ID. `target` is pyOCD's name for the chip; the default is the part on ST's
    board.
    """
    package = read_package(folder)
    board = _get_board_name(package, folder)
    verdict = package.manifest.get("timing", {})
    if package.manifest.get("kind") != "measuring" and (outcome := verdict.get("verdict", "missing")) != "pass":
        return FlashResult(False, board, " ".join([f"Its verdict is {outcome}.", *verdict.get("reasons", ())]))
    chip = _get_chip(package, folder)
    target = target or chip.target
    sections = [section for section in read_elf(package.files[_IMAGE]).sections if section.stored]

    from pyocd.core import exceptions

    progress.update("Connecting")
    debug_probe = _choose_probe(probe)
    try:
        with _create_session(debug_probe, target) as session:
            _check_chip(session.target, chip, sections, board)
            reason = _write_and_start(session, sections, progress)
    except exceptions.Error as error:
        reason = f"pyOCD failed: {error}. Check the board's power and cable, and that no debugger holds the probe."
    verified_bytes = 0 if reason else sum(section.size_bytes for section in sections)
    return FlashResult(reason is None, board, reason, target, debug_probe.unique_id, verified_bytes)


def _get_board_name(package: Package, directory: Path) -> str:
    if _IMAGE not in package.files and (reason := package.manifest.get("why_not_flashable")):
        raise InputError(f"{directory} has no {_IMAGE}, since {reason}.")
    if _IMAGE not in package.files or "board" not in package.manifest:
        raise InputError(f"{directory} is an export: it has no image. Add its src/ to your own firmware.")
    return str(package.manifest["board"])


def _get_chip(package: Package, directory: Path) -> _Chip:
    manifest = package.manifest
    if manifest.get("flashable") is not True:
        reason = manifest.get("why_not_flashable") or "it has no drivers for the board"
        raise InputError(f"The image in {directory} is for timing only, since {reason}.")
    port = manifest.get("port")
    if port not in _CHIPS:
        raise InputError(f"{directory} does not say which of {', '.join(_CHIPS)} it is for. Build the package again.")
    return _CHIPS[port]


def _choose_probe(requested_id: str | None) -> Any:
    from pyocd.core.helpers import ConnectHelper

    probes = ConnectHelper.get_all_connected_probes(blocking=False)
    if not probes:
        raise ToolMissingError(
            "No debug probe was found. Connect the board's ST-LINK port. If it is connected, pyOCD needs libusb and, "
            "on Linux, its udev rules: `pyocd list` shows what it can see."
        )
    exact = [probe for probe in probes if probe.unique_id == requested_id]
    matches = exact or [probe for probe in probes if (requested_id or "").lower() in probe.unique_id.lower()]
    if len(matches) != 1:
        problem = f"{len(matches)} probes " + (f"match {requested_id!r}" if requested_id else "are connected")
        choices = "".join(f"\n  {probe.unique_id}  {probe.description}" for probe in matches or probes)
        raise InputError(f"{problem}. Give --probe one of these IDs, or a part of it:{choices}")
    return matches[0]


def _create_session(probe: Any, target: str) -> Any:
    from pyocd.core.exceptions import TargetSupportError
    from pyocd.core.session import Session

    try:
        # Unlocking a protected chip erases all of it, so it is left to the user.
        return Session(probe, options={"target_override": target, "auto_unlock": False})
    except TargetSupportError:
        raise ToolMissingError(f"pyOCD does not know the target {target}. Run: pyocd pack install {target}") from None


def _check_chip(device: Any, chip: _Chip, sections: Sequence[Section], board: str) -> None:
    actual = device.read32(_DEVICE_ID_ADDRESS) & _DEVICE_ID_MASK
    if actual != chip.device_id:
        raise InputError(
            f"The connected chip has the device ID {actual:#05x}, and the image is for {board}, whose chip has "
            f"{chip.device_id:#05x}. Nothing was written. Connect that board, or build with --board."
        )
    for section in sections:
        for address in (section.load_address, section.load_address + section.size_bytes - 1):
            region = device.memory_map.get_region_for_address(address)
            if region is None or not region.is_flash:
                raise InputError(
                    f"The image reaches {address:#010x}, where this target has no flash. Nothing was written. "
                    "Check --target, and the size of the flash in the board file."
                )


def _write_and_start(session: Any, sections: Sequence[Section], progress: Progress) -> str | None:
    """Return the failure reason, or None on success. The core stays halted until the whole image is verified."""
    from pyocd.core import exceptions
    from pyocd.flash.loader import MemoryLoader

    device = session.target
    # To resume on disconnection, pyOCD also clears DEMCR, which stops the cycle counter that the self-test reads.
    session.options["resume_on_disconnect"] = False
    try:
        device.reset_and_halt()
        loader = MemoryLoader(session, lambda done: progress.update("Writing", round(100 * done), 100), "sector")
        for section in sections:
            loader.add_data(section.load_address, section.data)
        loader.commit()
        device.reset_and_halt()  # so that nothing comes from the flash's caches
        for section in progress.track(sections, "Reading back", len(sections)):
            actual = bytes(device.read_memory_block8(section.load_address, section.size_bytes))
            if actual != section.data:
                offset = next(i for i, byte in enumerate(section.data) if actual[i : i + 1] != bytes([byte]))
                address = section.load_address + offset
                return f"The flash differs from the image at {address:#010x}. {_PARTIAL_IMAGE_WARNING}"
        device.reset()
        device.resume()  # It does nothing unless the reset left the core halted.
    except exceptions.Error as error:
        return f"pyOCD failed: {error}. {_PARTIAL_IMAGE_WARNING}"
    except KeyboardInterrupt:
        raise FlashInterrupted(f"Interrupted. {_PARTIAL_IMAGE_WARNING}") from None
    return None
