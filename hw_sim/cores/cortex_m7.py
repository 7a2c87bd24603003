"""Cortex-M7 with a double-precision FPU: two instructions a cycle, in order, with branch prediction.

Arm publishes no timings for it. These are from jnk0le's measurements on an STM32H743 and LLVM's ARMScheduleM7.td.

An instruction passes through four execute stages. Addresses and shifted operands are needed in the first, most
operands in the second, addends in the third, and stored data in the fourth. The scoreboard holds the cycle in which
an instruction that needs the register in its first stage can issue.
"""

import ctypes

from hw_sim.cores.primitives import (
    Scoreboard,
    count_extra_transfers,
    count_quotient_bits,
    get_ready_cycle,
    set_ready_cycle,
)
from hw_sim.decode.instruction import FLAGS, Instruction, Kind, Step
from hw_sim.native import compile_callback, compile_inline, define_struct

# Two instructions issue together only if they share none of these.
_EVEN_WORDS, _ODD_WORDS, _STORE_OR_MULTIPLY, _SHIFTER, _FPU, _BRANCH, _FIRST_SLOT = (1 << bit for bit in range(7))
_ALL_UNITS = -1

_UNSEEN, _WEAKLY_TAKEN, _STRONGLY_TAKEN = 0, 3, 4  # a two-bit counter, from 1 to 4


@define_struct
class Pipeline(ctypes.Structure):
    now: int  # the first cycle in which nothing has issued
    free_units: int  # for a second instruction in the cycle before that
    narrow_count: int  # 16-bit instructions since the last taken branch, which let the fetch run ahead
    registers: Scoreboard
    loads: Scoreboard  # multipliers and shifting instructions lack the fast path from a word load
    # The first cycles in which the FPU takes each of these. A multiply-accumulate blocks the others.
    float_moves_from: int
    float_sums_from: int  # also for a move, load or store in the second slot
    float_accumulates_from: int
    float_addends: Scoreboard


@compile_inline
def _get_required_units(instruction: Instruction, step: Step) -> int:
    kind = instruction.kind
    if instruction.transfer_count > 1 and kind != Kind.IT:
        return _ALL_UNITS
    if kind in (Kind.DIVIDE, Kind.TABLE_BRANCH, Kind.SYSTEM, Kind.BARRIER, Kind.REFETCH):
        return _ALL_UNITS
    if kind == Kind.LOAD:
        return _ODD_WORDS if step.data_address & 4 else _EVEN_WORDS
    if kind in (Kind.STORE, Kind.MULTIPLY):
        return _STORE_OR_MULTIPLY
    if kind in (Kind.FLOAT, Kind.FLOAT_MULTIPLY, Kind.FLOAT_ACCUMULATE, Kind.FLOAT_DIVIDE):
        return _FPU | _FIRST_SLOT * instruction.double
    shifts = instruction.shifter_reads != 0 or instruction.shifted_constant
    return _SHIFTER * shifts | _FIRST_SLOT * (kind in (Kind.BITFIELD, Kind.DSP)) | _BRANCH * instruction.branches


@compile_inline
def _get_operands_ready_cycle(pipeline: Pipeline, instruction: Instruction) -> int:
    stage_1_reads = instruction.address_reads | instruction.shifter_reads
    stage_3_reads = instruction.accumulators if instruction.kind != Kind.DSP else 0
    stage_2_reads = instruction.reads & ~stage_1_reads & ~stage_3_reads
    if instruction.kind in (Kind.STORE, Kind.STORE_MULTIPLE, Kind.BRANCH):
        return max(
            get_ready_cycle(pipeline.registers, stage_1_reads), get_ready_cycle(pipeline.registers, stage_2_reads) - 3
        )
    cycle = max(
        get_ready_cycle(pipeline.registers, stage_1_reads), get_ready_cycle(pipeline.registers, stage_2_reads) - 1
    )
    if instruction.kind == Kind.MULTIPLY or instruction.shifter_reads:
        cycle = max(cycle, get_ready_cycle(pipeline.loads, stage_2_reads))
    return max(cycle, get_ready_cycle(pipeline.registers, stage_3_reads) - 2) if not instruction.floating else cycle


@compile_inline
def _issue_to_fpu(pipeline: Pipeline, instruction: Instruction, issue: int) -> int:
    """Return the cycle in which the FPU accepts an instruction that is otherwise ready in cycle `issue`."""
    kind = instruction.kind
    if kind == Kind.FLOAT_ACCUMULATE:
        issue = max(
            issue, pipeline.float_accumulates_from, get_ready_cycle(pipeline.float_addends, instruction.accumulators)
        )
        pipeline.float_moves_from, pipeline.float_sums_from = issue + 1, issue + 4
    elif kind == Kind.FLOAT or instruction.transfer_count > 1:
        issue = max(issue, pipeline.float_sums_from)
    elif kind not in (Kind.FLOAT_MULTIPLY, Kind.FLOAT_DIVIDE):
        issue = max(issue, pipeline.float_moves_from)
        if issue < min(pipeline.now, pipeline.float_sums_from):
            issue = pipeline.now
        pipeline.float_accumulates_from = issue + 1
    set_ready_cycle(pipeline.float_addends, instruction.writes, issue + 3)
    return issue


