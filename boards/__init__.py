"""Board files and cores: hardware parameters, section placement and audio latency."""

from boards.cores import CORES, SIZING_CORE, Architecture, Core, get_cycle_factor
from boards.delay import Latency, compute_latency
from boards.errors import BoardError
from boards.loader import list_board_names, load_board
from boards.placement import SECTION_ROLES, RegionUse, place_sections
from boards.schema import Assumption, Board, Cache, Converter, Region, Role

__all__ = [
    "CORES",
    "SECTION_ROLES",
    "SIZING_CORE",
    "Architecture",
    "Assumption",
    "Board",
    "BoardError",
    "Cache",
    "Converter",
    "Core",
    "Latency",
    "Region",
    "RegionUse",
    "Role",
    "compute_latency",
    "get_cycle_factor",
    "list_board_names",
    "load_board",
    "place_sections",
]
