"""The caveats that apply to a package's predictions."""

from collections.abc import Iterator

from edge_anc.controllers.controller import Controller
from edge_anc.evaluation.prediction.predict import Prediction
from edge_anc.evaluation.prediction.settling import MAX_SETTLING_S
from edge_anc.evaluation.prediction.warnings import SIGNIFICANT_DB
from edge_anc.rig import Rig

_MAX_LOSS_DB = 1.0


def list_notes(
    rig: Rig, controller: Controller, prediction: Prediction, why_not_flashable: str | None
) -> Iterator[str]:
    """Yield one sentence or two for each caveat of `rig`, `controller` and `prediction`.

    `why_not_flashable` is the reason that the image is for timing only, or None.
    """
    project = rig.project
    if why_not_flashable:
        yield f"firmware.elf is for timing only, and cannot be flashed: {why_not_flashable}."
    if project.room is not None:
        yield "The paths are simulated. Measure the real ones before a loudspeaker is connected."
    if project.electronics.loop_gain_db is None and not any(paths.includes_board for paths in project.paths):
        yield (
            "The gain is uncalibrated: the predictions hold only if the electronics have a loop gain of 0 dB. "
            "Measure through the board, or set electronics.loop_gain_db."
        )
    if truncated := dict.fromkeys(reading.role for reading in rig.readings if reading.cut_off):
        yield (
            f"Cut off before the response had decayed: {', '.join(truncated)}. The design and the prediction "
            "exclude the missing tail, which can cost most of the reduction. Measure longer responses."
        )
    if muted := [score.noise for score in prediction.scores if score.muted_comparisons and not score.muted]:
        yield f"The firmware muted the drive in a comparison on {', '.join(muted)}. The report's table marks which."
    if unsettled := [score.noise for score in prediction.scores if score.settling_s >= MAX_SETTLING_S]:
        yield f"Adaptation had not settled after {MAX_SETTLING_S:g} s of {', '.join(unsettled)}."
    if worse := [score.noise for score in prediction.scores if score.nmse_db > score.boot_nmse_db + _MAX_LOSS_DB]:
        yield (
            f"On {', '.join(worse)}, adaptation does worse than the boot filter. "
            "If the plant is steady, consider adapt = false."
        )
    if prediction.adapts and not prediction.probes:
        yield (
            "With probe = false, the firmware cannot measure the secondary and feedback paths apart from the primary "
            "one. It may follow a changed loudspeaker only in part, or stay muted."
        )
    gained_db = prediction.fixed_nmse_db - prediction.nmse_db
    if project.controller.kind == "arn" and controller.corrector is None:
        yield "The trained network did worse than the filter alone on held-out noise, so the firmware leaves it out."
    elif project.controller.kind != "fixed" and gained_db < SIGNIFICANT_DB:
        subject = "selection" if project.controller.kind == "sfanc" else "the network"
        yield f'On these noises {subject} gives no significant gain; kind = "fixed" performs as well on them.'
