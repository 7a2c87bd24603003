"""No compiler option inserts code into the assembly kernels, where it would overwrite their arguments."""

import io

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from firmware_gen.fir import generate_fir
from firmware_gen.net import compile_model
from firmware_gen.toolchain import compile_objects
from tests.firmware_gen.net.graphs import ModelBuilder
from tests.tools import require_program


def make_network_sources():
    builder = ModelBuilder("int8")
    x = builder.add_convolution(builder.add_input((1, 1, 8, 4)), 4, (1, 1))
    return compile_model(builder.write_tflite(x))


def make_fir_sources():
    sources = generate_fir(np.ones((1, 1, 64)), "fir", 16_000)
    return {name: text for name, text in sources.items() if name.endswith((".h", "_arm.c"))}


def compile_function(sources, name_suffix, flags):
    """The machine code from gcc with `flags`, of the function whose name ends in `name_suffix`."""
    (content,) = compile_objects(sources, "cortex-m4", require_program("arm-none-eabi-gcc"), flags).values()
    sections = ELFFile(io.BytesIO(content)).iter_sections("SHT_PROGBITS")
    (section,) = (
        section for section in sections if section.name.startswith(".text") and section.name.endswith(name_suffix)
    )
    return section.data()


@pytest.mark.parametrize(
    ("make_sources", "name_suffix"), [(make_network_sources, "_multiply"), (make_fir_sources, "_compute_head")]
)
def test_instrumentation_leaves_the_machine_code_unchanged(make_sources, name_suffix):
    sources, flags = make_sources(), ["-fstack-protector-all", "-finstrument-functions", "-fprofile-arcs"]
    assert compile_function(sources, name_suffix, flags) == compile_function(sources, name_suffix, [])
