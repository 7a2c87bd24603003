"""Serialization of the floating-point filter bank in a package."""

import json
from collections.abc import Sequence

import numpy as np
import safetensors.numpy

from edge_anc.arrays import Floats
from edge_anc.package.storage import Package

_TAPS, _LABELS = "state/bank.safetensors", "state/labels.json"
_CLASS_SPECTRA = "state/class_spectra.safetensors"


def store_bank(bank: Floats, labels: Sequence[str], tracking_bank: Floats | None = None) -> dict[str, bytes]:
    """Return the package files, by name, for `bank` [filter][loudspeaker][tap], `labels` and `tracking_bank`."""
    banks = {"bank": bank, "tracking_bank": tracking_bank}
    tensors = {name: np.ascontiguousarray(taps) for name, taps in banks.items() if taps is not None}
    return {_TAPS: safetensors.numpy.save(tensors), _LABELS: json.dumps(labels).encode()}


def restore_tracking_bank(package: Package) -> Floats | None:
    """Return the tracking bank [filter][loudspeaker][tap] of `package`, or None if it has none."""
    return safetensors.numpy.load(package.files[_TAPS]).get("tracking_bank")


def restore_bank(package: Package) -> tuple[Floats, tuple[str, ...]]:
    """Return the bank [filter][loudspeaker][tap] of `package`, and each filter's label."""
    return safetensors.numpy.load(package.files[_TAPS])["bank"], tuple(json.loads(package.files[_LABELS]))


def store_class_spectra(spectra: Floats) -> dict[str, bytes]:
    """Return the package file, by name, for `spectra` [filter - 1][band]: the noise of each selector class."""
    return {_CLASS_SPECTRA: safetensors.numpy.save({"spectra": np.ascontiguousarray(spectra)})}


def restore_class_spectra(package: Package) -> Floats | None:
    """Return the spectra [filter - 1][band] that `package` stores for its selector's classes, or None."""
    content = package.files.get(_CLASS_SPECTRA)
    return None if content is None else safetensors.numpy.load(content)["spectra"]
