"""The parameter types of a function, from the ELF's DWARF or from its mangled C++ name."""

import io
import re
from collections.abc import Iterator
from typing import Any, Literal

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct.core import ConstructError
from elftools.elf.elffile import ELFFile

from hw_sim.elf import Symbol

type ParameterType = Literal["int32", "int64", "float", "double"]

_FLOAT_ENCODING, _COMPLEX_ENCODING = 4, 3  # DW_ATE_float, DW_ATE_complex_float
_POINTER_TAGS = {"DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type"}
_ALIAS_TAGS = {"DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_restrict_type"}
_MANGLED_TYPES: dict[str, ParameterType] = {"f": "float", "d": "double", "x": "int64", "y": "int64"}
_MANGLED_PARAMETER = r"[PR][PKV]*[vbcahstijlmxyfd]|[bcahstijlmxyfd]"


def read_parameter_types(elf: bytes, function: Symbol) -> list[ParameterType] | None:
    """Return the types of the parameters of `function` in `elf`, with `this` first for a method.

    Return None if they are unknown, or if the function is variadic or passes or returns a structure by value.
    """
    try:
        for entry in _iterate_definitions(elf, function):
            return _read_dwarf_types(entry)
    except DWARFError, ELFError, ConstructError, KeyError, ValueError, AssertionError, NotImplementedError:
        pass  # debug information is optional, so a form that pyelftools cannot read is treated as absent
    return _read_mangled_types(function.name)


def _iterate_definitions(elf: bytes, function: Symbol) -> Iterator[Any]:
    file: Any = ELFFile(io.BytesIO(elf))
    if not file.get_section_by_name(".debug_info"):
        return
    dwarf = file.get_dwarf_info(follow_links=False)
    ranges = dwarf.get_aranges()
    offset = ranges.cu_offset_at_addr(function.address) if ranges and ranges.entries and function.address else None
    for unit in dwarf.iter_CUs() if offset is None else [dwarf.get_CU_at(offset)]:
        for entry in unit.iter_DIEs():
            start = entry.attributes.get("DW_AT_low_pc")
            if entry.tag != "DW_TAG_subprogram" or not start or start.value & ~1 != function.address:
                continue
            # The name excludes discarded functions, which are at address 0, and clones with fewer parameters.
            for key in ("DW_AT_linkage_name", "DW_AT_name"):
                if (owner := _find_attribute_owner(entry, key)) and owner.attributes[
                    key
                ].value == function.name.encode():
                    yield entry


def _find_attribute_owner(entry: Any, key: str) -> Any:
    """Return `entry` or the declaration that it refers to, whichever has the attribute `key`; or None."""
    while key not in entry.attributes:
        link = next((name for name in ("DW_AT_abstract_origin", "DW_AT_specification") if name in entry.attributes), "")
        if not link:
            return None
        entry = entry.get_DIE_from_attribute(link)
    return entry


def _read_dwarf_types(function: Any) -> list[ParameterType] | None:
    if _find_attribute_owner(function, "DW_AT_type") and not _classify_type(function):
        return None
    while "DW_AT_abstract_origin" in function.attributes:  # an out-of-line instance may omit or reorder parameters
        function = function.get_DIE_from_attribute("DW_AT_abstract_origin")
    types = []
    for child in function.iter_children():
        if child.tag in ("DW_TAG_formal_parameter", "DW_TAG_unspecified_parameters"):
            if (parameter_type := _classify_type(child)) is None:
                return None
            types.append(parameter_type)
    return types or None  # -g1 and assembly describe no parameters


def _classify_type(entry: Any) -> ParameterType | None:
    while owner := _find_attribute_owner(entry, "DW_AT_type"):
        entry = owner.get_DIE_from_attribute("DW_AT_type")
        if entry.tag in _POINTER_TAGS:
            return "int32"
        if entry.tag in ("DW_TAG_base_type", "DW_TAG_enumeration_type"):
            encoding = entry.attributes["DW_AT_encoding"].value if "DW_AT_encoding" in entry.attributes else None
            size_bytes = entry.attributes["DW_AT_byte_size"].value
            if encoding == _COMPLEX_ENCODING or size_bytes > 8 or (encoding == _FLOAT_ENCODING and size_bytes < 4):
                return None
            if encoding == _FLOAT_ENCODING:
                return "double" if size_bytes == 8 else "float"
            return "int64" if size_bytes == 8 else "int32"
        if entry.tag not in _ALIAS_TAGS:
            return None
    return None


def _read_mangled_types(name: str) -> list[ParameterType] | None:
    """Read a free function's built-in types. A nested name does not say whether the function has `this`."""
    if not (prefix := re.match(r"_ZL?(\d+)", name)):
        return None
    parameters = name[prefix.end() + int(prefix[1]) :]
    if not re.fullmatch(f"({_MANGLED_PARAMETER})+", parameters):
        return None
    return [_MANGLED_TYPES.get(code, "int32") for code in re.findall(_MANGLED_PARAMETER, parameters)]