@compile_inline
def _count_issue_cycles(instruction: Instruction, step: Step) -> int:
    kind = instruction.kind
    if instruction.transfer_count > 1 and instruction.width:
        unaligned_store = kind == Kind.STORE_MULTIPLE and step.data_address & 4 != 0
        return (instruction.transfer_count + 1 + unaligned_store) // 2
    if instruction.width:
        return 4 if count_extra_transfers(instruction, step) and not step.skipped else 1
    if kind == Kind.DIVIDE:
        return 3 if step.skipped else 3 + instruction.signed + max(0, count_quotient_bits(step) + 1) // 2
    if kind == Kind.FLOAT_DIVIDE:
        return 30 if instruction.double else 16
    if instruction.double and kind != Kind.FLOAT_MOVE:
        return 8 if kind == Kind.FLOAT_ACCUMULATE else 5 if kind == Kind.FLOAT_MULTIPLY else 2
    return 8 if kind == Kind.REFETCH else 3 if kind in (Kind.SYSTEM, Kind.BARRIER) else 1


@compile_inline
def _get_result_stage(pipeline: Pipeline, instruction: Instruction, issue: int, paired: bool) -> int:
    kind = instruction.kind
    if instruction.width:
        return 2 if instruction.width == 4 else 3
    if instruction.floating:
        return 6 if kind == Kind.FLOAT_ACCUMULATE else 2 if instruction.writes <= FLAGS else 4
    if kind == Kind.MULTIPLY or instruction.saturates:
        return 3
    # Sums in the first slot, and shifts, run a stage early if their operands are there in time.
    simple_sum = kind == Kind.ADD and not paired and not instruction.shifted and not instruction.shifted_constant
    free_shift = kind == Kind.SHIFT and (not paired or pipeline.free_units & _SHIFTER != 0)
    return 1 if (simple_sum or free_shift) and get_ready_cycle(pipeline.registers, instruction.reads) <= issue else 2


@compile_inline
def _count_misprediction_cycles(pipeline: Pipeline, instruction: Instruction, step: Step, issue: int) -> int:
    history = instruction.history
    if instruction.kind != Kind.BRANCH:  # predicted to have the same target as last time
        instruction.history = step.next_address
        return 0 if step.next_address == history else 6
    if step.taken:
        instruction.history = _WEAKLY_TAKEN if history == _UNSEEN else min(history + 1, _STRONGLY_TAKEN)
    elif history != _UNSEEN:
        instruction.history = max(history - 1, 1)
    if step.taken == (history >= _WEAKLY_TAKEN):
        return 0
    if not instruction.conditional:
        return 4
    return 6 if get_ready_cycle(pipeline.registers, instruction.reads) < issue else 8


@compile_callback
def time_instruction(pipeline: Pipeline, instruction: Instruction, step: Step) -> int:
    """Advance `pipeline` by `instruction`, executed as `step`, and return the cycles added at zero wait states."""
    started, units = pipeline.now, _get_required_units(instruction, step)
    can_pair = pipeline.free_units != 0 and not units & ~pipeline.free_units
    issue = max(started - can_pair, _get_operands_ready_cycle(pipeline, instruction))
    if instruction.floating:
        issue = _issue_to_fpu(pipeline, instruction, issue)
    paired = issue < started
    last = issue + _count_issue_cycles(instruction, step) - 1
    if instruction.branches and (instruction.kind == Kind.BRANCH or step.taken):
        last += _count_misprediction_cycles(pipeline, instruction, step, issue)

    stage = _get_result_stage(pipeline, instruction, issue, paired)
    set_ready_cycle(pipeline.registers, instruction.updates, last + 1)
    set_ready_cycle(pipeline.registers, instruction.writes & ~FLAGS, last + stage)
    set_ready_cycle(pipeline.registers, instruction.writes & FLAGS, last + 2)
    set_ready_cycle(pipeline.loads, instruction.writes, last + 2 if instruction.width else 0)
    narrow_count = pipeline.narrow_count + (instruction.size == 2)
    full = paired or last > issue or (step.taken and narrow_count < 2)
    pipeline.free_units = 0 if full else ~(units | _FIRST_SLOT)
    pipeline.narrow_count = 0 if step.taken else narrow_count
    pipeline.now = last + 1
    return pipeline.now - started
