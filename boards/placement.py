"""Assign the sections of an image to a board's memory regions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from boards.schema import ROLES, Board, Region, Role

# The sections of an image. Any other, such as the start-up code's, stays in flash.
SECTION_ROLES: dict[str, Role] = {
    ".text": "code",
    ".fast_code": "fast_code",
    ".fast_data": "fast_data",
    ".rodata": "tables",
    ".parameters": "tables",
    ".data": "state",
    ".bss": "state",
}


@dataclass(frozen=True)
class RegionUse:
    """The roles assigned to one region, and the bytes that they occupy."""

    region: Region
    roles: tuple[Role, ...]
    used_bytes: int

    @property
    def shortfall_bytes(self) -> int:
        return max(0, self.used_bytes - self.region.size_bytes)


def place_sections(board: Board, section_bytes: Mapping[str, int], stack_bytes: int) -> tuple[RegionUse, ...]:
    """Assign each role to a region of `board`, and return the use of every flash and RAM region.

    `section_bytes` maps section names to sizes. In the order of ROLES, each role gets the first of its regions that
    leaves enough capacity for the rest. If no assignment fits, the one with the smallest overflow is returned. Flash
    stores every section except .bss, whatever its run address.
    """
    sizes = {
        role: sum(size for name, size in section_bytes.items() if SECTION_ROLES.get(name) == role) for role in ROLES
    }
    sizes["stack"] = stack_bytes
    stored_bytes = sum(size for name, size in section_bytes.items() if name != ".bss")

    def compute_uses(role_regions: Sequence[Region]) -> Iterator[RegionUse]:
        for region in board.memory:
            roles = tuple(role for role, assigned in zip(ROLES, role_regions, strict=True) if assigned is region)
            if region.kind != "peripheral":
                yield RegionUse(
                    region, roles, stored_bytes if region.kind == "flash" else sum(map(sizes.__getitem__, roles))
                )

    candidates = (tuple(compute_uses(role_regions)) for role_regions in product(*map(board.get_role_regions, ROLES)))
    return min(candidates, key=lambda candidate: sum(use.shortfall_bytes for use in candidate))
