"""Read a linked 32-bit ELF: its sections, at their run and load addresses, and its symbols."""

import bisect
import difflib
import io
import re
import struct
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

from elftools.common.exceptions import ELFError
from elftools.construct.core import ConstructError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from boards import Architecture
from hw_sim.errors import SimulationError

_ARCHITECTURES: dict[str, Architecture] = {"EM_ARM": "Arm", "EM_RISCV": "RISC-V"}
_ARM_HARD_FLOAT_FLAG = 0x400  # EF_ARM_ABI_FLOAT_HARD
_MAX_SECTION_BYTES = 1 << 28
_LATER_ARM_VERSIONS = {16: "Armv8-M", 17: "Armv8-M", 21: "Armv8.1-M"}  # by Tag_CPU_arch


@dataclass(frozen=True)
class Section:
    """An allocated section. `size` is in bytes."""

    name: str
    address: int
    load_address: int  # where start-up code copies it from; equal to address if it runs in place
    size_bytes: int
    data: bytes  # empty if the section is only zeroed
    writable: bool
    executable: bool

    @property
    def stored(self) -> bool:
        """Whether it occupies space in the flashed image."""
        return bool(self.data)

    def contains_address(self, address: int) -> bool:
        """Return whether the run address `address` lies in this section."""
        return self.address <= address < self.address + self.size_bytes


@dataclass(frozen=True)
class Symbol:
    """A defined symbol. `size` is in bytes."""

    name: str
    address: int  # without Arm's Thumb bit
    size_bytes: int
    kind: Literal["function", "object", "label"]
    exported: bool


@dataclass(frozen=True)
class Program:
    """A parsed ELF executable."""

    architecture: Architecture
    version: str | None  # of Arm's architecture, if it is later than Armv7E-M
    float_argument_bytes: int  # the widest floating-point argument that its ABI passes in the FPU's registers
    sections: tuple[Section, ...]
    symbols: tuple[Symbol, ...]

    def get_symbol(self, name: str) -> Symbol:
        """Return the symbol `name`, which may be an unmangled C++ name. Raise SimulationError unless it is unique."""
        matches = [symbol for symbol in self.symbols if symbol.name == name] or self._find_mangled_symbols(name)
        matches = [symbol for symbol in matches if symbol.exported] or matches
        if not self.symbols:
            raise SimulationError(f"The ELF has no symbols, so {name} cannot be found. Link it without stripping.")
        if not matches:
            nearest = difflib.get_close_matches(name, {symbol.name for symbol in self.symbols}, n=1)
            remedy = f"Did you mean {nearest[0]}?" if nearest else "The compiler may have inlined or discarded it."
            raise SimulationError(f"The ELF has no symbol {name}. {remedy}")
        if len({symbol.address for symbol in matches}) > 1:
            raise SimulationError(f"The ELF has {len(matches)} static symbols named {name}. Rename the one you mean.")
        return matches[0]

    def find_symbol(self, *names: str) -> Symbol | None:
        """Return the first symbol with any of `names`, or None."""
        return next((symbol for symbol in self.symbols if symbol.name in names), None)

    def _find_mangled_symbols(self, name: str) -> list[Symbol]:
        parts = "".join(f"{len(part)}{re.escape(part)}" for part in name.split("::"))
        pattern = re.compile(rf"_ZNK?{parts}E" if "::" in name else rf"_ZL?{parts}")
        matches = {symbol.address: symbol for symbol in self.symbols if pattern.match(symbol.name)}
        if len(matches) > 1:
            choices = ", ".join(sorted(symbol.name for symbol in matches.values()))
            raise SimulationError(f"The ELF has {len(matches)} C++ functions named {name}. Choose one of: {choices}.")
        return list(matches.values())

    @property
    def section_bytes(self) -> dict[str, int]:
        """The size of each section, by name."""
        return {section.name: section.size_bytes for section in self.sections}

    @cached_property
    def code_sections(self) -> tuple[Section, ...]:
        """The sections that hold code. A function placed in .data does not make the linker flag it as executable."""
        functions = [symbol.address for symbol in self.symbols if symbol.kind == "function"]
        return tuple(s for s in self.sections if s.executable or (s.stored and any(map(s.contains_address, functions))))

    def find_function_at(self, address: int) -> Symbol:
        """Return the function that contains `address`; for bare assembly, the preceding label."""
        starts, functions = self._functions
        index = bisect.bisect_right(starts, address)
        return functions[index - 1] if index else Symbol("(unnamed)", 0, 0, "label", exported=False)

    def format_address(self, address: int) -> str:
        """Format a code address as `function+offset (address)`."""
        function = self.find_function_at(address)
        return f"{function.name}+{address - function.address:#x} ({address:#010x})"

    @cached_property
    def _functions(self) -> tuple[list[int], list[Symbol]]:
        functions: list[Symbol] = []
        for symbol in sorted(self.symbols, key=lambda s: (s.address, s.kind != "function", not s.exported)):
            inside_last = functions and symbol.address < functions[-1].address + max(functions[-1].size_bytes, 1)
            if (
                symbol.kind != "object"
                and not inside_last
                and any(s.contains_address(symbol.address) for s in self.code_sections)
            ):
                functions.append(symbol)
        return [function.address for function in functions], functions


