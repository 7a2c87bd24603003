"""The filters of a project's [bank], at the controller's rate and in its sign convention."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_anc.acoustics.metrics import power_to_db
from edge_anc.acoustics.responses import compute_delay_factor, compute_spectrum, resample_response, stack_responses
from edge_anc.arrays import Floats
from edge_anc.errors import InputError
from edge_anc.files.responses import Response, read_bank
from edge_anc.project import MAX_TAPS, Project
from firmware_gen.errors import GenerateError
from firmware_gen.fir.bank import check_bank

_MAX_RESAMPLING_ERROR_DB = -30.0
_COMPARED_FRACTION = 0.4  # of the lower rate


@dataclass(frozen=True, eq=False)
class UserBank:
    """A user's filters."""

    taps: Floats
    """[filter][loudspeaker][tap], for e = P*x + S*y."""
    warnings: tuple[str, ...] = ()
    """About reading them."""

    @property
    def tap_count(self) -> int:
        return int(self.taps.shape[-1])


def read_user_bank(project: Project, directory: Path, speaker_count: int) -> tuple[UserBank, list[Path]]:
    """Read the [bank] of `project` from `directory`, for `speaker_count` loudspeakers. Also return the files read."""
    assert project.bank
    if len(project.bank.file) != speaker_count:
        example = ", ".join(f'"filters.mat:W{number}"' for number in range(1, speaker_count + 1))
        raise InputError(
            f"bank.file names {len(project.bank.file)} table(s) of filters, and the rig has {speaker_count} "
            f"loudspeaker(s). Give one for each: file = [{example}]."
        )
    responses = [read_bank(name, directory, project.sample_rate) for name in project.bank.file]
    if len({len(response.values) for response in responses}) > 1:
        counts = ", ".join(f"{len(response.values)} in {response.location}" for response in responses)
        raise InputError(f"The loudspeakers of bank.file have different numbers of filters: {counts}.")
    tables, warnings = zip(*(_convert_rate(response, project.sample_rate) for response in responses), strict=True)
    taps = stack_responses(list(tables)).transpose(1, 0, 2)
    taps = taps[..., : 1 + int(np.flatnonzero(taps.any(axis=(0, 1)))[-1])]
    bank = UserBank(-taps if project.bank.negate else taps, tuple(filter(None, warnings)))

    if bank.tap_count > (project.controller.taps or MAX_TAPS):
        remedy = "Shorten the filters." if bank.tap_count > MAX_TAPS else "Omit taps, raise it, or shorten the filters."
        limit = f"taps is {project.controller.taps:,}" if project.controller.taps else f"the limit is {MAX_TAPS:,}"
        raise InputError(
            f"The filters of {responses[0].location} have {bank.tap_count:,} taps at {project.sample_rate:,} Hz, "
            f"and {limit}. They are never truncated. {remedy}"
        )
    try:
        check_bank(bank.taps)
    except GenerateError as error:
        raise InputError(f"{responses[0].location}: {error}") from None
    return bank, [response.file for response in responses]


def _convert_rate(response: Response, sample_rate: int) -> tuple[Floats, str | None]:
    """Return the filters of `response` at `sample_rate` Hz, and a warning if that changes their frequency response."""
    rate_hz, values = response.sample_rate or sample_rate, response.values
    start_samples = round(response.start_s * rate_hz, 6)
    if (start_samples + np.flatnonzero(values.any(axis=0))[-1]) * sample_rate / rate_hz > 2 * MAX_TAPS:
        raise InputError(
            f"The filters of {response.location} last {response.start_s + values.shape[-1] / rate_hz:.3g} s, and the "
            f"limit is {MAX_TAPS:,} taps at {sample_rate:,} Hz. Shorten them, or check the file's sample rate."
        )
    if rate_hz == sample_rate and not start_samples:
        return values, None
    resampled = resample_response(values, rate_hz, sample_rate, start_samples / rate_hz)
    if not resampled.any():
        raise InputError(f"The filters of {response.location} end before time zero. Check the file's time axis.")

    size, ratio = 4 * resampled.shape[-1], sample_rate / rate_hz
    expected = compute_spectrum(values, size, ratio) * compute_delay_factor(size, start_samples * ratio)
    bin_count = round(_COMPARED_FRACTION * size / max(1, ratio))
    errors = np.sum(np.abs(compute_spectrum(resampled, size) - expected)[:, :bin_count] ** 2, axis=1)
    # By Parseval's theorem, the denominator is the power in all of the original filter's band.
    errors_db = power_to_db(errors / np.maximum(np.sum(values**2, axis=1) * size / 2 / ratio, 1e-300))
    if errors_db.max() <= _MAX_RESAMPLING_ERROR_DB:
        return resampled, None
    return resampled, (
        f"Resampling {response.file.name} from {rate_hz:,g} to {sample_rate:,} Hz changes filter "
        f"{errors_db.argmax() + 1} by {errors_db.max():.0f} dB of its power, because it has weight near time zero. "
        "That limits its cancellation. Design the filters at the project's sample_rate."
    )
