"""A project for the paths that a running firmware has estimated."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

import boards
from edge_anc.acoustics.plant import Plant
from edge_anc.errors import InputError
from edge_anc.measurement.output import clip_level_dbfs, format_paths_table, write_checked_project
from edge_anc.measurement.tagged import encode_wav
from edge_anc.rig import Rig
from firmware_gen.link.commands import Feature, FirmwareDescription

_BOARD_FILE = "board.toml"
_HEADING = (
    "# Written by `edge-anc monitor`. The paths are the firmware's estimate of its plant.\n"
    "# In bands that neither the noise nor the probe reached, they are the design's, fitted to the other bands.\n"
    "# docs/reference/project-file.md lists the other keys.\n"
)
# The estimate includes what these describe.
_REPLACED_KEYS = ("board", "sample_rate", "paths", "room", "electronics")
# These name files, of which a package stores neither the content nor the directory.
_TABLES_WITH_FILES = ("bank", "selector")


@dataclass(frozen=True)
class ProjectTemplate:
    """The part of a saved project that the plant estimate does not determine."""

    board: boards.Board
    tables: Mapping[str, Mapping[str, Any]]
    notes: tuple[str, ...]


def make_template(firmware: FirmwareDescription, rig: Rig | None, board: boards.Board | None) -> ProjectTemplate:
    """Return the settings of `rig`, from the package that `firmware` runs, or else those that `firmware` reports.

    `board` replaces the board of either.
    """
    if rig is not None:
        return _copy_settings(rig, firmware, board or rig.board)
    if firmware.has_feature(Feature.SATURATES):
        raise InputError("The firmware inverts a loudspeaker's saturation, whose eta2 only its package has. Give that.")
    if board is None and firmware.board not in boards.list_board_names():
        raise InputError(
            f"The firmware's board, {firmware.board or 'unnamed'}, is not one of edge-anc's. "
            "Give its package, or --board, to save a project."
        )
    kinds = {"arn": Feature.CORRECTS, "sfanc": Feature.SELECTS}
    controller = {
        "kind": next((kind for kind, feature in kinds.items() if firmware.has_feature(feature)), "fixed"),
        "taps": firmware.tap_count,
        "adapt": True,
        "probe": firmware.has_feature(Feature.PROBES),
    }
    note = "Without the package, the project has the default gain limit, temperature range and noise."
    return ProjectTemplate(board or boards.load_board(firmware.board), {"controller": controller}, (note,))


def _copy_settings(rig: Rig, firmware: FirmwareDescription, board: boards.Board) -> ProjectTemplate:
    settings = rig.project.model_dump(mode="json", exclude_defaults=True, exclude=set(_REPLACED_KEYS))
    settings["controller"] = settings.get("controller", {}) | {"taps": firmware.tap_count}
    settings.get("timing", {}).pop("extra_delay_us", None)
    omitted = [f"[{name}]" for name in _TABLES_WITH_FILES if settings.pop(name, None)]
    omitted += ["noise.recordings"] if settings.get("noise", {}).pop("recordings", None) else []
    if omitted:
        settings["controller"].pop("filters", None)  # Only recordings or a bank allow another count.
    notes = [f"Copy {' and '.join(omitted)} from the original project: a package lacks their files."] if omitted else []
    return ProjectTemplate(board, {name: table for name, table in settings.items() if table}, tuple(notes))


def write_estimate_project(plant: Plant, template: ProjectTemplate, level_dbfs: float | None, out: Path) -> list[str]:
    """Write the paths of `plant` and a project to the directory `out`, and return notes about it.

    `level_dbfs` is the noise's level at the reference microphone, unless `template` has one.
    """
    speakers, mics = range(1, plant.speaker_count + 1), range(1, plant.error_mic_count + 1)
    primary = [f"primary_{mic}.wav" for mic in mics]
    secondary = [[f"secondary_{speaker}_{mic}.wav" for mic in mics] for speaker in speakers]
    feedback = [] if plant.feedback is None else [f"feedback_{speaker}.wav" for speaker in speakers]
    names = [*primary, *(name for row in secondary for name in row), *feedback]
    paths = [*plant.primary, *np.concatenate(plant.secondary), *(() if plant.feedback is None else plant.feedback)]
    files = {name: encode_wav(path, plant.sample_rate) for name, path in zip(names, paths, strict=True)}

    board = template.board
    is_shipped = board.name in boards.list_board_names() and board == boards.load_board(board.name)
    if not is_shipped:
        files[_BOARD_FILE] = tomli_w.dumps(board.model_dump(mode="json", exclude_none=True)).encode()
    project: dict[str, Any] = {
        "board": board.name if is_shipped else _BOARD_FILE,
        "sample_rate": plant.sample_rate,
        "paths": format_paths_table(primary, secondary, feedback, includes_board=True),
        **template.tables,
    }
    if level_dbfs is not None:
        project["noise"] = {"level_dbfs": clip_level_dbfs(level_dbfs), **project.get("noise", {})}

    def format_project(_directory: Path) -> bytes:
        return (_HEADING + tomli_w.dumps(project)).encode()

    notes = list(template.notes)

    def complete_files(rig: Rig) -> dict[str, bytes]:
        if rig.arrivals.margin_us < 0 and not rig.project.timing.allow_prediction:
            project["timing"] = {**project.get("timing", {}), "allow_prediction": True}
            notes.append(f"The causality margin is {rig.arrivals.margin_us:.0f} us, so allow_prediction is set.")
        return {}

    write_checked_project(out, files, format_project, complete_files)
    return notes
