"""The typed results of `build` and `learn`. The report renders them, and the manifest stores them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from edge_anc.evaluation.prediction.predict import Prediction
from edge_anc.evaluation.prediction.warnings import list_warnings
from edge_anc.project import ControllerKind
from edge_anc.rig import PathReading
from hw_sim.verdict import AnyVerdict


@dataclass(frozen=True)
class BuildResult:
    """The settings, prediction and timing verdict of one build. Each field is the manifest key of the same name."""

    kind: ControllerKind
    name: str
    """The prefix of C identifiers."""
    compiler: str | None
    """The cross compiler's file name; None for the bundled clang."""
    board: str
    port: str | None
    flashable: bool
    why_not_flashable: str | None
    sample_rate: int
    latency_samples: float
    speakers: int
    error_mics: int
    taps: int
    filters: tuple[str, ...]
    """The label of each filter in the bank."""
    adapt: bool
    temperature_swing_c: float
    level_dbfs: tuple[float, float]
    """The minimum and maximum level at the reference microphone."""
    notes: tuple[str, ...]
    paths: tuple[PathReading, ...]
    prediction: Prediction
    design: Mapping[str, Any]
    """`Controller.notes`, whose keys depend on `kind`."""
    timing: AnyVerdict
    inputs: Mapping[str, str]
    """The SHA-256 of each input file, by name."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """The adverse findings of the design and of the prediction, which `timing` does not cover."""
        return (*self.design.get("warnings", ()), *list_warnings(self.prediction))

    def to_manifest(self) -> dict[str, Any]:
        """Return the manifest fields as JSON-serializable values, with the mean predictions at the top level."""
        sections = {
            "notes": list(self.notes),
            "paths": [asdict(reading) | {"cut_off": reading.cut_off} for reading in self.paths],
            "prediction": asdict(self.prediction),
            "design": dict(self.design),
            "timing": asdict(self.timing),
            "inputs": dict(self.inputs),
        }
        return {
            **{key: value for key, value in vars(self).items() if key not in sections},
            "filters": list(self.filters),
            "level_dbfs": list(self.level_dbfs),
            "predicted_nmse_db": self.prediction.nmse_db,
            "predicted_a_weighted_nmse_db": self.prediction.a_weighted_nmse_db,
            "predicted_worst_band_nmse_db": self.prediction.worst_band.nmse_db,
            "predicted_images_db": self.prediction.side_effects.images_db,
            "predicted_ideal_nmse_db": self.prediction.ideal_nmse_db,
            "predicted_boot_nmse_db": self.prediction.boot_nmse_db,
            "predicted_worst_nmse_db": self.prediction.worst_nmse_db,
            "warnings": list(self.warnings),
            **sections,
        }


@dataclass(frozen=True)
class NoiseChange:
    """One noise's mean NMSE over one-second clips, with the filter that the int8 selector and the spectrum choose."""

    noise: str
    new: bool
    held_out: bool
    """False if the noise has too few recordings to hold any out."""
    before_db: float
    after_db: float


@dataclass(frozen=True)
class LearningResult:
    """What `learn` changed. Each field is the key of the same name in the manifest's `design`."""

    quantisation_aware: bool
    added_filters: list[str]
    bank_is_full: bool
    noises: list[NoiseChange]
