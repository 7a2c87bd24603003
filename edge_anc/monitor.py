"""Read a running board's telemetry, and save its plant estimate as a project."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count as count_from
from pathlib import Path

import boards
from edge_anc.errors import InputError, check_range
from edge_anc.link.controller import RemoteController, connect_controller
from edge_anc.link.readings import Expectation, Reading, check_log_file, open_log
from edge_anc.measurement.estimate import convert_estimate
from edge_anc.measurement.estimate_project import ProjectTemplate, make_template, write_estimate_project
from edge_anc.measurement.output import PROJECT_FILE, check_output_directory
from edge_anc.package.storage import Package, read_package
from edge_anc.progress import SILENT, Progress
from edge_anc.rig.stored import restore_rig
from firmware_gen.image.port import CONSOLE_BAUD

_MAX_DURATION_S = 365 * 86_400


@dataclass(frozen=True)
class MonitorResult:
    """The result of `monitor`."""

    reading_count: int
    last_reading: Reading | None
    project: Path | None
    """The project file that was saved."""
    repeated_requests: int
    notes: tuple[str, ...]


def monitor(
    port: str,
    package: Path | None = None,
    *,
    log: Path | None = None,
    seconds: float | None = None,
    count: int | None = None,
    interval_s: float = 1.0,
    save_project: Path | None = None,
    board: str | None = None,
    baud: int = CONSOLE_BAUD,
    timeout_s: float = 2.0,
    report_reading: Callable[[Reading], object] = lambda _: None,
    report_note: Callable[[str], object] = lambda _: None,
    progress: Progress = SILENT,
) -> MonitorResult:
    """Read the telemetry of the board on the serial `port` every `interval_s`, with the prediction of `package`.

    It stops after `seconds` or `count` readings, whichever is first, or on a keyboard interrupt. Each reading goes to
    `report_reading` and to the new .csv or .jsonl file `log`; each note goes to `report_note` as it arises.

    It then saves the plant estimate in the directory `save_project`; without `seconds` and `count`, after one reading.
    `board` is that project's board, if neither the package nor the firmware names it.
    """
    check_range("--interval-s", interval_s, 0.01, 86_400)
    if seconds is not None:
        check_range("--seconds", seconds, 0, _MAX_DURATION_S)
    if count is not None:
        check_range("--count", count, 1, math.inf)
    if log is not None:
        check_log_file(log)
    if save_project is not None:
        check_output_directory(save_project)
        count = 1 if seconds is None and count is None else count
    built = None if package is None else _read_built_package(package)
    notes: list[str] = []

    def add_note(note: str) -> None:
        if note not in notes:
            notes.append(note)
            report_note(note)

    with connect_controller(port, baud, timeout_s) as controller:
        expectation = None if built is None else _make_expectation(built, package, controller)
        template = None if save_project is None else _make_template(controller, built, board)
        reading, reading_count, start = None, 0, time.monotonic()
        with open_log(log) as write_row, suppress(KeyboardInterrupt):
            for _ in range(count) if count else count_from():
                # After a late reply, the readings that were missed are not made up for.
                due_s = math.ceil((time.monotonic() - start) / interval_s) * interval_s if reading else 0
                if seconds is not None and due_s > seconds + interval_s * 1e-6:
                    break
                time.sleep(max(0, start + due_s - time.monotonic()))
                reading = _take_reading(controller, expectation, start)
                if expectation and not reading.expectation and reading.telemetry and reading.telemetry.update_count:
                    add_note(f"The board runs other parameters than those of {package}, so no prediction is shown.")
                write_row(reading.to_row())
                reading_count += 1
                report_reading(reading)
        if save_project is not None and template is not None:
            for note in _save_project(controller, template, save_project, progress):
                add_note(note)
        project = None if save_project is None else save_project / PROJECT_FILE
        return MonitorResult(reading_count, reading, project, controller.session.retry_count, tuple(notes))


def _read_built_package(directory: Path) -> Package:
    package = read_package(directory)
    if not {"parameters", "prediction"} <= package.manifest.keys():
        raise InputError(
            f"{directory} has no prediction for a parameter block. Give a package that this version's "
            "`edge-anc build` wrote, or none."
        )
    return package


def _make_expectation(package: Package, directory: Path | None, controller: RemoteController) -> Expectation:
    manifest, firmware = package.manifest, controller.firmware
    if manifest["parameters"]["layout"] != firmware.layout:
        raise InputError(
            f"{directory} has the layout {manifest['parameters']['layout']:#010x}, and the firmware on "
            f"{controller.session.port} has {firmware.layout:#010x}. Give the package that the board runs, or none."
        )
    octaves = {octave["centre_hz"]: octave["nmse_db"] for octave in manifest["prediction"]["octaves"]}
    return Expectation(
        manifest["parameters"]["crc"],
        round(manifest["predicted_nmse_db"], 2),
        {centre_hz: round(nmse_db, 2) for centre_hz, nmse_db in octaves.items() if nmse_db is not None},
    )


def _make_template(controller: RemoteController, package: Package | None, board: str | None) -> ProjectTemplate:
    controller.check_has_estimate()
    rig = None if package is None else restore_rig(package.files)
    return make_template(controller.firmware, rig, None if board is None else boards.load_board(board))


def _take_reading(controller: RemoteController, expectation: Expectation | None, start: float) -> Reading:
    telemetry = controller.read_telemetry()
    if not (expectation and telemetry and telemetry.parameters_crc == expectation.parameters_crc):
        expectation = None
    return Reading(datetime.now(UTC), time.monotonic() - start, controller.firmware, telemetry, expectation)


def _save_project(controller: RemoteController, template: ProjectTemplate, out: Path, progress: Progress) -> list[str]:
    """Write the project to `out`, and return notes about it."""
    estimate = controller.read_estimate(progress)
    telemetry = controller.read_telemetry()
    level_dbfs = telemetry.reference_dbfs[0] if telemetry and telemetry.reference_dbfs else None
    notes = write_estimate_project(convert_estimate(estimate, controller.firmware), template, level_dbfs, out)
    if estimate.is_probing:
        notes.append("The probe was still refining the loudspeakers' paths. Save again in 15 s for better ones.")
    return notes
