"""A designed controller, before it becomes C."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edge_anc.arrays import Floats
from edge_anc.selection.bank import DesignSpectrum
from firmware_gen.controller.plugin import Plugin


@dataclass(frozen=True, eq=False)
class Controller:
    """The filter bank, the optional networks, and the files and metrics that the design adds to a package."""

    bank: Floats
    """[filter][loudspeaker][tap]. Filter 0 is the broadband one, which runs from boot."""
    labels: tuple[str, ...] = ("broadband",)
    selector: Plugin | None = None
    corrector: Plugin | None = None
    frame_samples: float = 0.0
    """The controller's algorithmic latency."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """For the package's models/ and state/."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """Metrics of the design, for the manifest and the report."""
    held_out: tuple[Path, ...] = ()
    """Recordings that nothing was trained on, for the prediction."""
    overdriven_dbfs: tuple[float, ...] = ()
    """The range of reference levels that the corrector was trained for. Empty if no corrector was trained."""
    spectra: tuple[DesignSpectrum, ...] = ()
    """The spectrum of each filter that was designed in this run, in the order of `bank`."""
    tracking_bank: Floats | None = None
    """`bank`, designed for a temperature swing of 0. None without adaptation, or if `bank` is that already."""
    fixed_filter_count: int = 0
    """Filters 1 to this index are the user's. They have no entry in `spectra`, and adaptation never changes them."""
