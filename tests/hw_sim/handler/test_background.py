"""--background, with work whose cost is known in advance: a loop iteration is 3 cycles on a Cortex-M4."""

import pytest

from boards import load_board
from firmware_gen.toolchain import cross_compile
from hw_sim.handler import HandlerOptions, check_handler
from hw_sim.main_loop import BackgroundFunction

SOURCE = """
#include <stdint.h>
#define REGISTER(address) (*(volatile uint32_t *)(address))
static void spin(uint32_t count) { __asm__ volatile("1: subs %0, #1\\n bne 1b" : "+l"(count) : : "cc"); }
static volatile uint32_t sample_count, iteration_count, is_frame_ready;
__attribute__((constructor)) static void construct(void) { iteration_count = 1000; }
void on_sample(void) { spin(iteration_count); if (++sample_count % 100 == 0) is_frame_ready = 1; }
void poll_frame(void) { if (is_frame_ready) { is_frame_ready = 0; spin(70000); } }
void log_status(void) { char line[2000]; __asm__ volatile("" : : "r"(line)); spin(100000); }
void run_forever(void) { for (;;) poll_frame(); }
void start_counter(void) { REGISTER(0xE000EDFC) = 1 << 24; REGISTER(0xE0001000) = 1; }
void check_period(void) {
    static uint32_t previous;
    const uint32_t now = REGISTER(0xE0001004), period = now - previous;
    if (previous && (period < 10450 || period > 10550)) __builtin_trap();
    previous = now;
}
"""
SCRIPT = """SECTIONS {
    . = 0x08000000; .text : { KEEP(*source.o(.text*)) } .init_array : { KEEP(*(.init_array)) }
    . = 0x20000000; .bss : { *(.bss*) }
    _estack = 0x20020000;
    /DISCARD/ : { *(.ARM.exidx* .debug_*) }
}"""


@pytest.fixture(scope="module")
def check():
    elf = cross_compile({"source.c": SOURCE}, "cortex-m4", linker_script=SCRIPT)

    def check_functions(*functions, handler="on_sample", init=()):
        options = HandlerOptions(sample_rate=16000, sample_count=1050, background=functions, init=init)
        return check_handler(elf, load_board("stm32f4-discovery"), handler, options)

    return check_functions


def test_first_line_names_what_was_left_out_and_constructors_run(check):
    verdict = check()
    assert verdict.not_judged == (
        "background work (no --background)",
        "input-dependent cycles (no --input)",
        "causality",
    )
    assert verdict.worst_cycles == pytest.approx(3000, abs=150)


def test_work_that_the_interrupt_requests_is_measured(check):
    verdict = check(BackgroundFunction("poll_frame"))
    assert verdict.passed
    assert "the deadline of poll_frame" in verdict.not_judged
    assert verdict.tasks[0].worst_cycles == pytest.approx(210_000, rel=0.01)
    assert verdict.background_load == pytest.approx(10 * 210_000 / (1050 * 10_500), abs=0.005)


@pytest.mark.parametrize(("period_samples", "expected"), [(49, "pass"), (46, "fail")])
def test_periodic_function_gets_the_time_between_interrupts_less_the_reserve(check, period_samples, expected):
    """300,000 cycles, at 9,450 less 3,100 in each period, take 47.2 periods."""
    verdict = check(BackgroundFunction("log_status", period_samples))
    assert verdict.verdict == expected
    assert [use.used_bytes > 2000 for use in verdict.memory if use.kind == "ram"] == [False, True]


def test_function_that_never_returns_is_reported(check):
    assert "run_forever did not return during the run." in check(BackgroundFunction("run_forever")).notes


def test_cycle_counter_advances_by_one_period_between_interrupts(check):
    assert check(handler="check_period", init=("start_counter",)).passed
