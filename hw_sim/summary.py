"""Verdicts and function timings as text for a terminal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from hw_sim.verdict import AnyVerdict, Verdict

if TYPE_CHECKING:
    from hw_sim.function import FunctionTiming

_PROFILED_FUNCTION_COUNT = 20


def format_verdict(verdict: AnyVerdict, include_profile: bool = False) -> str:
    """Format `verdict` for a terminal. `include_profile` adds the cycles per sample of each function."""
    core_count_prefix = f"{verdict.cores} x " if verdict.cores > 1 else ""
    heading = (
        f"{verdict.verdict.upper()}: {verdict.board}, {core_count_prefix}{verdict.core} at {verdict.clock_mhz:g} MHz"
    )
    if verdict.not_judged:
        heading += f"; not judged: {', '.join(verdict.not_judged)}"
    parts = [[heading, *(f"  - {reason}" for reason in verdict.reasons)], list(_format_metrics(verdict))]
    if verdict.budget:
        rows = [("primary path", verdict.budget.primary_us)]
        rows += [(delay.item, 0 - delay.us) for delay in verdict.budget.delays]
        rows.append(("margin", verdict.budget.margin_us))
        parts.append(["Causality, in us", *(f"  {item:<16}{us:>10,.1f}" for item, us in rows)])
    if include_profile and verdict.profile:
        lines = (f"  {function.cycles_per_sample:>10,.1f}  {function.name}" for function in verdict.profile)
        parts.append(["Cycles per sample over the whole stimulus", *lines])
    if verdict.assumptions:
        lines = (
            f"  {assumption.figure} = {assumption.value}: {assumption.reason}" for assumption in verdict.assumptions
        )
        parts.append(["Assumed", *lines])
    parts.append(list(verdict.notes))
    return "\n\n".join("\n".join(part) for part in parts if part)


def format_function_timing(timing: FunctionTiming) -> str:
    """Format `timing` for a terminal: the totals, then the functions with the most cycles."""
    lines = [
        f"{timing.function} on {timing.core}: {timing.cycles:,} modelled cycles, {timing.instructions:,} instructions, "
        f"{timing.stack_bytes:,} bytes of stack",
        *(f"  - {note}" for note in timing.notes),
        "",
        f"{'cycles':>14} {'share':>6} {'calls':>10}  function",
    ]
    for function in timing.profile[:_PROFILED_FUNCTION_COUNT]:
        fraction = function.cycles / timing.cycles
        lines.append(f"{function.cycles:>14,} {fraction:>6.1%} {function.calls:>10,}  {function.name}")
    return "\n".join(lines)


def _format_cycles(verdict: Verdict) -> Iterator[str]:
    yield (
        f"{'Interrupt':<12}{verdict.worst_cycles:,} modelled cycles at worst, {verdict.mean_cycles:,.0f} on average; "
        f"deadline {verdict.deadline_cycles:,}, of which {verdict.reserve:.0%} is reserve"
    )
    yield f"{'Load':<12}interrupt {verdict.interrupt_load:.1%}, background {verdict.background_load:.1%}"
    for task in verdict.tasks:
        outcome = f"{task.missed:,} missed" if task.missed else f"done in {task.worst_response_ms:,.1f} ms"
        load = f"{task.load:.1%}" + (f" ({task.peak_load:.1%} on changing noise)" if task.peak_load else "")
        if task.deadline_ms is None:
            yield f"{task.name:<11} load {load}, {task.worst_cycles:,} cycles at worst, no deadline given"
            continue
        label = task.name.capitalize() if task.name.isalpha() else task.name
        line = f"{label:<11} load {load}, {outcome}, deadline {task.deadline_ms:,.1f} ms"
        yield line + (f"; follows a change of noise within {task.reaction_ms:,.0f} ms" if task.reaction_ms else "")
        for job_kind in task.job_kinds:
            cost = f"{job_kind.worst_cycles:,} cycles, load {job_kind.load:.1%}" if job_kind.jobs else "not reached"
            yield f"{'':<14}{job_kind.name}: {cost}"


def _format_metrics(verdict: AnyVerdict) -> Iterator[str]:
    if isinstance(verdict, Verdict):
        yield from _format_cycles(verdict)
    else:
        yield f"{'Timing':<12}not checked"
    for label, kind, total in (("Flash", "flash", verdict.flash_bytes), ("RAM", "ram", verdict.ram_bytes)):
        regions = ", ".join(f"{u.name} {u.used_bytes / u.size_bytes:.0%}" for u in verdict.memory if u.kind == kind)
        stack = f" with {verdict.stack_bytes:,} of stack" if kind == "ram" and verdict.stack_bytes is not None else ""
        yield f"{label:<12}" + (f"{total:,} bytes{stack} ({regions})" if regions else "not checked")
    designed_samples = verdict.design_latency_samples
    design = "" if designed_samples is None else f", designed for {designed_samples:.2f}"
    latency = "not judged" if "latency" in verdict.not_judged else f"{verdict.latency_samples:.2f} samples{design}"
    yield f"{'Latency':<12}{latency}"
