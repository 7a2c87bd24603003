"""A measurement's output directory: one WAV file per path, a project file and measurement.json."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

import boards
from edge_anc import __version__
from edge_anc.errors import InputError
from edge_anc.files.writing import write_new_files
from edge_anc.measurement.diagnostics import Diagnostics, serialize_diagnostics
from edge_anc.measurement.limits import check_not_exists
from edge_anc.measurement.tagged import encode_wav
from edge_anc.rig import Rig, load_rig

FORMAT = 1
PROJECT_FILE, DIAGNOSTICS_FILE = "anc.toml", "measurement.json"
_HEADING = (
    f"# Written by `edge-anc measure paths`. {DIAGNOSTICS_FILE} has the quality metrics.\n"
    "# docs/reference/project-file.md lists the other keys.\n"
)


def check_output_directory(out: Path) -> None:
    """Raise InputError if `out` is a file, or already holds a project or a measurement."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a directory.")
    for name in (PROJECT_FILE, DIAGNOSTICS_FILE):
        check_not_exists(out / name)


def write_output_directory(diagnostics: Diagnostics, board: str, out: Path) -> dict[str, Any]:
    """Write the paths in `diagnostics` and a project for `board` to `out`; return measurement.json's content.

    The project is first loaded from a temporary directory, so an invalid one leaves no files.
    """
    files = {f"{name}.wav": encode_wav(path.taps, path.sample_rate) for name, path in diagnostics.paths.items()}
    result = {"format": FORMAT, "tool_version": __version__, **serialize_diagnostics(diagnostics)}

    def format_project_for(directory: Path) -> bytes:
        shipped = board in boards.list_board_names()
        return _format_project(
            diagnostics, board if shipped else Path(os.path.relpath(Path(board).resolve(), directory)).as_posix()
        )

    def complete_files(rig: Rig) -> dict[str, bytes]:
        result["causality_margin_us"] = rig.arrivals.margin_us
        return {DIAGNOSTICS_FILE: (json.dumps(result, indent=2, allow_nan=False) + "\n").encode()}

    write_checked_project(out, files, format_project_for, complete_files)
    return result


def write_checked_project(
    out: Path,
    files: Mapping[str, bytes],
    format_project: Callable[[Path], bytes],
    complete_files: Callable[[Rig], Mapping[str, bytes]],
) -> None:
    """Write `files` and the project file to `out`, once they have loaded as a rig from a temporary directory.

    `format_project` returns the project file for a directory. `complete_files` returns further files for that rig.
    """
    for name in files:
        check_not_exists(out / name)
    target = out.resolve()
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".measure-", dir=target) as scratch:
        for name, content in {**files, PROJECT_FILE: format_project(Path(scratch))}.items():
            Path(scratch, name).write_bytes(content)
        rig = load_rig(Path(scratch, PROJECT_FILE))
    write_new_files(out, {**files, **complete_files(rig), PROJECT_FILE: format_project(target)})


def format_paths_table(
    primary: list[str], secondary: list[list[str]], feedback: list[str], *, includes_board: bool
) -> dict[str, Any]:
    """Return the project's [paths] for these file names. `secondary` is [loudspeaker][error microphone]."""
    paths: dict[str, Any] = {"primary": primary, "secondary": secondary, "feedback": feedback or ["none"]}
    paths = {key: np.ravel(value).item() if np.size(value) == 1 else value for key, value in paths.items()}
    return paths | {"includes_board": includes_board}


def clip_level_dbfs(level_dbfs: float) -> float:
    """Return `level_dbfs` rounded, and within the range of noise.level_dbfs."""
    return round(float(np.clip(level_dbfs, -80, -3)), 1)


def _format_project(diagnostics: Diagnostics, board: str) -> bytes:
    names = {id(path): f"{name}.wav" for name, path in diagnostics.paths.items()}
    paths = format_paths_table(
        [names[id(primary.path)] for primary in diagnostics.primaries],
        [[names[id(path)] for path in row] for row in diagnostics.secondary],
        [names[id(path)] for path in diagnostics.feedback],
        includes_board=diagnostics.includes_board,
    )
    project: dict[str, Any] = {
        "board": board,
        "sample_rate": diagnostics.sample_rate,
        "paths": paths,
        "noise": {"coherence": diagnostics.coherence},
    }
    if diagnostics.noise_dbfs is not None:
        project["noise"]["level_dbfs"] = clip_level_dbfs(diagnostics.noise_dbfs)
    if diagnostics.eta2 is not None:
        project["loudspeaker"] = {"eta2": diagnostics.eta2}
    return (_HEADING + tomli_w.dumps(project)).encode()
