"""Atomic writing and verified reading of packages."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from edge_anc import __version__
from edge_anc.errors import InputError
from firmware_gen.sources import Sources

FORMAT = 1
MANIFEST = "manifest.json"
PARAMETERS = "parameters.bin"


@dataclass(frozen=True)
class Package:
    """A package in memory: its parsed manifest.json and its files."""

    manifest: dict[str, Any]
    files: Mapping[str, bytes]
    """By their relative paths, such as "src/anc.h". The manifest is not among them."""

    @property
    def sources(self) -> Sources:
        """The text of each file in src/, by its name there."""
        return {
            name.removeprefix("src/"): text.decode() for name, text in self.files.items() if name.startswith("src/")
        }


def prefix_directory(directory: str, sources: Mapping[str, str]) -> dict[str, bytes]:
    """Return `sources` encoded as UTF-8, with each name prefixed by `directory`."""
    return {f"{directory}/{name}": text.encode() for name, text in sources.items()}


def make_package(manifest_fields: Mapping[str, Any], files: Mapping[str, bytes]) -> Package:
    """Return a package of `files`. Its manifest has `manifest_fields`, the format and each file's SHA-256."""
    hashes = {name: hashlib.sha256(files[name]).hexdigest() for name in sorted(files)}
    return Package(
        {"format": FORMAT, "tool": "edge-anc", "tool_version": __version__, **manifest_fields, "files": hashes}, files
    )


def read_manifest(directory: Path) -> dict[str, Any]:
    """Return the manifest of the package in `directory`. Raises InputError if it is missing or invalid."""
    try:
        manifest = json.loads((directory / MANIFEST).read_bytes())
    except OSError, ValueError:
        manifest = None
    if not isinstance(manifest, dict) or manifest.get("tool") != "edge-anc":
        raise InputError(f"{directory} is not a package: it has no {MANIFEST} that edge-anc wrote.")
    if manifest.get("format") != FORMAT:
        raise InputError(
            f"{directory} has format {manifest.get('format')}; this version reads {FORMAT}. Upgrade edge-anc."
        )
    names = manifest.get("files")
    if not isinstance(names, dict) or any(
        PurePosixPath(n).is_absolute() or ".." in PurePosixPath(n).parts for n in names
    ):
        raise InputError(f"{directory / MANIFEST} is corrupt: its `files` entry is invalid. Build the package again.")
    return manifest


def read_package(directory: Path) -> Package:
    """Read the package in `directory`, and verify each listed file against its hash."""
    manifest, files = read_manifest(directory), {}
    for name, digest in manifest["files"].items():
        if not (directory / name).is_file():
            raise InputError(f"{directory / name} is missing. Build the package again.")
        files[name] = (directory / name).read_bytes()
        if hashlib.sha256(files[name]).hexdigest() != digest:
            raise InputError(f"{directory / name} has changed since it was built. Build the package again.")
    return Package(manifest, files)


def check_destination(out: Path) -> set[str]:
    """Return the names of the files in `out` that may be replaced. Raises InputError if writing could lose data."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Set --out to a directory.")
    if Path.cwd().is_relative_to(out.resolve()):
        raise InputError(f"{out} contains the working directory, which a package would replace. Choose another --out.")
    target = out.resolve()
    if os.path.ismount(target):
        raise InputError(f"{out} is a mount point, which a package cannot replace. Set --out to a directory inside it.")
    for directory in (next(parent for parent in target.parents if parent.exists()), target):
        if directory.exists() and not (directory.is_dir() and os.access(directory, os.W_OK)):
            raise InputError(f"{out} cannot be written, because {directory} is read-only or a file. Change --out.")
    # Such as .gitkeep and .DS_Store, which stay.
    if not out.exists() or all(entry.name.startswith(".") and entry.is_file() for entry in out.iterdir()):
        return set()
    if not (out / MANIFEST).exists():
        raise InputError(f"{out} contains files that edge-anc did not write. Set --out to a new or empty directory.")
    written = read_manifest(out)["files"]
    for name, digest in written.items():
        if (out / name).is_file() and hashlib.sha256((out / name).read_bytes()).hexdigest() != digest:
            raise InputError(
                f"{out / name} was edited, and would be overwritten. Move or delete it, or choose another --out."
            )
    return {MANIFEST, *written}


def write_package(package: Package, out: Path) -> None:
    """Write `package` to a temporary directory, then rename it to `out`. Files that the user added to `out` stay."""
    files = {**package.files, MANIFEST: (json.dumps(package.manifest, indent=2, allow_nan=False) + "\n").encode()}
    target = out.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with _lock_directory(target.parent):
        prefix = f".{target.name}.edge-anc-"
        for stale in [entry for entry in target.parent.iterdir() if entry.name.startswith(prefix)]:
            _restore_previous(stale / "previous", target)
            shutil.rmtree(stale, ignore_errors=True)
        replaceable = check_destination(out)
        for name in files.keys() - replaceable:
            if os.path.lexists(out / name):
                raise InputError(
                    f"{out / name} is not edge-anc's, and would be overwritten. Move it, or choose another --out."
                )
        with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as temporary:
            new, previous = Path(temporary, "new"), Path(temporary, "previous")
            if target.exists():
                _copy_excluding(replaceable, target, new)
            for name, content in files.items():
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                (new / name).write_bytes(content)
            try:
                if target.exists():
                    target.rename(previous)
                new.rename(target)
            finally:
                _restore_previous(previous, target)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Serialize writers, so that any temporary directory found is from a killed process. Does nothing on Windows."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _restore_previous(previous: Path, target: Path) -> None:
    if previous.exists() and not target.exists():
        previous.rename(target)


def _copy_excluding(names: set[str], source: Path, copy: Path) -> None:
    def list_excluded(directory: str, entries: list[str]) -> list[str]:
        return [entry for entry in entries if Path(directory, entry).relative_to(source).as_posix() in names]

    shutil.copytree(source, copy, symlinks=True, ignore=list_excluded)
    for directory in sorted({copy / parent for name in names for parent in Path(name).parents[:-1]}, reverse=True):
        if directory.is_dir() and not any(directory.iterdir()):
            directory.rmdir()
