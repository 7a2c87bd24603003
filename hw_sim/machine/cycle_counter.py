"""The Cortex-M's DWT cycle counter. Its registers are memory, updated before each access to a system register."""

import ctypes

from hw_sim.machine.address_space import AddressSpace
from hw_sim.native import compile_inline, define_struct, make_pointer_cast

SYSTEM_REGISTERS_START = 0xE000_0000
_DWT_CTRL, _DEMCR = 0xE000_1000, 0xE000_EDFC
_CYCCNTENA = 1
_TRCENA = 1 << 24 << 32  # DEMCR is the upper half of its doubleword


@define_struct
class _Doubleword(ctypes.Structure):
    value: int


@define_struct
class CycleCounter(ctypes.Structure):
    dwt: int  # host address of DWT_CTRL, which DWT_CYCCNT follows
    debug: int  # host address of the doubleword that holds DEMCR
    updated_cycle: int
    idle_cycles: int  # time in which no context ran
    was_accessed_while_stopped: bool


as_cycle_counter = make_pointer_cast(CycleCounter)
_as_doubleword = make_pointer_cast(_Doubleword)


def create_cycle_counter(space: AddressSpace) -> CycleCounter:
    """Return the counter for the system registers in `space`. As after a reset, it is disabled."""
    return CycleCounter(space.view_memory(_DWT_CTRL, 8).ctypes.data, space.view_memory(_DEMCR - 4, 8).ctypes.data)


def enable_cycle_counter(counter: CycleCounter) -> None:
    """Set DEMCR.TRCENA and DWT_CTRL.CYCCNTENA."""
    _Doubleword.from_address(counter.dwt).value |= _CYCCNTENA
    _Doubleword.from_address(counter.debug).value |= _TRCENA


@compile_inline
def update_cycle_counter(counter: CycleCounter, executed_cycles: int, address: int) -> None:
    """Advance DWT_CYCCNT to the time of an access to `address`, if DEMCR.TRCENA and DWT_CTRL.CYCCNTENA are set."""
    now, dwt = executed_cycles + counter.idle_cycles, _as_doubleword(counter.dwt)
    is_running = dwt.value & _CYCCNTENA != 0 and _as_doubleword(counter.debug).value & _TRCENA != 0
    if is_running:
        dwt.value += (now - counter.updated_cycle) << 32  # the carry out of 32 bits is dropped, so it wraps
    counter.was_accessed_while_stopped = not is_running and address == _DWT_CTRL + 4
    counter.updated_cycle = now