def strip_clone_suffix(name: str) -> str:
    """Return the C name of a symbol to which the compiler has added a suffix, such as .constprop.0 or .llvm.123."""
    return name.partition(".")[0]


@lru_cache(maxsize=2)
def read_elf(elf: bytes) -> Program:
    """Parse the bytes of a linked 32-bit little-endian Cortex-M or RISC-V ELF, or raise SimulationError."""
    if not elf.startswith(b"\x7fELF"):
        raise SimulationError("The file is not an ELF. Give the linker's output, not a .bin or .hex made from it.")
    try:
        file = ELFFile(io.BytesIO(elf))
        architecture = _read_architecture(file)
        attributes = _read_arm_attributes(file)
        return Program(
            architecture,
            _LATER_ARM_VERSIONS.get(attributes.get("TAG_CPU_ARCH", 0)),
            _read_float_argument_bytes(file["e_flags"], architecture, attributes),
            tuple(_read_sections(file)),
            tuple(_read_symbols(file, architecture)),
        )
    except SimulationError:
        raise
    except (ELFError, ConstructError, struct.error, ValueError, OverflowError, AssertionError) as error:
        raise SimulationError("The ELF is corrupt or truncated. Link or copy it again.") from error


def _read_architecture(file: Any) -> Architecture:
    architecture = _ARCHITECTURES.get(file["e_machine"])
    if architecture is None or file.elfclass != 32 or not file.little_endian:
        order = "little" if file.little_endian else "big"
        raise SimulationError(
            f"The ELF is for {file.elfclass}-bit {order}-endian {file.get_machine_arch()}. "
            "Cross-compile it for a 32-bit little-endian Cortex-M or RISC-V core."
        )
    if file["e_type"] != "ET_EXEC":
        raise SimulationError("The ELF is an object file or a shared library. Link it into a static executable.")
    return architecture


def _read_float_argument_bytes(flags: int, architecture: Architecture, attributes: dict[str, Any]) -> int:
    if architecture == "Arm":
        return 8 * (attributes.get("TAG_ABI_VFP_ARGS") == 1 or bool(flags & _ARM_HARD_FLOAT_FLAG))
    return (0, 4, 8, 16)[flags >> 1 & 3]  # EF_RISCV_FLOAT_ABI


def _read_arm_attributes(file: Any) -> dict[str, Any]:
    for section in file.iter_sections("SHT_ARM_ATTRIBUTES"):
        for subsection in section.iter_subsections("aeabi"):
            for group in subsection.iter_subsubsections():
                tags = {attribute.tag: attribute.value for attribute in group.iter_attributes()}
                profile = tags.get("TAG_CPU_ARCH_PROFILE")
                if profile in (ord("A"), ord("R")) or (profile != ord("M") and tags.get("TAG_ARM_ISA_USE")):
                    raise SimulationError(
                        "The ELF is for an Arm core that is not a Cortex-M. Compile it with the right -mcpu."
                    )
                return tags
    return {}


def _read_sections(file: Any) -> list[Section]:
    segments = list(file.iter_segments("PT_LOAD"))
    sections = []
    for section in file.iter_sections():
        flags, address, size = section["sh_flags"], section["sh_addr"], section["sh_size"]
        if not flags & SH_FLAGS.SHF_ALLOC or flags & SH_FLAGS.SHF_TLS or not size:
            continue
        if size > _MAX_SECTION_BYTES or address + size > 1 << 32:
            raise SimulationError(
                f"The ELF's section {section.name} has {size:,} bytes at {address:#010x}. "
                f"The limit is {_MAX_SECTION_BYTES:,} bytes, within 32-bit addresses. Check the linker script."
            )
        zeroed = section["sh_type"] == "SHT_NOBITS"
        data = b"" if zeroed else section.data()
        if not zeroed and len(data) != size:
            raise ELFError(f"section {section.name} is truncated")
        load_offsets = [s["p_paddr"] - s["p_vaddr"] for s in segments if data and s.section_in_segment(section)]
        load_address = address + (load_offsets[0] if load_offsets else 0)
        writable, executable = bool(flags & SH_FLAGS.SHF_WRITE), bool(flags & SH_FLAGS.SHF_EXECINSTR)
        sections.append(Section(section.name, address, load_address, size, data, writable, executable))
    return sections


def _read_symbols(file: Any, architecture: Architecture) -> list[Symbol]:
    kinds: dict[str, Literal["function", "object", "label"]]
    kinds = {"STT_FUNC": "function", "STT_OBJECT": "object", "STT_NOTYPE": "label"}
    symbols = []
    for table in file.iter_sections("SHT_SYMTAB"):
        for symbol in table.iter_symbols():
            kind = kinds.get(symbol["st_info"]["type"])
            is_assembler_local = not symbol.name or symbol.name.startswith(("$", ".L"))
            if kind is None or is_assembler_local or symbol["st_shndx"] == "SHN_UNDEF":
                continue
            address = symbol["st_value"] & ~1 if kind == "function" and architecture == "Arm" else symbol["st_value"]
            exported = symbol["st_info"]["bind"] != "STB_LOCAL"
            symbols.append(Symbol(symbol.name, address, symbol["st_size"], kind, exported))
    return symbols
