"""The files that make a package a library for CMake, Zephyr, PlatformIO and Arduino."""

import math
from pathlib import Path

from firmware_gen.image.linking import STACK_RESERVE_BYTES
from firmware_gen.sources import Sources, merge_sources, render_template

# As the image is timed. Some builds of clang keep a frame pointer at -O2, and the kernels need that register.
TIMED_FLAGS = ("-O2", "-fomit-frame-pointer")
_STACK_MARGIN = 1.25  # for another compiler than the one that was timed
_ZEPHYR_MAIN_STACK_BYTES = 1024  # Zephyr's default, which stays available to the application
_TEMPLATES = Path(__file__).with_name("templates")
_FILES = (
    "CMakeLists.txt",
    "library.json",
    "library.properties",
    "zephyr/CMakeLists.txt",
    "zephyr/Kconfig",
    "zephyr/module.yml",
)


def generate_build_system_files(
    library: Sources,
    name: str,
    version: str,
    *,
    timed: bool,
    checks_instruction_set: bool = True,
    stack_bytes: int | None = None,
) -> dict[str, bytes]:
    """Return path to content, for a package of `version` whose src/ holds `library` with the prefix `name`.

    With compiler flags that give slower code, a `timed` library fails to compile, and any other prints a message.
    Without `checks_instruction_set`, a core without Arm's DSP instructions or RISC-V's multiplier is accepted silently.
    `stack_bytes` is the library's stack depth, if it is known. The Zephyr module sizes and checks the main stack by it.
    """
    options = {"name": name, "timed": timed, "checks_instruction_set": checks_instruction_set}
    check = {f"{name}_flags.c": render_template(_TEMPLATES / "flags.c.j2", **options)}
    min_stack_bytes = stack_bytes and 256 * math.ceil(_STACK_MARGIN * stack_bytes / 256)
    values = {
        "name": name,
        "version": version,
        "flags": TIMED_FLAGS,
        "min_stack_bytes": min_stack_bytes,
        "main_stack_bytes": (min_stack_bytes or STACK_RESERVE_BYTES) + _ZEPHYR_MAIN_STACK_BYTES,
        "units": list_translation_units(merge_sources([library, check])),
    }
    files = {file: render_template(_TEMPLATES / f"{file}.j2", **values) for file in _FILES}
    files |= {f"src/{file}": text for file, text in check.items()}
    files[".gitattributes"] = render_template(_TEMPLATES / "gitattributes.j2")
    return {file: text.encode() for file, text in files.items()}


def list_translation_units(sources: Sources) -> list[str]:
    """Return the names of the .c files in `sources`, sorted."""
    return sorted(file for file in sources if file.endswith(".c"))
