"""The input that exercises a controller's typical load, and then its worst case."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hw_sim.spec import ErrorPaths, Segment, Task

_ERROR_LEVEL_DBFS = -80  # the error microphones' noise floor
_MAX_STEADY_STATE_JOBS, _MAX_IDENTIFICATION_JOBS = 12, 48
_MIN_SEGMENT_SAMPLES = 1024
_UNCLIPPED_LEVEL_DBFS = -3.0
_SWITCH_EVERY_SAMPLES = 16  # shorter than any crossfade, so every step of the FIR schedule runs during one


def build_worst_case_stimulus(
    tasks: Sequence[Task],
    loudest_period_samples: float | None = None,
    noise_level_dbfs: float = -30,
    loudest_filters: tuple[int, ...] = (),
) -> tuple[Segment, ...]:
    """Return noise until all `tasks` have warmed up and posted a job, then overload with constant filter switching.

    A gated task also runs a round of jobs in its steady state. hw_sim forces its full work after that first segment.

    The noise has `noise_level_dbfs`. If a task lists job kinds, it lasts until a job of the first kind. The primary
    path is then inverted, which forces an identification, until a job of each of the last two kinds, in order. The
    overload starts as the last result takes effect, and first runs below full scale, so it coincides with the probe
    and with every crossfade.

    The overload lasts until each task has finished a round of jobs. Its first half has `loudest_period_samples`, the
    period of the filter's maximum gain, which drives the limiter as far as any tone can. That half requests only the
    indices in `loudest_filters`, if any, so that whichever filter a job loads also reaches the limiter.
    """
    warm_up_samples = max((task.warm_up_samples for task in tasks), default=0)
    # A task with job kinds has segments of its own, so it need not wait for the others to warm up.
    first_posts = ((0 if task.job_kinds else warm_up_samples) + task.period_samples for task in tasks)
    steady_ends = (task.gate.settle_samples + task.round_jobs * task.period_samples for task in tasks if task.gate)
    noise_samples = max([_MIN_SEGMENT_SAMPLES, *first_posts, *steady_ends])
    total_samples = max(
        (
            (noise_samples if task.gate else warm_up_samples)
            + task.round_jobs * task.period_samples
            + task.deadline_samples
            for task in tasks
        ),
        default=0,
    )
    half_overload_samples = max(_MIN_SEGMENT_SAMPLES, (total_samples - noise_samples) // 2 + 1)
    overload = Segment(
        signal="square", samples=half_overload_samples, level_dbfs=0, switch_every_samples=_SWITCH_EVERY_SAMPLES
    )
    noise = Segment(signal="noise", samples=noise_samples, level_dbfs=noise_level_dbfs)
    segments = [noise]
    for task in (task for task in tasks if task.job_kinds):
        segments += [
            noise.model_copy(
                update={"samples": job_count * task.period_samples, "primary_gain": gain, "until_job": kind.name}
            )
            for job_count, gain, kind in (
                (_MAX_STEADY_STATE_JOBS, 1.0, task.job_kinds[0]),
                *((_MAX_IDENTIFICATION_JOBS, -1.0, kind) for kind in task.job_kinds[1:][-2:]),
            )
        ]
    tone = overload.model_copy(update={"period_samples": loudest_period_samples, "switch_filters": loudest_filters})
    if any(task.job_kinds for task in tasks):
        # A clipped reference mutes the controller and ends the probe, so full scale comes last.
        segments += [segment.model_copy(update={"level_dbfs": _UNCLIPPED_LEVEL_DBFS}) for segment in (tone, overload)]
    return (*segments, tone, overload)


def generate_stimulus(
    segments: Sequence[Segment], channel_count: int, error_paths: ErrorPaths | None = None
) -> NDArray[np.int16]:
    """Render `segments` deterministically as int16 [sample][channel_count], with the reference in channel 0.

    The other channels receive the reference through `error_paths.primary`, if given.
    """
    random = np.random.RandomState(0)  # the one generator whose stream NumPy guarantees to be stable
    parts = []
    for segment in segments:
        part = random.standard_normal((segment.samples, channel_count))
        part[:, 1:] *= 10 ** (_ERROR_LEVEL_DBFS / 20)
        if segment.signal == "square" and segment.period_samples:
            part[:, 0] = np.where(np.arange(segment.samples) / segment.period_samples % 1 < 0.5, 1, -1)
        elif segment.signal == "square":
            widths = 2 ** random.randint(0, 6, segment.samples)
            part[:, 0] = np.repeat(np.sign(part[:, 0]), widths)[: segment.samples]
        part[:, 0] *= 10 ** (segment.level_dbfs / 20)
        parts.append(part)
    samples = np.concatenate(parts)
    if error_paths:
        gains = np.repeat([segment.primary_gain for segment in segments], [segment.samples for segment in segments])
        for channel, path in enumerate(error_paths.primary, 1):
            size = 1 << (len(samples) + len(path)).bit_length()
            disturbance = np.fft.irfft(np.fft.rfft(samples[:, 0], size) * np.fft.rfft(path, size))
            samples[:, channel] += gains * disturbance[: len(samples)]
    is_played = [np.arange(segment.samples) < (segment.played_samples or segment.samples) for segment in segments]
    samples = samples[np.concatenate(is_played)]
    return np.asarray(np.clip(np.round(32768 * samples), -32768, 32767), np.int16)


def generate_filter_requests(segments: Sequence[Segment], filter_count: int) -> dict[int, int]:
    """Map each sample index at which `segments` switch filters to a pseudo-random index below `filter_count`."""
    random, requests, start, position = np.random.RandomState(0), {}, 0, 0
    for segment in segments:
        if segment.switch_every_samples:
            choices = [index for index in segment.switch_filters if index < filter_count] or range(filter_count)
            for sample_index in range(start, start + segment.samples, segment.switch_every_samples):
                # A crossfade has a fixed length, so a round-robin order could request the active filter as each ends.
                position += int(random.randint(1, max(2, len(choices))))
                requests[sample_index] = choices[position % len(choices)]
        start += segment.samples
    return requests
