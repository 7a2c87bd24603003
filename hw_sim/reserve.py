"""The fraction of each deadline that is kept free, to cover a core model's measured underestimate."""

from boards import CORES, Board
from hw_sim.elf import Program
from hw_sim.spec import DEFAULT_RESERVE_FRACTION

_SYSTEM_BUS_RAM = range(0x2000_0000, 0x4000_0000)


def choose_reserve(core_name: str, program: Program | None = None) -> float:
    """Return the reserve for the core `core_name`, and for the addresses of the code of `program` if that is given."""
    return _choose_for_addresses(core_name, [code.address for code in program.code_sections] if program else [])


def estimate_board_reserve(board: Board) -> float:
    """Return the reserve of an image for `board` whose code fits the first memories of its placement."""
    regions = (board.get_role_regions("fast_code")[0], board.get_role_regions("code")[0])
    return _choose_for_addresses(board.core, [region.origin for region in regions])


def _choose_for_addresses(core_name: str, code_addresses: list[int]) -> float:
    if (core := CORES.get(core_name)) is None:
        return DEFAULT_RESERVE_FRACTION
    uses_system_bus = any(address in _SYSTEM_BUS_RAM for address in code_addresses)
    return max(core.reserve_fraction, core.system_bus_reserve_fraction * uses_system_bus)
