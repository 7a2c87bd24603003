"""Links an application and a port for a board, with each part in the fastest memory that can hold it."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from boards import SIZING_CORE, Board, Region, RegionUse, Role, place_sections
from boards.schema import ROLES, Placement
from firmware_gen.errors import CompileError
from firmware_gen.image.port import CONSOLE_BAUD, PORTS_DIRECTORY, Port, apply_port_settings, generate_port_sources
from firmware_gen.sources import Sources, merge_sources, render_template
from firmware_gen.toolchain import compile_objects, link_objects

# Reserved during placement. The verdict uses the stack depth that hw_sim then measures.
STACK_RESERVE_BYTES = 4096
# In each section, for alignment and for the veneers that the linker adds where one memory calls into another.
_SECTION_MARGIN_BYTES = 256
# Thumb-1 code for a Cortex-M0+ is 24% larger than the sizing core's, on a controller that adapts.
_CODE_GROWTH = 1.25
_SIZING_REGION_BYTES = 1 << 28
_UNUSED_ORIGINS = range(0xA000_0000, 0xE000_0000, 1 << 27)


@dataclass(frozen=True)
class Slots:
    """The two consecutive flash slots of store.h, each of `size_bytes`."""

    origin: int
    size_bytes: int


@dataclass(frozen=True)
class Image:
    """A linked ELF, and the inputs from which it can be rebuilt.

    If the board's core is not modelled, the ELF is for boards.SIZING_CORE, and only its section sizes are valid.
    """

    elf: bytes
    port_files: Sources  # everything but the library, and the linker script
    port: Port
    board: Board  # its placement narrowed to the memory that each part got
    slots: Slots | None = None  # None if `edge-anc update` cannot replace its parameters

    @property
    def flashable(self) -> bool:
        """Whether it has real drivers and real addresses. hw_sim checks its deadlines and its stack."""
        return self.port.why_not_flashable is None

    @property
    def package_files(self) -> dict[str, bytes]:
        """Path to content, for port/ and firmware.elf. An ELF for another core than the board's is left out."""
        files = {f"port/{name}": text.encode() for name, text in self.port_files.items()}
        return files | {"firmware.elf": self.elf} if self.board.is_core_modelled else files


def link_image(
    application: Sources,
    port: Port,
    board: Board,
    sample_rate: int,
    library: Sources | None = None,
    cc: str | None = None,
    baud: int = CONSOLE_BAUD,
) -> Image:
    """Compile and link `application`, `port` and `library` for `board`, at `sample_rate` Hz and `baud`.

    `application` defines main and app_sample (see port.h). `cc` names a GCC cross compiler. An image that is too large
    is still linked, in enlarged regions, so that it can be timed. If the board's core is not modelled, the bundled
    compiler links for boards.SIZING_CORE.
    """
    core, cc = (board.core, cc) if board.is_core_modelled else (SIZING_CORE, None)
    files = merge_sources([application, generate_port_sources(port, board, sample_rate, baud)])
    objects = compile_objects(merge_sources([files, library or {}]), core, cc, ["-include", "port_sections.h"])

    def link_with_script(script: str) -> bytes:
        # The bundled linker would ignore the script's ENTRY, and pad the file to pages of 64 KB.
        return link_objects(objects, core, cc, script, ["-Wl,-e,startup_reset", "-Wl,-z,max-page-size=4096"])

    sizes = estimate_section_bytes(link_with_script(_render_sizing_script(board)), board)
    slots = _place_slots(port, board.flash, sizes)
    sizes = {name: size + _SECTION_MARGIN_BYTES for name, size in sizes.items()}
    uses = place_sections(board, sizes, STACK_RESERVE_BYTES)
    role_regions = {role: use.region.name for use in uses for role in use.roles}
    script = _render_script(board, [use.region for use in uses], role_regions, slots)
    try:
        elf = link_with_script(script)
    except CompileError:
        if not any(use.shortfall_bytes for use in uses):
            raise
        elf = link_with_script(_render_script(board, _enlarge_regions(uses, board.memory), role_regions, slots))
        if board.is_core_modelled:
            port = replace(port, why_not_flashable=f"it does not fit the memory of {board.name}")
    placement = Placement.model_validate({role: [name] for role, name in role_regions.items()})
    timed_board = apply_port_settings(board).model_copy(update={"placement": placement})
    return Image(elf, files | {"link.ld": script}, port, timed_board, slots)


def estimate_section_bytes(elf: bytes, board: Board) -> dict[str, int]:
    """Return the size of each section of `elf` on the core of `board`. It is exact if that core is modelled."""
    growth = 1 if board.is_core_modelled else _CODE_GROWTH
    return {
        section.name: math.ceil(section["sh_size"] * (growth if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR else 1))
        for section in ELFFile(io.BytesIO(elf)).iter_sections()
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC
    }


def _place_slots(port: Port, flash: Region, section_bytes: Mapping[str, int]) -> Slots | None:
    """Return two slots at the end of `flash`, or None if they do not fit above the rest of the image."""
    if port.flash is None or not section_bytes.get(".parameters"):
        return None
    unit_bytes = port.flash.erase_bytes
    size_bytes = math.ceil((section_bytes[".slot"] + section_bytes[".parameters"]) / unit_bytes) * unit_bytes
    origin = min(flash.end, port.flash.addresses.stop) // unit_bytes * unit_bytes - 2 * size_bytes
    others = (size for name, size in section_bytes.items() if name not in (".slot", ".parameters", ".bss"))
    image_end = flash.origin + sum(size + _SECTION_MARGIN_BYTES for size in others)
    return Slots(origin, size_bytes) if origin >= max(image_end, port.flash.addresses.start) else None


def _render_script(
    board: Board, regions: Sequence[Region], role_regions: Mapping[Role, str], slots: Slots | None = None
) -> str:
    return render_template(
        PORTS_DIRECTORY / "link.ld.j2", board=board, regions=regions, role_regions=role_regions, slots=slots
    )


def _render_sizing_script(board: Board) -> str:
    """Return a script with one large flash and one large RAM, in which sections of any size link."""
    flash = board.flash.model_copy(update={"origin": 0, "size_bytes": _SIZING_REGION_BYTES})
    ram = board.get_role_regions("state")[0].model_copy(
        update={"origin": _SIZING_REGION_BYTES, "size_bytes": _SIZING_REGION_BYTES}
    )
    return _render_script(
        board, [flash, ram], {role: ram.name if role in ("stack", "state") else flash.name for role in ROLES}
    )


def _enlarge_regions(uses: Sequence[RegionUse], memory: Sequence[Region]) -> list[Region]:
    """Return the regions, each enlarged to hold its contents, and relocated if it would then overlap another."""
    regions, unused_origins = [], iter(_UNUSED_ORIGINS)
    for use in uses:
        region = use.region.model_copy(update={"size_bytes": max(use.region.size_bytes, use.used_bytes)})
        if region.end > 1 << 32 or any(region.origin < other.origin < region.end for other in memory):
            region = region.model_copy(update={"origin": next(unused_origins)})
        regions.append(region)
    return regions
