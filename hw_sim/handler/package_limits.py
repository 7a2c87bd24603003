"""Fail a user's firmware where the image of its controller's package would fail on the same board.

That image also reads and writes the converters, which DMA and code outside the handler may do unseen in a user's.
"""

import math
from collections.abc import Iterator

from boards import Board, RegionUse, compute_latency, place_sections
from hw_sim.spec import Limits, TimingSpec

_TIMING_KEYS = {"wait_states", "line_bytes", "prefetch", "code_cache", "data_cache", "unified_cache"}


def check_package_memory(package: TimingSpec, board: Board) -> Iterator[str]:
    """Yield a reason if the image of `package` overflows a memory of `board`."""
    uses = _place_image(package.limits, board) if package.limits else ()
    if use := next((use for use in uses if use.shortfall_bytes), None):
        yield (
            f"The package's own image is {use.shortfall_bytes:,} bytes too large for {use.region.name} on "
            f"{board.name}. Build it for this board, or with fewer taps."
        )


def check_package_clock(package: TimingSpec, board: Board, clock_mhz: float, reserve: float) -> Iterator[str]:
    """Yield a reason if the image of `package` is not proven on `board` at `clock_mhz` with the fraction `reserve`.

    Its cycles are known only if `board` has the timing of the package's own board.
    """
    if package.limits is None or not has_package_timing(package, board):
        return
    min_clock_mhz = package.limits.min_clock_mhz * (1 - package.reserve) / (1 - reserve)
    if clock_mhz < min_clock_mhz:
        yield (
            f"The package's own image, with its converter drivers, is not proven below {min_clock_mhz:,.1f} MHz on "
            f"{board.name}. It needs {math.ceil(min_clock_mhz):,} MHz."
        )


def has_package_timing(package: TimingSpec, board: Board) -> bool:
    """Return whether the image of `package` has the same cycles and deadlines on `board` as on `package.board`."""
    if (limits := package.limits) is None:
        return False

    def collect_timing(target: Board) -> tuple[object, ...]:
        window_us = compute_latency(target, package.sample_rate, *package.firmware.channels).computation_us
        regions = {role: use.region for use in _place_image(limits, target) for role in use.roles}
        memories = {role: region.model_dump(include=_TIMING_KEYS) for role, region in regions.items()}
        return target.core, target.cores, target.audio.block_samples, window_us, memories

    return collect_timing(board) == collect_timing(package.board)


def _place_image(limits: Limits, board: Board) -> tuple[RegionUse, ...]:
    return place_sections(board, limits.section_bytes, limits.stack_bytes)
