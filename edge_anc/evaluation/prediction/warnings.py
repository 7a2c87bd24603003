"""The adverse results of a prediction, which a timing verdict does not cover."""

from collections.abc import Iterator

from edge_anc.evaluation.prediction.predict import MIN_AMPLIFICATION_DB, Prediction
from edge_anc.evaluation.prediction.spectra import BandScore

SIGNIFICANT_DB = 0.3
"""A smaller change of the overall NMSE is not reported."""
_MIN_IMAGE_LOSS_DB = 1.0


def list_warnings(prediction: Prediction) -> Iterator[str]:
    """Yield a sentence for each way in which `prediction` is worse than its overall NMSE suggests."""
    scores, band, condition_band = prediction.scores, prediction.worst_band, prediction.worst_condition_band
    if louder := [score.noise for score in scores if score.nmse_db > SIGNIFICANT_DB]:
        yield f"On the nominal plant, {', '.join(louder)} gets louder."
    elif louder := [score.noise for score in scores if score.worst_nmse_db > SIGNIFICANT_DB]:
        yield f"In the worst condition, {', '.join(louder)} gets louder."
    if band.nmse_db >= MIN_AMPLIFICATION_DB:
        yield f"The band {format_band_range(band)} is amplified by {band.nmse_db:.1f} dB."
    if condition_band.nmse_db >= max(0.0, band.nmse_db) + MIN_AMPLIFICATION_DB:
        yield (
            f"In the worst condition, the band {format_band_range(condition_band)} is amplified by "
            f"{condition_band.nmse_db:.1f} dB."
        )
    if prediction.nmse_with_images_db >= prediction.nmse_db + _MIN_IMAGE_LOSS_DB:
        yield (
            f"If the loudspeaker plays the DAC's images, the reduction is {prediction.nmse_with_images_db:.1f} dB "
            f"instead of {prediction.nmse_db:.1f} dB."
        )
    if muted := [score.noise for score in scores if score.muted]:
        yield (
            f"The firmware muted the drive on the nominal plant during {', '.join(muted)}, "
            "because it suspected a fault or a changed plant."
        )


def format_band_range(band: BandScore) -> str:
    """Return the edges of `band` as text, in Hz."""
    return f"{band.low_hz:,.0f}-{band.high_hz:,.0f} Hz"
