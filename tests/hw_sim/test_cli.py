import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from firmware_gen.toolchain import cross_compile
from hw_sim.cli import app
from hw_sim.spec import Acoustics
from tests.images.stub_controller import build_stub_image

USERS_FIRMWARE = """
#include <stdint.h>
volatile int16_t adc;
int iteration_count;
void set_up(void) { iteration_count = 10; }
__attribute__((noinline)) void spin(int n) { __asm__ volatile("1: subs %0, #1\\n bne 1b" : "+l"(n) : : "cc"); }
void on_sample(void) {
    spin(adc == -32768 ? 100 * iteration_count : iteration_count);
    *(volatile uint32_t *)0x40007408 = (uint32_t)adc;
}
int second(const int *pair) { return pair[1]; }
const int pair[2] = {3, 4};
void forever(void) { for (;;) iteration_count += adc; }
"""
F4_SCRIPT = """SECTIONS {
    . = 0x08000000; .text : { KEEP(*(.text* .rodata*)) }
    . = 0x20000000; .bss : { *(.bss*) }
    /DISCARD/ : { *(.ARM.exidx* .debug_*) }
}"""
HANDLER = "user.elf --board stm32f4-discovery --sample-rate 16000 --handler on_sample --init set_up --samples 200"


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    working_directory = tmp_path_factory.mktemp("hw_sim")
    image, spec = build_stub_image("stm32f4-discovery")
    spec = spec.model_copy(update={"acoustics": Acoustics(primary_us=5831, secondary_us=1458)})
    spec = spec.model_copy(update={"design_latency_samples": 1.524})
    for name, elf, timing in (
        ("package", image.elf, spec.to_json()),
        ("future", image.elf, spec.to_json().replace('"format": 1', '"format": 2', 1)),
        ("misspelt", image.elf, spec.to_json().replace("sample_rate", "sample_rte")),
        ("truncated", image.elf[:200], spec.to_json()),
    ):
        (working_directory / name).mkdir()
        (working_directory / name / "firmware.elf").write_bytes(elf)
        (working_directory / name / "timing.json").write_text(timing)
    script = F4_SCRIPT.replace("*(.text* .rodata*)", "*user.o(.text* .rodata*)")
    (working_directory / "user.elf").write_bytes(
        cross_compile({"user.c": USERS_FIRMWARE}, "cortex-m4", linker_script=script)
    )
    return working_directory


@pytest.fixture
def run_hw_sim(working_directory, monkeypatch):
    monkeypatch.chdir(working_directory)
    return lambda arguments: CliRunner().invoke(app, arguments.split(), catch_exceptions=False)


def test_module_prints_only_json_for_a_passing_package(working_directory):
    command = [sys.executable, "-m", "hw_sim", working_directory / "package", "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (result["verdict"], result["reasons"], result["causality_margin_us"]) == ("pass", [], 4277.75)
    assert 0 < result["mean_cycles"] < result["worst_cycles"] < result["deadline_cycles"] < 10_500
    assert 0 < result["ram_bytes"] < result["flash_bytes"]


@pytest.mark.parametrize("change", ["--extra-delay-us 5000", "--clock-mhz 4", "--board daisy-seed"])
def test_failure_exits_with_1(run_hw_sim, change):
    result = run_hw_sim(f"package {change} --json")
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (1, "fail")


def test_text_output_has_verdict_budget_profile_and_assumptions(run_hw_sim):
    lines = run_hw_sim("package --profile").stdout.splitlines()
    assert lines[0] == "PASS: stm32f4-discovery, cortex-m4 at 168 MHz"
    assert "  margin             4,277.8" in lines
    assert "  dac.delay_us = 1.5: half of a full-scale settling time of about 3 us" in lines
    assert any(line.endswith("  anc_process") for line in lines)


def test_function_arguments_are_integers_or_symbols(run_hw_sim):
    def time_call(arguments):
        return json.loads(run_hw_sim(f"user.elf --core cortex-m4 --json --function {arguments}").stdout)

    # Arm's manual: a subtraction takes 1 cycle, and a short taken branch 2.
    assert time_call("spin --arg 0x65")["cycles"] - time_call("spin --arg 1")["cycles"] == 300
    assert time_call("second --arg pair")["value"] == 4
    assert run_hw_sim("user.elf --board stm32f4-discovery --function spin --arg 9").stdout.startswith(
        "spin on cortex-m4: "
    )


def test_handler_is_checked_on_its_worst_case_input(run_hw_sim):
    silent, loud = (json.loads(run_hw_sim(f"{HANDLER} --json {options}").stdout) for options in ("", "--input adc"))
    assert loud["worst_cycles"] - silent["worst_cycles"] == pytest.approx(3 * 990, abs=40)
    assert silent["notes"] == ["Causality is not checked: the arrivals of the paths were not given."]
    assert run_hw_sim(f"{HANDLER} --clock-mhz 40").exit_code == 0
    assert run_hw_sim(f"{HANDLER} --clock-mhz 40 --input adc").exit_code == 1
    assert run_hw_sim(f"{HANDLER} --primary-us 1100 --secondary-us 1000").exit_code == 0
    assert run_hw_sim(f"{HANDLER} --primary-us 1090 --secondary-us 1000").exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "nowhere does not exist."),
        (".", ". is not a package: it has no timing.json. Make one with edge-anc build."),
        ("user.elf", "user.elf is a file. Give an ELF with --function or --handler."),
        ("future", "future/timing.json is not in format 1. Build it again, or upgrade edge-anc."),
        ("misspelt", "misspelt/timing.json: unknown key sample_rte. Did you mean sample_rate?"),
        ("truncated", "The ELF is corrupt or truncated. Link or copy it again."),
        ("package --core cortex-m7", "--core cannot be used with a package."),
        ("package --vcd missing/a.vcd", "missing/a.vcd cannot be written: No such file or directory."),
        ("package --board missing.toml", "The board file missing.toml does not exist."),
        ("package --function spin --core cortex-m4", "package is not a file."),
        ("user.elf --function spin", "--function needs --core for a bare core, or --board for a board's memories."),
        ("user.elf --function spin --core cortex-m4 --arg 0x100000000", "0x100000000 does not fit in 32 bits."),
        (
            "user.elf --function spin --core cortex-m4 --board pico2",
            "pico2 has a cortex-m33, not a cortex-m4. Give --core or --board.",
        ),
        ("user.elf --handler on_sample", "--handler needs --board."),
        (
            "user.elf --handler on_sample --board stm32f4-discovery",
            "--handler needs --sample-rate, unless a generated controller states it.",
        ),
        (
            f"{HANDLER} --background spin:0",
            "--background is 'spin:0'. Give NAME, or NAME:SAMPLES with a period of 1 or more.",
        ),
        (f"{HANDLER} --background adc", "The ELF's symbol adc is data. Name a function."),
        (
            f"{HANDLER} --primary-us 1",
            "Causality needs both arrivals. Give --primary-us and --secondary-us, or neither.",
        ),
        (f"{HANDLER} --reserve 2", "The options: reserve is 2.0. Input should be less than or equal to 0.9."),
    ],
)
def test_bad_input_exits_with_2(run_hw_sim, arguments, message):
    result = run_hw_sim(f"{arguments} --json")
    assert (result.exit_code, result.stdout, result.stderr) == (2, "", f"error: {message}\n")


def test_handler_that_never_returns_is_an_error(run_hw_sim):
    result = run_hw_sim(HANDLER.replace("on_sample", "forever"))
    assert result.exit_code == 2
    assert result.stderr.startswith("error: forever has not returned after 20,000,000 instructions")
