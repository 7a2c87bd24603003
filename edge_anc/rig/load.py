"""Load a project: read or simulate its paths, and add its board's latency."""

import hashlib
import math
import os
from collections.abc import Iterable
from pathlib import Path

import boards
from edge_anc.acoustics.plant import Electronics, Plant
from edge_anc.errors import InputError
from edge_anc.files.recordings import find_recordings, read_duration_s
from edge_anc.files.responses import resolve_path
from edge_anc.project import Project, load_project
from edge_anc.rig.classifier import load_classifier
from edge_anc.rig.model import Rig
from edge_anc.rig.paths import PathSet, read_paths, simulate_paths
from edge_anc.rig.user_bank import read_user_bank


def load_rig(project_file: Path, board: str | None = None) -> Rig:
    """Load `project_file` and every file that it names. `board`, a name or a path, overrides the project's board."""
    project, directory = load_project(project_file), project_file.parent
    project_board = boards.load_board(project.board, directory)
    if project.room is not None:
        measurements = [simulate_paths(project.room, project.sample_rate)]
    else:
        measurements = [read_paths(paths, directory, project.sample_rate) for paths in project.paths]
    recordings = find_recordings(resolve_path(name, directory) for name in project.noise.recordings)
    for file in recordings:  # Fail before training starts.
        if read_duration_s(file) == 0:
            raise InputError(f"{file} is empty. Remove it, or record it again.")
    files = [project_file, *(file for measured in measurements for file in measured.files), *recordings]
    plants = tuple(make_plant(project, project_board, measured) for measured in measurements)
    user_bank = classifier = None
    if project.bank:
        user_bank, bank_files = read_user_bank(project, directory, plants[0].speaker_count)
        files += bank_files
    if project.selector:
        classifier, model_files = load_classifier(project, directory, recordings)
        files += model_files
    if project.board not in boards.list_board_names():
        files.append(directory / project.board)
    rig = Rig(
        project,
        project_board,
        plants,
        tuple(reading for measured in measurements for reading in measured.readings),
        min(measured.valid_below_hz for measured in measurements),
        recordings,
        hash_files(files, project_file),
        user_bank=user_bank,
        classifier=classifier,
    )
    return rig if board is None else rig.with_board(boards.load_board(board))


def make_plant(project: Project, board: boards.Board, paths: PathSet) -> Plant:
    """Return the plant for `paths`, with the latency of `board` and the electronics and loudspeaker of `project`."""
    latency_samples = project.timing.extra_delay_us * project.sample_rate / 1e6
    if not paths.includes_board:
        latency_samples += boards.compute_latency(board, project.sample_rate).total_samples
    settings = project.electronics
    return Plant(
        project.sample_rate,
        paths.primary,
        paths.secondary,
        paths.feedback,
        round(latency_samples, 9),
        project.loudspeaker.eta2 or math.inf,
        Electronics(settings.loop_gain_db or 0.0, settings.highpass_hz, settings.lowpass_hz),
    )


def hash_files(files: Iterable[Path], project_file: Path) -> dict[str, str]:
    """Return the SHA-256 of each of `files`, keyed by its path relative to the directory of `project_file`.

    A file outside that directory is keyed by its base name, so that keys do not depend on the project's location.
    """
    hashes: dict[str, str] = {}
    for file in dict.fromkeys(files):
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        path, directory = Path(os.path.abspath(file)), Path(os.path.abspath(project_file.parent))  # noqa: PTH100
        name = path.relative_to(directory).as_posix() if path.is_relative_to(directory) else path.name
        hashes[name if hashes.get(name, digest) == digest else f"{name} ({digest[:8]})"] = digest
    return hashes
