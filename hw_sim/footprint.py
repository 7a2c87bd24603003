"""The memory layout of an image on a board."""

from itertools import groupby

from boards import SECTION_ROLES, Board, Region, RegionUse, place_sections
from hw_sim.elf import Program, Section
from hw_sim.spec import TimingSpec

_STACK_TOP_SYMBOLS = ("_estack", "__StackTop", "__stack", "_stack_top", "startup_stack_top")


def compute_memory_use(spec: TimingSpec, program: Program, board: Board, stack_bytes: int) -> tuple[RegionUse, ...]:
    """Return the use of each flash and RAM region of `board` by `program` and a stack of `stack_bytes`.

    If `spec.firmware.movable`, sections are placed as a build for `board` would place them. Otherwise they stay at
    their linked addresses.
    """
    if spec.firmware.movable:
        return place_sections(board, program.section_bytes, stack_bytes)
    spans = [(section.address, section.size_bytes) for section in program.sections]
    spans += [(s.load_address, s.size_bytes) for s in program.sections if s.load_address != s.address]
    stack_region, uses = find_stack_region(program, board), []
    for region in (region for region in board.memory if region.kind != "peripheral"):
        inside = [(start, size) for start, size in spans if region.origin <= start < region.end]
        used_bytes = sum(size for _, size in inside)
        if (end := max((start + size for start, size in inside), default=0)) > region.end:
            used_bytes = max(used_bytes, end - region.origin)  # a gap before the last section is not free for it
        uses.append(RegionUse(region, (), used_bytes + stack_bytes * (region is stack_region)))
    return tuple(uses)


def find_stack_region(program: Program, board: Board) -> Region:
    """Return the RAM that a linker script's symbol for the top of the stack is in, or else the board's own choice."""
    top = program.find_symbol(*_STACK_TOP_SYMBOLS)
    regions = (r for r in board.memory if top and r.kind == "ram" and r.origin < top.address <= r.end)
    return next(regions, board.get_role_regions("stack")[0])


def build_emulated_memory(spec: TimingSpec, program: Program, board: Board) -> list[Region]:
    """Return regions at the addresses of `program`, with the timing of the regions that `board` would assign.

    The peripherals are those of `spec.board`, because the image's port drives those.
    """
    if not spec.firmware.movable:
        return list(board.memory)

    def map_section_regions(target_board: Board) -> dict[str, Region]:
        uses = compute_memory_use(spec, program, target_board, spec.firmware.main_stack_bytes)
        by_role = {role: use.region for use in uses for role in use.roles}
        return {name: by_role[role] for name, role in SECTION_ROLES.items()}

    linked_regions, timed_regions = map_section_regions(spec.board), map_section_regions(board)

    def get_section_regions(section: Section) -> tuple[Region, Region]:
        return linked_regions.get(section.name, spec.board.flash), timed_regions.get(section.name, board.flash)

    regions = []
    for (linked, timed), group in groupby(
        sorted(program.sections, key=lambda section: section.address), get_section_regions
    ):
        sections = list(group)
        start, end = sections[0].address, sections[-1].address + sections[-1].size_bytes
        regions.append(timed.model_copy(update={"kind": linked.kind, "origin": start, "size_bytes": end - start}))
    return regions + [region for region in spec.board.memory if region.kind == "peripheral"]
