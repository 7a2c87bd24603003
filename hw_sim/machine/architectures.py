"""What differs between Arm and RISC-V in starting a function and reading its code."""

from collections.abc import Callable
from dataclasses import dataclass

import unicorn
from unicorn import arm_const, riscv_const
from unicorn.unicorn_py3.unicorn import Uc

from boards import Core
from hw_sim.decode import riscv, thumb
from hw_sim.decode.instruction import Instruction


@dataclass(frozen=True)
class InstructionSet:
    """The decoder and the calling convention of one architecture."""

    get_instruction_size: Callable[[bytes], int]
    decode_instruction: Callable[[bytes, frozenset[str], bool], Instruction]
    disassemble_instruction: Callable[[bytes], tuple[str, str]]
    mode_bit: int  # set in every address that is jumped to
    stack_register: int
    stack_alignment: int
    link_registers: tuple[int, ...]  # those that a function or an interrupt handler returns through
    argument_registers: tuple[int, ...]
    float_argument_registers: tuple[int, ...] = ()
    presets: tuple[tuple[int, int], ...] = ()  # other registers, and their values at each call


INSTRUCTION_SETS = {
    "Arm": InstructionSet(
        thumb.get_instruction_size,
        thumb.decode_instruction,
        thumb.disassemble_instruction,
        mode_bit=1,
        stack_register=arm_const.UC_ARM_REG_SP,
        stack_alignment=8,
        link_registers=(arm_const.UC_ARM_REG_LR,),
        argument_registers=tuple(range(arm_const.UC_ARM_REG_R0, arm_const.UC_ARM_REG_R4)),
        float_argument_registers=tuple(range(arm_const.UC_ARM_REG_S0, arm_const.UC_ARM_REG_S16)),
    ),
    "RISC-V": InstructionSet(
        riscv.get_instruction_size,
        riscv.decode_instruction,
        riscv.disassemble_instruction,
        mode_bit=0,
        stack_register=riscv_const.UC_RISCV_REG_SP,
        stack_alignment=16,
        link_registers=(riscv_const.UC_RISCV_REG_RA, riscv_const.UC_RISCV_REG_MEPC),
        argument_registers=tuple(range(riscv_const.UC_RISCV_REG_A0, riscv_const.UC_RISCV_REG_A7 + 1)),
        presets=((riscv_const.UC_RISCV_REG_MSTATUS, 0x1800),),  # MRET stays in machine mode
    ),
}

_TRANSLATION_BUFFER_BYTES = 1 << 27


def open_emulator(core: Core, global_pointer: int) -> Uc:
    """Return a unicorn emulator for `core`, with no memory. `global_pointer` initialises gp on RISC-V."""
    if core.architecture == "Arm":
        emulator = Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)  # UC_MODE_MCLASS would force an M33
        model = getattr(arm_const, f"UC_CPU_ARM_{core.unicorn_cpu}")
    else:
        emulator = Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
        model = getattr(riscv_const, f"UC_CPU_RISCV32_{core.unicorn_cpu}")
    emulator.ctl_set_cpu_model(model)
    emulator.ctl_set_tcg_buffer_size(_TRANSLATION_BUFFER_BYTES)
    emulator.ctl_exits_enabled(True)  # and none is set: an end address would be translated afresh on every run
    if core.architecture == "RISC-V":
        emulator.reg_write(riscv_const.UC_RISCV_REG_GP, global_pointer)
    return emulator
