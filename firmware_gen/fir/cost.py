"""A cycle and memory model of the FIR, and the choice of the cheapest layout."""

from dataclasses import dataclass

from firmware_gen.fir.bank import check_size
from firmware_gen.fir.layout import RUNS, Layout, list_layouts
from firmware_gen.fir.schedule import build_schedule

# A further level costs RAM and slows a switch, so it must scale the cycles by less than this factor.
_LEVEL_COST_FACTOR = 0.95
# A level's code grows with its partitions.
_MAX_PARTITIONS = 64


@dataclass(frozen=True)
class Estimate:
    """Modelled Cortex-M4 cycles of fir_process at zero wait states, and memory."""

    mean_cycles: int
    worst_cycles: int
    switch_cycles: int
    """The worst sample during a crossfade."""
    flash_bytes: int
    """Code, tables and the bank."""
    ram_bytes: int
    """One fir_t."""
    filter_bytes: int
    """One fir_filter_t, which is RAM for each filter that is loaded on the device."""


def estimate(taps: int, outputs: int, filters: int, loadable: bool = False, crossfades: bool = False) -> Estimate:
    """Return the cost of generate_fir's output for a bank of shape [`filters`][`outputs`][`taps`].

    `loadable` and `crossfades` are as for generate_fir_engine.
    """
    check_size(taps, outputs, filters)
    layout = choose_layout(taps, outputs)
    slot_count = count_slots(filters, loadable or crossfades)
    steady = _estimate_cycles(layout, outputs, 1)
    filter_bytes = outputs * _compute_response_bytes(layout)
    return Estimate(
        round(sum(steady) / len(steady)),
        round(max(steady)),
        round(max(_estimate_cycles(layout, outputs, slot_count))),
        _estimate_program_bytes(layout, outputs, slot_count, loadable) + filters * filter_bytes,
        _compute_state_bytes(layout, outputs, slot_count),
        filter_bytes,
    )


def count_slots(filter_count: int, is_replaceable: bool) -> int:
    """Return the number of crossfade slots: 2 if the filter can change at run time, otherwise 1."""
    return 2 if filter_count > 1 or is_replaceable else 1


def choose_layout(tap_count: int, output_count: int) -> Layout:
    """Return the layout with the lowest sum of mean and worst-case cycles for this filter size.

    The mean takes time from background jobs and the worst case sets the deadline, so both count.
    """

    def compute_cost(layout: Layout) -> float:
        cycles = _estimate_cycles(layout, output_count, 1)
        return (sum(cycles) / len(cycles) + max(cycles)) / _LEVEL_COST_FACTOR ** len(layout.levels)

    usable = (
        layout for layout in list_layouts(tap_count) if all(v.partition_count <= _MAX_PARTITIONS for v in layout.levels)
    )
    return min(usable, key=compute_cost)


def _estimate_cycles(layout: Layout, output_count: int, slot_count: int) -> list[float]:
    """Return the cycles of each sample of a period. The constants are fitted to hw_sim, with both compilers."""
    fixed = 28 + (50 if layout.levels else 0) + (slot_count - 1) * (70 + 20 * output_count)
    output_cycles = 100 + 3.25 * layout.run_taps + 6 * len(layout.levels)
    jobs = build_schedule(layout, output_count)
    return [fixed + job.shared_cycles + slot_count * output_count * (output_cycles + job.output_cycles) for job in jobs]


def _estimate_program_bytes(layout: Layout, output_count: int, slot_count: int, loadable: bool) -> int:
    head = 850 + 9 * layout.run_taps + 100 * output_count * slot_count + 300 * (slot_count - 1) + 800 * loadable
    if not layout.levels:
        return head
    levels = sum(700 + 28 * level.partition_count for level in layout.levels)
    return head + 1500 + 100 * output_count + 1700 * loadable + 16 * layout.period + levels


def _compute_response_bytes(layout: Layout) -> int:
    head = 20 + RUNS * (2 * layout.run_taps + 4)
    return head + sum(4 + 4 * level.block_size * level.partition_count for level in layout.levels)


def _compute_state_bytes(layout: Layout, output_count: int, slot_count: int) -> int:
    slot_bytes = 4 + output_count * (32 + sum(16 * level.block_size for level in layout.levels))
    delay_line_bytes = sum(
        4 + 8 * (level.block_size + (level.block_size + 1) * level.partition_count) for level in layout.levels
    )
    return (
        104
        + 16 * layout.head_pairs
        + slot_count * slot_bytes
        + delay_line_bytes
        + (8 * layout.period if layout.levels else 0)
    )
