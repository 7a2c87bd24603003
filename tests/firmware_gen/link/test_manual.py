"""The program that docs/monitor.md gives for a user's own firmware."""

import re
from pathlib import Path

import numpy as np
import pytest

from boards import load_board
from firmware_gen.measuring import build_measuring_firmware
from firmware_gen.toolchain import WARNINGS, compile_objects
from tests.firmware_gen.link.host_board import design_controller

MANUAL = Path(__file__).parents[3] / "docs/monitor.md"
CALLBACKS = """
static int read_byte(void *context) { return context ? 0 : -1; }
static bool write_byte(void *context, uint8_t byte) { return context && byte; }
"""


@pytest.mark.parametrize("library_kind", ["controller", "measuring"])
def test_the_program_compiles_with_either_library(library_kind):
    if library_kind == "controller":
        library = design_controller().sources
    else:
        library = build_measuring_firmware(np.tile([1.0, -1.0], 32), load_board("pico2"), 4000, 1, 1).library
    (program,) = re.findall(r"```c\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    headers = {name: text for name, text in library.items() if name.endswith(".h")}
    sources = headers | {"main.c": program + CALLBACKS}
    assert list(compile_objects(sources, "cortex-m4", None, WARNINGS)) == ["main.o"]
