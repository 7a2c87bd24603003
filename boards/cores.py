"""The modelled processor cores. A new entry in CORES also needs a timing model in hw_sim/cores/."""

import re
from dataclasses import dataclass
from typing import Literal

type Architecture = Literal["Arm", "RISC-V"]


@dataclass(frozen=True, kw_only=True)
class Core:
    """What the compiler, the resource estimate and the simulator need to know about one core."""

    name: str
    architecture: Architecture
    extensions: frozenset[str] = frozenset()  # beyond Armv7E-M with FPv4-SP, or beyond RV32IMC
    zig_flags: str  # the target options of `zig cc`, separated by spaces
    gcc_flags: str
    cycle_factor: float  # multiplies the core-independent cycle estimate of a controller
    unicorn_cpu: str  # unicorn's name for a CPU with this instruction set
    # Hardware overhead of an interrupt at zero wait states, without the handler's own instructions.
    interrupt_entry_cycles: int
    interrupt_exit_cycles: int
    interrupt_frame_bytes: int = 0
    interrupt_float_cycles: int = 0  # added for entry and exit together if both contexts use the FPU
    # At least the timing model's largest underestimate in docs/results/timing-accuracy.md.
    reserve_fraction: float = 0.1
    system_bus_reserve_fraction: float = 0.0  # if code runs from RAM at 0x20000000, which the core fetches more slowly


def _define_cortex_m(
    model: str,
    *extensions: str,
    cycle_factor: float,
    interrupt_entry_cycles: int,
    interrupt_exit_cycles: int,
    reserve_fraction: float = 0.1,
    system_bus_reserve_fraction: float = 0.0,
) -> Core:
    # Soft float: the generated code uses only integers, so an interrupt never stacks the FPU's registers.
    return Core(
        name=f"cortex-{model}",
        architecture="Arm",
        extensions=frozenset(extensions),
        zig_flags=f"-target thumb-freestanding-eabi -mcpu=cortex_{model}+dsp",
        gcc_flags=f"-mthumb -mcpu=cortex-{model} -mfloat-abi=soft",
        cycle_factor=cycle_factor,
        unicorn_cpu=f"CORTEX_{model.upper()}",
        interrupt_entry_cycles=interrupt_entry_cycles,
        interrupt_exit_cycles=interrupt_exit_cycles,
        interrupt_frame_bytes=32,
        interrupt_float_cycles=34,
        reserve_fraction=reserve_fraction,
        system_bus_reserve_fraction=system_bus_reserve_fraction,
    )


CORES: dict[str, Core] = {
    core.name: core
    for core in (
        _define_cortex_m(
            "m4",
            cycle_factor=1.25,
            interrupt_entry_cycles=12,
            interrupt_exit_cycles=10,
            system_bus_reserve_fraction=0.25,
        ),
        _define_cortex_m(
            "m33", "armv8-m", "fpv5", cycle_factor=0.95, interrupt_entry_cycles=12, interrupt_exit_cycles=12
        ),
        _define_cortex_m(
            "m7",
            "fpv5",
            "double",
            cycle_factor=0.65,
            interrupt_entry_cycles=14,
            interrupt_exit_cycles=12,
            reserve_fraction=0.15,
        ),
        Core(
            name="cv32e40p",
            architecture="RISC-V",
            zig_flags="-target riscv32-freestanding-none -mcpu=generic_rv32+m+c+zicsr",
            gcc_flags="-march=rv32imc_zicsr -mabi=ilp32",
            cycle_factor=2.8,
            unicorn_cpu="SIFIVE_E31",
            interrupt_entry_cycles=6,
            interrupt_exit_cycles=0,  # the handler's own MRET is timed as an instruction
        ),
    )
}

# An image for a core that is not in CORES is linked for this one instead, only to size its sections.
SIZING_CORE = "cortex-m4"
# Pessimistic values of Core.cycle_factor for the cores that are not in CORES, by a pattern of the name.
_UNMODELLED_CYCLE_FACTORS = {
    r"cortex-m(52|55|85)": 1.5,  # These run the Cortex-M4's DSP instructions.
    r"cortex-(m3|m35p|[ar].*)|(xtensa|esp32|risc|rv32|cv32|hazard3).*": 4.0,  # Plain C, as on the CV32E40P.
}
# Armv6-M, which also lacks a 64-bit product, takes about six times the cycles of a Cortex-M4.
_SLOWEST_CYCLE_FACTOR = 8.0


def get_cycle_factor(core: str) -> float:
    """Return Core.cycle_factor for the core named `core`, or a pessimistic value if it is not in CORES."""
    if core in CORES:
        return CORES[core].cycle_factor
    factors = (factor for pattern, factor in _UNMODELLED_CYCLE_FACTORS.items() if re.fullmatch(pattern, core))
    return next(factors, _SLOWEST_CYCLE_FACTOR)
