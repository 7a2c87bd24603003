import pytest

from firmware_gen.toolchain import cross_compile
from hw_sim import SimulationError
from hw_sim.function import time_function
from hw_sim.machine import Machine

SOURCE = """
#include <stdint.h>
#define DEMCR (*(volatile uint32_t *)0xE000EDFC)
#define DWT_CTRL (*(volatile uint32_t *)0xE0001000)
#define DWT_CYCCNT (*(volatile uint32_t *)0xE0001004)
void configure(uint32_t trace, uint32_t count) { DEMCR = trace << 24; DWT_CTRL = count; }
void set_count(uint32_t count) { DWT_CYCCNT = count; }
uint32_t get_count(void) { return DWT_CYCCNT; }
void spin(int n) { __asm__ volatile("1: subs %0, #1\\n bne 1b" : "+l"(n) : : "cc", "memory"); }
uint32_t time_spin(int n) { const uint32_t start = DWT_CYCCNT; spin(n); return DWT_CYCCNT - start; }
void delay(uint32_t cycles) { const uint32_t start = DWT_CYCCNT; while (DWT_CYCCNT - start < cycles) {} }
"""


@pytest.fixture(scope="module")
def elf():
    return cross_compile({"source.c": SOURCE}, "cortex-m4")


@pytest.fixture
def machine(elf):
    return Machine(elf, "cortex-m4")


@pytest.mark.parametrize(("trace", "count", "expected"), [(1, 1, 3000), (0, 1, 0), (1, 0, 0)])
def test_counts_only_with_both_enable_bits(machine, trace, count, expected):
    """Arm's manual: a subtraction takes 1 cycle, and a short taken branch 2."""
    machine.call_function("configure", trace, count)
    assert machine.call_function("time_spin", 1001).value - machine.call_function("time_spin", 1).value == expected


def test_written_value_advances_through_idle_time_wraps_and_holds_when_stopped(machine):
    machine.call_function("configure", 1, 1)
    machine.call_function("set_count", 0xFFFF_FF00)
    machine.add_idle_cycles(0x100 + 5000)
    machine.call_function("configure", 1, 0)
    machine.call_function("spin", 1000)
    assert 5000 < machine.call_function("get_count").value < 5030


def test_delay_loop_ends_or_names_the_stopped_counter(machine):
    with pytest.raises(SimulationError, match="It reads DWT_CYCCNT, which is stopped"):
        machine.call_function("delay", 100, limit_instructions=1000)
    machine.call_function("configure", 1, 1)
    assert 10_000 <= machine.call_function("delay", 10_000).cycles < 10_030


def test_counter_runs_for_a_function_whose_main_would_have_enabled_it(elf):
    assert 10_000 <= time_function(elf, "cortex-m4", "delay", [10_000], limit_instructions=20_000).cycles < 10_030
