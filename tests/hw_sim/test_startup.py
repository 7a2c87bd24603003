"""Static constructors and --init."""

import pytest

from firmware_gen.toolchain import cross_compile
from hw_sim import SimulationError
from hw_sim.function import time_function
from tests.hw_sim.test_arguments import compile_with_gcc

SOURCE = """
int order;
static void append(int digit) { order = 10 * order + digit; }
__attribute__((constructor(200))) static void construct_second(void) { append(2); }
__attribute__((constructor)) static void construct_third(void) { append(3); }
__attribute__((constructor(101))) static void construct_first(void) { append(1); }
void init_a(void) { append(4); }
void init_b(void) { append(5); }
void init_hardware(void) { *(volatile int *)0x40000000 = 1; }
int get_order(void) { return order; }
int main(void) { return 0; }
"""
CPP_SOURCE = """
struct Filter { volatile int tap_count; Filter(int count) { tap_count = count; } };
struct Codec { Codec() { *(volatile int *)0x40000000 = 1; } };
Filter filter(64);
__attribute__((init_priority(101))) Codec codec;
int get_tap_count() { return filter.tap_count; }
int main() { return 0; }
"""
SCRIPT = """SECTIONS {
    . = 0x10000; .text : { KEEP(*source.o(.text*)) . = ALIGN(4);
        __init_array_start = .; KEEP(*(SORT(.init_array.*))) KEEP(*(.init_array)) __init_array_end = .; }
    . = 0x20000000; .bss : { *(.bss* .sbss* .data* .sdata*) }
}"""


@pytest.fixture(scope="module")
def elf(tmp_path_factory):
    return compile_with_gcc(tmp_path_factory.mktemp("startup"), SOURCE, "-mcpu=cortex-m4")


def test_constructors_run_by_priority_and_then_each_init_in_order(elf):
    timing = time_function(elf, "cortex-m4", "get_order", init=["init_b", "init_a", "init_b"])
    assert (timing.value, timing.notes) == (123545, ())
    assert [function.name for function in timing.profile] == ["get_order"]
    assert timing.cycles == time_function(elf, "cortex-m4", "get_order").cycles


def test_constructor_table_inside_another_section_is_found():
    elf = cross_compile({"source.c": SOURCE}, "cv32e40p", linker_script=SCRIPT, flags=["-O0"])
    assert time_function(elf, "cv32e40p", "get_order").value == 123


def test_faulting_constructor_is_reported_and_the_others_run(tmp_path):
    elf = compile_with_gcc(tmp_path, CPP_SOURCE, "-mcpu=cortex-m4 -x c++ -fno-exceptions")
    timing = time_function(elf, "cortex-m4", "get_tap_count")
    assert timing.value == 64
    assert len(timing.notes) == 1
    assert timing.notes[0].startswith("A static constructor was abandoned")
    assert "writes 0x40000000" in timing.notes[0]


def test_faulting_init_is_an_error(elf):
    with pytest.raises(SimulationError, match="init_hardware faults"):
        time_function(elf, "cortex-m4", "get_order", init=["init_hardware"])
