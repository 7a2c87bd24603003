"""Choose together whether to adapt, the lengths of the filters and of the frame, and the monitor's deadline."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from boards import Board, compute_latency, get_cycle_factor, place_sections
from edge_anc.controllers.costs import Costs, estimate_costs
from edge_anc.controllers.protection import choose_frame_samples, find_latest_arrival_samples, list_frame_lengths
from edge_anc.design.feedback import MAX_MODEL_TAPS, compute_model_taps
from edge_anc.errors import InputError
from edge_anc.rig import Rig, Sizing
from firmware_gen.controller.estimation.frames import FRAME_SAMPLES
from hw_sim.reserve import estimate_board_reserve
from hw_sim.verdict import AnyVerdict, Verdict

DEFAULT_TAPS = 4096
MIN_TAPS = 32
MAX_DEADLINE_S = 1.0
"""The longest that a job of the monitor may take. Fault detection needs several jobs."""
_FRAME_OVER_ARRIVAL = 4
# Lengths above these are chosen only if they cost no other dimension anything.
_SUFFICIENT_TAPS, _SUFFICIENT_FEEDBACK_TAPS = 2048, 1024
_MAX_TAP_RATIO = 4  # Adaptation that the project does not request may shorten the control filter by this factor.
_DEADLINE_MARGIN = 1.15
_STACK_BYTES = 4352
_NO_PREFETCH_FACTOR = 1.35  # The cycles of code in flash without prefetch, over those with it, on the STM32F407.
_NO_PREFETCH_WORST_FACTOR = 1.2  # The same for the worst interrupt, whose longer loops run from the cache.
_RAM, _FLASH, _INTERRUPT_TIME, _BACKGROUND_TIME = "RAM", "flash", "interrupt time", "background time"


def get_sizing(rig: Rig, tap_count: int) -> Sizing:
    """Return the sizing of `rig` for `tap_count` taps: its own, or else the best of that length."""
    return rig.sizing if rig.sizing and rig.sizing.tap_count == tap_count else list_sizings(rig, tap_count)[0]


def fits_board(rig: Rig, tap_count: int) -> bool:
    """Return whether the controller of `rig` is estimated to fit its board with `tap_count` taps."""
    return _find_shortage(rig, list_sizings(rig, tap_count)[0]) is None


def describe_unchecked_sizing(rig: Rig, sizing: Sizing) -> str:
    """Return the assumption behind `sizing` on the board of `rig`, whose core is not modelled, and its outcome."""
    slowdown = get_cycle_factor(rig.board.core) / get_cycle_factor("cortex-m4")
    assumption = f"Sizing assumes that the core {rig.board.core} takes {slowdown:g} times the cycles of a Cortex-M4."
    if shortage := _find_shortage(rig, sizing):
        return (
            f"{assumption} By that estimate, {rig.board.name} lacks the {shortage} for this controller: "
            "lower controller.taps or sample_rate, unless a measurement on the board shows that it fits."
        )
    return f"{assumption} If the board has time to spare, set controller.taps and controller.adapt."


def list_sizings(rig: Rig, tap_count: int | None = None, feedback_tap_count: int | None = None) -> list[Sizing]:
    """Return the sizings that are estimated to fit the board of `rig`, best first. If none fits, return the smallest.

    `tap_count`, which defaults to `controller.taps`, and `feedback_tap_count` fix those lengths. Raises InputError if
    `controller.adapt` is true and a path arrives too late for every frame.
    """
    adapt, tap_count = rig.project.controller.adapt, tap_count or rig.project.controller.taps

    def list_candidates(*, adapts: bool) -> list[Sizing]:
        return _rank_candidates(rig, tap_count, feedback_tap_count, adapts)

    def select_fitting(candidates: list[Sizing]) -> list[Sizing]:
        return [sizing for sizing in candidates if _find_shortage(rig, sizing) is None] or candidates[-1:]

    if adapt and (reason := describe_late_arrival(rig, FRAME_SAMPLES[-1])):
        raise InputError(f"adapt is true, but {reason}. Set adapt = false, or lower sample_rate.")
    if adapt is not None:
        candidates = list_candidates(adapts=adapt)
        if adapt and tap_count and any(_find_shortage(rig, sizing) == _FLASH for sizing in candidates):
            candidates += [replace(sizing, is_single_bank=True) for sizing in candidates]
        return select_fitting(candidates)

    fixed, adapting = select_fitting(list_candidates(adapts=False)), []
    reason = describe_late_arrival(rig, list_frame_lengths(rig.nominal)[-1])
    if reason is None:
        min_tap_count = fixed[0].tap_count // _MAX_TAP_RATIO
        adapting = select_fitting([each for each in list_candidates(adapts=True) if each.tap_count >= min_tap_count])
        if shortage := _find_shortage(rig, adapting[0]):
            reason, adapting = f"with {adapting[0].tap_count:,} taps, {rig.board.name} lacks the {shortage} for it", []
    return adapting + [replace(sizing, why_not_adapting=reason) for sizing in fixed]


def add_crossfades(rig: Rig, sizing: Sizing) -> Sizing:
    """Return `sizing` with `crossfades` if it does not adapt, and is estimated to fit the board of `rig` even so."""
    extended = replace(sizing, crossfades=True)
    return sizing if sizing.adapt or _find_shortage(rig, extended) else extended


def list_shortages(verdict: AnyVerdict) -> list[str]:
    """Return the resources that `verdict` finds exceeded."""
    overflow_bytes, interrupt_ratio, late_tasks = _measure_violations(verdict)
    is_exceeded = {
        _RAM: overflow_bytes["ram"],
        _FLASH: overflow_bytes["flash"],
        _INTERRUPT_TIME: interrupt_ratio > 1,
        _BACKGROUND_TIME: late_tasks,
    }
    return [name for name in is_exceeded if is_exceeded[name]]


def _measure_violations(verdict: AnyVerdict) -> tuple[dict[str, int], float, set[str]]:
    """Return the overflow of each kind of memory, the interrupt's cycles over its budget, and the late tasks."""
    overflow_bytes = {
        kind: sum(max(0, use.used_bytes - use.size_bytes) for use in verdict.memory if use.kind == kind)
        for kind in ("ram", "flash")
    }
    interrupt_ratio = 0.0
    if isinstance(verdict, Verdict):
        interrupt_ratio = verdict.worst_cycles / max(1, math.floor(verdict.deadline_cycles * (1 - verdict.reserve)))
    return overflow_bytes, interrupt_ratio, {task.name for task in verdict.tasks if task.missed}


