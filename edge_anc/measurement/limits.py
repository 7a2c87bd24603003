"""Input checks shared by the `measure` commands."""

from pathlib import Path

from edge_anc.errors import InputError


def check_not_exists(file: Path) -> None:
    """Raise InputError if writing `file` would overwrite anything."""
    if file.exists() or file.is_symlink():
        raise InputError(f"{file} exists, and would be overwritten. Move it, or give --out another name.")
