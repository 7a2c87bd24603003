"""Constrain a build so that its parameters.bin loads into the firmware of a deployed package."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from edge_anc.acoustics.metrics import power_to_db
from edge_anc.controllers.kinds import DESIGNERS, Designer
from edge_anc.controllers.sfanc import redesign_sfanc
from edge_anc.controllers.sizing import describe_late_arrival
from edge_anc.design.feedback import MAX_MODEL_TAPS, compute_model_taps
from edge_anc.errors import InputError
from edge_anc.package.storage import Package, read_package
from edge_anc.rig import Rig
from edge_anc.rig.stored import restore_rig
from edge_anc.selection.model import PACKAGE_PATHS

_MAX_UNCANCELLED_FEEDBACK_DB = -30
_FILTER_COUNT = "number of filters"
_SELECTOR = "selector ([selector] or [bank])"
# The project's setting behind each prefix of a compiled-in macro.
_CAUSES = {
    "LIMITER_": "loudspeaker.eta2",
    "INVERSE_": "loudspeaker.eta2",
    "FIR_FILTERS": _FILTER_COUNT,
    "CHOICE_FILTERS": _FILTER_COUNT,
    "FIXED_FILTERS": "[bank]",
    "FIR_SUM_SHIFT": "filter gain (paths.gain or controller.max_gain_db)",
    "FEEDBACK_SUM_SHIFT": "feedback gain (paths.gain)",
    "SELECTOR_": _SELECTOR,
    "CHOICE_": _SELECTOR,
    "INPUT_": _SELECTOR,
    "SPECTROGRAM_": _SELECTOR,
    "CORRECT": 'network (that of kind = "arn" is trained for one plant)',
}


@dataclass(frozen=True)
class Deployment:
    """A package whose firmware is already on a board."""

    directory: Path
    package: Package
    rig: Rig

    @property
    def settings(self) -> Mapping[str, int]:
        """The macros that are compiled into the firmware."""
        return dict(self.package.manifest["parameters"]["settings"])

    def adopt_sizing(self, rig: Rig) -> Rig:
        """Return `rig` with the firmware's sizing. Raises InputError if a setting of `rig` contradicts the firmware."""
        conflicts = [
            f"{name} is {_format_value(value)}, and the firmware has {_format_value(deployed)}"
            for name, value, deployed in self._pair_settings(rig)
            if value is not None and value != deployed
        ]
        sizing = self.rig.sizing
        assert sizing is not None
        if sizing.adapt and (reason := describe_late_arrival(rig, sizing.frame_samples)):
            conflicts.append(reason)
        if self.settings["CORRECTS"]:
            conflicts.append('its network of kind = "arn" is compiled in, and was trained for the deployed plant')
        if conflicts:
            raise self._make_error("; ".join(conflicts))
        return rig.with_sizing(replace(sizing, is_single_bank=self.settings.get("BANKS") == 1))

    def choose_designer(self, rig: Rig) -> Designer:
        """Return the design function for `rig`. One of our own networks is kept, since it is compiled in."""
        has_our_network = self.package.files.keys() >= set(PACKAGE_PATHS.values())
        if has_our_network and not (rig.user_bank or rig.classifier):
            return partial(redesign_sfanc, self.package)
        return DESIGNERS[rig.project.controller.kind]

    def check_settings(self, settings: Mapping[str, int]) -> None:
        """Raise InputError unless `settings`, those of a new parameter block, are the firmware's."""
        deployed = self.settings
        names = [name for name in sorted({*settings, *deployed}) if settings.get(name) != deployed.get(name)]
        causes = {cause for name in names for prefix, cause in _CAUSES.items() if name.startswith(prefix)}
        if causes:
            raise self._make_error("the firmware was built with another " + " and another ".join(sorted(causes)))
        if names:
            version = self.package.manifest["tool_version"]
            raise self._make_error(f"the firmware of edge-anc {version} differs in {', '.join(names)}")

    def list_warnings(self, rig: Rig) -> list[str]:
        """Return a sentence if the firmware's feedback canceller is too short for the feedback path of `rig`."""
        assert self.rig.sizing is not None
        model, tap_count = compute_model_taps(rig.plants, MAX_MODEL_TAPS), self.rig.sizing.feedback_tap_count
        if model is None or not model[:, tap_count:].any():
            return []
        uncancelled_db = float(power_to_db(np.sum(model[:, tap_count:] ** 2) / np.sum(model**2)))
        if uncancelled_db <= _MAX_UNCANCELLED_FEEDBACK_DB:
            return []
        return [
            f"The deployed feedback canceller has {tap_count:,} taps, and this feedback path has {model.shape[-1]:,}. "
            f"{uncancelled_db:.1f} dB of the feedback stays uncancelled, which limits the filter's gain. "
            "A build without --compatible-with sizes the canceller for this plant."
        ]

    def _pair_settings(self, rig: Rig) -> Iterator[tuple[str, object, object]]:
        """Yield each setting's name, its value in `rig` or None if omitted, and its value in the firmware."""
        manifest, settings, plant = self.package.manifest, rig.project.controller, rig.nominal
        yield "board", rig.board.name, self.rig.board.name
        yield "sample_rate", rig.sample_rate, self.rig.sample_rate
        yield "the number of loudspeakers", plant.speaker_count, manifest["speakers"]
        yield "the number of error microphones", plant.error_mic_count, manifest["error_mics"]
        yield "paths.feedback", _describe_feedback(rig), _describe_feedback(self.rig)
        yield "controller.kind", settings.kind, manifest["kind"]
        yield "controller.taps", settings.taps, manifest["taps"]
        yield "controller.filters", settings.filters, len(manifest["filters"])
        yield "controller.adapt", settings.adapt, manifest["adapt"]
        if manifest["adapt"]:
            yield "controller.probe", settings.probe, bool(self.settings["PROBES"])

    def _make_error(self, cause: str) -> InputError:
        return InputError(
            f"The parameters cannot load into the firmware of {self.directory}: {cause}. "
            "Change the project to match, or build without --compatible-with and flash the new firmware."
        )


def read_deployment(directory: Path) -> Deployment:
    """Read the package in `directory`. Raises InputError unless its firmware is a controller that loads parameters."""
    package = read_package(directory)
    if "board" not in package.manifest:
        raise InputError(f"--compatible-with {directory} is an export; expected a package of `edge-anc build`.")
    if "parameters" not in package.manifest:
        raise InputError(
            f"The firmware of {directory}, from edge-anc {package.manifest['tool_version']}, cannot load parameters. "
            "Build without --compatible-with, and flash the new firmware."
        )
    return Deployment(directory, package, restore_rig(package.files))


def _describe_feedback(rig: Rig) -> str:
    return "none" if all(plant.feedback is None for plant in rig.plants) else "a path"


def _format_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