def list_fallbacks(rig: Rig, failed: Sizing, verdict: AnyVerdict, candidates: Sequence[Sizing]) -> list[Sizing]:
    """Return the `candidates` that should remove the resource violations in `verdict`, hw_sim's result for `failed`.

    The list is empty if there is no such violation. If only the monitor was late, it starts with a longer deadline.
    """
    overflow_bytes, interrupt_ratio, late_tasks = _measure_violations(verdict)
    shortages = list_shortages(verdict)
    shortage = " and ".join(shortages)
    if not shortage:
        return []
    before = estimate_costs(rig, failed)

    def removes_violations(after: Costs) -> bool:
        return (
            (not overflow_bytes["ram"] or after.state_bytes <= before.state_bytes - overflow_bytes["ram"])
            and (not overflow_bytes["flash"] or after.flash_bytes <= before.flash_bytes - overflow_bytes["flash"])
            and (interrupt_ratio <= 1 or after.worst_cycles * interrupt_ratio <= before.worst_cycles)
            and ("monitor" not in late_tasks or 1.5 * after.job_cycles <= before.job_cycles)
            and (late_tasks <= {"monitor"} or after.mean_cycles < before.mean_cycles)
        )

    fallbacks = [sizing for sizing in candidates if removes_violations(estimate_costs(rig, sizing))]
    if "monitor" in late_tasks:
        deadline_s = 2 * next(task.deadline_ms or 0 for task in verdict.tasks if task.name == "monitor") / 1e3
        if len(late_tasks) == len(shortages) == 1 and deadline_s < 2 * MAX_DEADLINE_S:
            fallbacks = [failed, *candidates]
        deadline_s = min(deadline_s, MAX_DEADLINE_S)
        fallbacks = [
            replace(each, min_deadline_s=max(deadline_s, each.min_deadline_s)) if each.adapt == failed.adapt else each
            for each in fallbacks
        ]
    if not failed.adapt:
        return [replace(each, why_not_adapting=failed.why_not_adapting) for each in fallbacks if not each.adapt]
    fallbacks = fallbacks or [each for each in candidates if not each.adapt][-1:]
    reason = f"hw_sim found that {rig.board.name} lacks the {shortage} for it"
    return [each if each.adapt else replace(each, why_not_adapting=reason) for each in fallbacks]


def describe_late_arrival(rig: Rig, frame_samples: int) -> str | None:
    """Return why frames of `frame_samples` cannot identify the paths of `rig`, or None if they can."""
    arrival_samples = find_latest_arrival_samples(rig.plants)
    if _FRAME_OVER_ARRIVAL * arrival_samples <= frame_samples:
        return None
    return (
        f"a path first arrives after {arrival_samples:,.0f} samples, "
        f"and frames of {frame_samples:,} samples can identify paths that arrive within "
        f"{frame_samples // _FRAME_OVER_ARRIVAL:,}"
    )


