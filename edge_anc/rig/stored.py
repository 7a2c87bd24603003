"""Serialization of a rig in a package, so that later commands need neither the project nor its files."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import PureWindowsPath

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

import boards
from edge_anc.acoustics.plant import Electronics, Plant
from edge_anc.errors import InputError
from edge_anc.project import Project
from edge_anc.rig.model import PathReading, Rig, Sizing
from edge_anc.rig.user_bank import UserBank

FORMAT = 1
_SETTINGS, _PATHS = "state/rig.json", "state/paths.safetensors"
_USER_BANK = "user_bank"


def store_rig(rig: Rig) -> dict[str, bytes]:
    """Return the package files, by name, for the settings and the impulse responses of `rig`."""
    settings = {
        "format": FORMAT,
        "project": _strip_directories(rig.project.model_dump(mode="json", exclude_none=True)),
        "board": rig.board.model_dump(mode="json"),
        "plants": [{"latency_samples": p.latency_samples, "electronics": asdict(p.electronics)} for p in rig.plants],
        "readings": [asdict(reading) for reading in rig.readings],
        "valid_below_hz": rig.valid_below_hz if math.isfinite(rig.valid_below_hz) else None,
        "input_hashes": rig.input_hashes,
        "sizing": asdict(rig.sizing) if rig.sizing else None,
    }
    paths = {
        f"{index}.{name}": np.ascontiguousarray(path)
        for index, plant in enumerate(rig.plants)
        for name in ("primary", "secondary", "feedback")
        if (path := getattr(plant, name)) is not None
    }
    if rig.user_bank:
        settings["user_bank_warnings"] = rig.user_bank.warnings
        paths[_USER_BANK] = np.ascontiguousarray(rig.user_bank.taps)
    return {_SETTINGS: json.dumps(settings, indent=1).encode(), _PATHS: safetensors.numpy.save(paths)}


def restore_rig(files: Mapping[str, bytes]) -> Rig:
    """Return the rig stored in a package's `files`. It has no recordings, and no classifier."""
    settings = json.loads(files[_SETTINGS])
    if settings["format"] != FORMAT:
        raise InputError(f"{_SETTINGS} has format {settings['format']}; this version reads {FORMAT}. Upgrade edge-anc.")
    project, paths = Project.model_validate(settings["project"]), safetensors.numpy.load(files[_PATHS])
    plants = tuple(
        Plant(
            project.sample_rate,
            paths[f"{index}.primary"],
            paths[f"{index}.secondary"],
            paths.get(f"{index}.feedback"),
            plant["latency_samples"],
            project.loudspeaker.eta2 or math.inf,
            TypeAdapter(Electronics).validate_python(plant["electronics"]),
        )
        for index, plant in enumerate(settings["plants"])
    )
    return Rig(
        project,
        boards.Board.model_validate(settings["board"]),
        plants,
        tuple(PathReading(**reading) for reading in settings["readings"]),
        settings["valid_below_hz"] or math.inf,
        input_hashes=settings["input_hashes"],
        sizing=TypeAdapter(Sizing | None).validate_python(settings.get("sizing")),  # absent in release 0.1.0
        user_bank=UserBank(paths[_USER_BANK], tuple(settings["user_bank_warnings"])) if project.bank else None,
    )


def _strip_directories(value: object) -> object:
    if isinstance(value, dict):
        return {key: _strip_directories(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strip_directories(item) for item in value]
    return PureWindowsPath(value).name if isinstance(value, str) else value
