"""Arguments of --function. The oracle is each compiler's own calling convention."""

import json
import subprocess

import pytest
from typer.testing import CliRunner

from firmware_gen.toolchain import cross_compile
from hw_sim import SimulationError
from hw_sim.cli import app
from hw_sim.function import time_function
from hw_sim.machine import Machine
from hw_sim.machine.arguments import Double, Int64
from tests.tools import require_program

# One letter for each parameter: int, float, double, long long.
SIGNATURES = ["fi", "id", "fdf", "iiid", "iiidi", "iliiil", "iiiiiiidfd", "f" * 17 + "id", "f" + "d" * 8 + "fi"]
C_TYPES = {"i": "int", "f": "float", "d": "double", "l": "long long"}
ARM_FLAGS = {
    "hard": "-mcpu=cortex-m7 -mfloat-abi=hard -mfpu=fpv5-d16",
    "hard-single": "-mcpu=cortex-m4 -mfloat-abi=hard",
    "softfp": "-mcpu=cortex-m4 -mfloat-abi=softfp",
    "soft": "-mcpu=cortex-m4 -mfloat-abi=soft",
}
TYPED_SOURCE = """
typedef const double gain_t;
struct pair { int a, b; };
int scale(float a, gain_t b, long long c, const int *d) { return (int)(100 * a + 10 * b) + (int)(c >> 32) + !d; }
int add_pair(struct pair pair) { return pair.a + pair.b; }
int main(void) { return 0; }
"""


def get_value(code, index):
    return {"i": index + 1, "l": (index + 1 << 32) + 7}.get(code, index + 1.5)


def generate_source():
    """Each function returns a mask with one bit for each argument that has its expected value."""
    functions = []
    for signature in SIGNATURES:
        parameters = ", ".join(f"{C_TYPES[code]} p{index}" for index, code in enumerate(signature))
        bits = " | ".join(f"(p{index} == {get_value(code, index)}) << {index}" for index, code in enumerate(signature))
        functions.append(f"int check_{signature}({parameters}) {{ return {bits}; }}\n")
    return "".join(functions) + "int main(void) { return 0; }\n"


def compile_with_gcc(directory, source, flags):
    (directory / "source.c").write_text(source)
    command = [require_program("arm-none-eabi-gcc"), "-O2", "-nostdlib", "-e", "main", *flags.split()]
    subprocess.run([*command, "source.c", "-lgcc"], cwd=directory, check=True, capture_output=True)
    return (directory / "a.out").read_bytes()


@pytest.mark.parametrize("abi", [*ARM_FLAGS, "risc-v"])
def test_every_argument_reaches_its_parameter(tmp_path, abi):
    if abi == "risc-v":
        core, elf = "cv32e40p", cross_compile({"source.c": generate_source()}, "cv32e40p")
    else:
        core, elf = "cortex-m7", compile_with_gcc(tmp_path, generate_source(), ARM_FLAGS[abi])
    wrappers = {"i": int, "f": float, "d": Double, "l": Int64}
    for signature in SIGNATURES:
        arguments = [wrappers[code](get_value(code, index)) for index, code in enumerate(signature)]
        assert time_function(elf, core, f"check_{signature}", arguments).value == (1 << len(signature)) - 1, signature


@pytest.mark.parametrize("flags", ["-g", "-gdwarf-4", "-x c++ -fno-exceptions"])
def test_declared_types_convert_the_arguments(tmp_path, flags):
    elf = compile_with_gcc(tmp_path, TYPED_SOURCE, f"{ARM_FLAGS['hard']} {flags}")
    assert time_function(elf, "cortex-m7", "scale", [2, 0.5, -1, 0]).value == 200 + 5 - 1 + 1
    assert time_function(elf, "cortex-m7", "add_pair", [3, 4]).value == 7
    with pytest.raises(SimulationError, match=r"Argument 3 of scale is 0\.5, and its parameter is an integer"):
        time_function(elf, "cortex-m7", "scale", [1, 1, 0.5])
    with pytest.raises(SimulationError, match=r"scale has 4 parameter\(s\), and 5 arguments are given"):
        time_function(elf, "cortex-m7", "scale", [1] * 5)


@pytest.mark.parametrize("optimization", ["-O0", "-O2"])
def test_undeclared_argument_of_the_wrong_type_is_rejected(tmp_path, optimization):
    source = """
    volatile float total;
    void repeat_float(float step, int count) { while (count--) total += step; }
    void repeat_double(double step, int count) { while (count--) total += step; }
    int main(void) { return 0; }
    """
    elf = compile_with_gcc(tmp_path, source, f"{ARM_FLAGS['hard']} {optimization}")
    with pytest.raises(SimulationError, match="repeat_float reads a float or a double from s0, which no argument sets"):
        time_function(elf, "cortex-m7", "repeat_float", [1, 64])
    with pytest.raises(SimulationError, match=r"repeat_double reads .* from s1, .* double:1\.0"):
        time_function(elf, "cortex-m7", "repeat_double", [0.5, 64])
    # Leaving a float out remains valid. The oracle is the same call without single stepping.
    expected_cycles = Machine(elf, "cortex-m7").call_function("repeat_float", 0.5, 64).cycles
    complete, partial = (time_function(elf, "cortex-m7", "repeat_float", args) for args in ([0.5, 64], [64]))
    assert (complete.cycles, complete.notes, partial.cycles) == (expected_cycles, (), expected_cycles)
    assert partial.notes[0].endswith("It was timed with zero.")


def test_command_line_states_each_type(tmp_path):
    compile_with_gcc(tmp_path, TYPED_SOURCE, ARM_FLAGS["hard"])

    def run_scale(*arguments):
        options = ["--core", "cortex-m7", "--function", "scale", "--json", *(f"--arg={text}" for text in arguments)]
        return CliRunner().invoke(app, [str(tmp_path / "a.out"), *options], catch_exceptions=False)

    for gain in ("2.", "2.0f", ".2e1", "20e-1", "float:2"):
        assert json.loads(run_scale(gain, "double:-0.5", "int64:0x300000000", "main").stdout)["value"] == 200 - 5 + 3
    assert run_scale("double:x").stderr == "error: --arg is double:x, and 'x' is not a value of the type double.\n"
    assert run_scale("1e39").stderr == "error: 1e+39 does not fit in a float. For a double, write double:1e+39.\n"