def _rank_candidates(rig: Rig, tap_count: int | None, feedback_tap_count: int | None, adapts: bool) -> list[Sizing]:
    """Return every sizing with the lengths that are given, in decreasing order of the product of its three lengths."""
    model = compute_model_taps(rig.plants, MAX_MODEL_TAPS)
    preferred_samples = choose_frame_samples(rig.nominal)
    min_samples = _FRAME_OVER_ARRIVAL * find_latest_arrival_samples(rig.plants)
    usable = [size for size in FRAME_SAMPLES if size >= min_samples]
    frames = [size for size in usable if size <= preferred_samples] or (usable[:1] if adapts else [preferred_samples])

    def list_feedback_tap_counts(control_tap_count: int) -> set[int | None]:
        if model is None or feedback_tap_count:
            return {feedback_tap_count}
        lengths = _list_halvings(MAX_MODEL_TAPS, max(MIN_TAPS, control_tap_count // 2))
        return {min(length, model.shape[-1]) for length in lengths}

    def compute_rank(sizing: Sizing) -> tuple[int, ...]:
        feedback_length = sizing.feedback_tap_count or 1
        capped = min(sizing.tap_count, _SUFFICIENT_TAPS) * min(feedback_length, _SUFFICIENT_FEEDBACK_TAPS)
        return capped * sizing.frame_samples, sizing.tap_count, feedback_length

    candidates = (
        _plan_deadline(rig, Sizing(adapts, length, feedback_length, frame_samples))
        for length in ([tap_count] if tap_count else _list_default_tap_counts(rig))
        for feedback_length, frame_samples in product(list_feedback_tap_counts(length), frames)
    )
    return sorted(candidates, key=compute_rank, reverse=True)


def _list_default_tap_counts(rig: Rig) -> list[int]:
    """Return the control filter's lengths for a project that omits `taps`. None is shorter than the user's bank."""
    min_tap_count = max(MIN_TAPS, rig.user_bank.tap_count if rig.user_bank else 0)
    return [*(length for length in _list_halvings(DEFAULT_TAPS, MIN_TAPS) if length > min_tap_count), min_tap_count]


def _list_halvings(length: int, limit: int) -> Iterator[int]:
    """Yield `length` and its successive halves, ending with the first that is at most `limit`."""
    yield length
    while length > limit:
        length //= 2
        yield length


def compute_cycle_factor(board: Board, *, worst: bool = False) -> float:
    """Return the cycles on `board` for each cycle of Costs, or with `worst` for each of Costs.worst_cycles."""
    code_region = board.get_role_regions("fast_code")[0]
    lacks_prefetch = board.is_core_modelled and code_region.wait_states and not code_region.prefetch
    flash_factor = _NO_PREFETCH_WORST_FACTOR if worst else _NO_PREFETCH_FACTOR
    return get_cycle_factor(board.core) * (flash_factor if lacks_prefetch else 1)


def _compute_usable_hz(rig: Rig, *, worst: bool = False) -> float:
    """Return the board's speed less the reserve, in the cycles of Costs. `worst` is as for compute_cycle_factor."""
    board = rig.board
    return (1 - estimate_board_reserve(board)) * board.clock_mhz * 1e6 / compute_cycle_factor(board, worst=worst)


def _compute_spare_hz(rig: Rig, costs: Costs) -> float:
    """Return the cycles per second that the interrupt and the network leave for the monitor."""
    interrupt_hz = costs.mean_cycles * rig.sample_rate if rig.board.cores == 1 else 0
    return _compute_usable_hz(rig) - interrupt_hz - costs.network_cycles_per_second


def _plan_deadline(rig: Rig, sizing: Sizing) -> Sizing:
    costs = estimate_costs(rig, sizing)
    deadline_s = _DEADLINE_MARGIN * costs.job_cycles / max(1.0, _compute_spare_hz(rig, costs))
    return replace(sizing, min_deadline_s=round(min(deadline_s, MAX_DEADLINE_S), 3))


def _find_shortage(rig: Rig, sizing: Sizing) -> str | None:
    """Return the resource of the board of `rig` that `sizing` is estimated to exceed, or None if it fits."""
    board, plant, costs = rig.board, rig.nominal, estimate_costs(rig, sizing)
    window_us = compute_latency(board, rig.sample_rate, 1 + plant.error_mic_count, plant.speaker_count).computation_us
    if costs.worst_cycles * board.audio.block_samples > _compute_usable_hz(rig, worst=True) * window_us / 1e6:
        return _INTERRUPT_TIME
    if _DEADLINE_MARGIN * costs.job_cycles > MAX_DEADLINE_S * _compute_spare_hz(rig, costs):
        return _BACKGROUND_TIME
    for use in place_sections(board, {".rodata": costs.flash_bytes, ".bss": costs.state_bytes}, _STACK_BYTES):
        if use.shortfall_bytes:
            return _FLASH if use.region.kind == "flash" else _RAM
    return None
