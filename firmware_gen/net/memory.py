"""Allocates buffers in one arena, so that buffers with disjoint lifetimes share memory."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from firmware_gen.net.program import Buffer, Program

WORD_BYTES = 4


def plan_arena(program: Program) -> tuple[dict[Buffer, int], int]:
    """The byte offset of each RAM buffer of `program`, and sizeof(net_t). A result may overwrite a dead input."""
    lifetimes = compute_lifetimes([step.buffers for step in program.steps])
    lifetimes |= {buffer: (-1, len(program.steps)) for buffer in program.states}
    sizes = {buffer: buffer.size_bytes for buffer in lifetimes if buffer.storage in ("arena", "state")}
    overlap_distances = {
        (step.result, buffer): int(step.compute_overlap_distance(buffer))
        for index, step in enumerate(program.steps)
        for buffer in (pointer.buffer for pointer in step.reads.values())
        if lifetimes[step.result][0] == index == lifetimes[buffer][1]
        and step.compute_overlap_distance(buffer) < step.result.size_bytes
    }
    # No one order is best. Taking later buffers first lets a chain of layers overlap.
    latest_first = dict(reversed(sizes.items()))
    plans = (
        assign_offsets(sort_by_size(latest_first), lifetimes, WORD_BYTES, overlap_distances),
        assign_offsets(latest_first, lifetimes, WORD_BYTES, overlap_distances),
        assign_offsets(sort_by_size(sizes), lifetimes, WORD_BYTES, overlap_distances),
    )
    offsets, arena_bytes = min(plans, key=lambda plan: plan[1])
    return offsets, max(arena_bytes, WORD_BYTES)


def compute_lifetimes[Key](uses: Sequence[Iterable[Key]]) -> dict[Key, tuple[int, int]]:
    """The indices of the first and last step that use each buffer, given the buffers that each step `uses`."""
    lifetimes: dict[Key, tuple[int, int]] = {}
    for step, keys in enumerate(uses):
        for key in keys:
            lifetimes[key] = (lifetimes.get(key, (step, step))[0], step)
    return lifetimes


def sort_by_size[Key](sizes: Mapping[Key, int]) -> dict[Key, int]:
    """`sizes` in descending order of size. Equal sizes keep their order."""
    return dict(sorted(sizes.items(), key=lambda item: -item[1]))


def assign_offsets[Key](
    sizes: Mapping[Key, int],
    lifetimes: Mapping[Key, tuple[int, int]],
    alignment: int,
    overlap_distances: Mapping[tuple[Key, Key], int],
) -> tuple[dict[Key, int], int]:
    """The byte offset of each buffer, and the arena's size, by first fit in the order of `sizes` (bytes).

    Offsets are multiples of `alignment`. Buffers whose `lifetimes` intersect are disjoint, except that a may overlap b
    if it starts at least overlap_distances[a, b] bytes before it.
    """
    offsets: dict[Key, int] = {}
    keys = list(sizes)
    firsts, lasts = np.array([lifetimes[key] for key in keys]).reshape(-1, 2).T
    for index, (key, size) in enumerate(sizes.items()):
        # An unrolled recurrent model has thousands of buffers, of which few are live together.
        is_concurrent = (firsts[:index] <= lasts[index]) & (firsts[index] <= lasts[:index])
        conflicts = [
            (
                offsets[other] - overlap_distances.get((key, other), size),
                offsets[other] + overlap_distances.get((other, key), sizes[other]),
            )
            for other in map(keys.__getitem__, np.flatnonzero(is_concurrent))
        ]
        offset = 0
        for conflict_start, conflict_end in sorted(conflicts):
            if offset <= conflict_start:
                break
            offset = max(offset, align_up(conflict_end, alignment))
        offsets[key] = offset
    return offsets, align_up(max((offset + sizes[key] for key, offset in offsets.items()), default=0), alignment)


def align_up(size_bytes: int, alignment: int) -> int:
    """`size_bytes` rounded up to a multiple of `alignment`."""
    return -(-size_bytes // alignment) * alignment
