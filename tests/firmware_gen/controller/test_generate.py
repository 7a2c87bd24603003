"""The sources compiled as in a user's build."""

import re
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from firmware_gen.controller import ControllerSpec, generate_controller
from firmware_gen.errors import GenerateError
from firmware_gen.sources import merge_sources, write_sources
from firmware_gen.toolchain import WARNINGS
from tests.firmware_gen.controller import synthetic
from tests.tools import require_program

PLAIN = ControllerSpec("anc", 48_000, np.ones((1, 1, 3)))


@cache
def get_specs():
    protected = synthetic.make_spec(synthetic.make_plant(4, 1, rate=4000), taps=64)
    return {"plain": PLAIN, "protected": protected, "everything": synthetic.make_full_spec()}


def run_program(directory, program, *arguments):
    result = subprocess.run([program, *arguments], cwd=directory, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def write_units(directory, sources):
    write_sources(sources, directory)
    return [name for name in sources if name.endswith(".c")]


@pytest.mark.parametrize("kind", ["plain", "protected", "everything"])
@pytest.mark.parametrize(
    "compiler", ["gcc -fsyntax-only", "clang -fsyntax-only", "arm-none-eabi-gcc -mthumb -mcpu=cortex-m4 -O2 -c"]
)
def test_it_compiles_without_a_warning(tmp_path, kind, compiler):
    program, *flags = compiler.split()
    names = write_units(tmp_path, generate_controller(get_specs()[kind]))
    assert run_program(tmp_path, require_program(program), "-std=c99", *WARNINGS, *flags, *names) == ""


def test_two_controllers_link_into_one_cpp_program_with_no_mutable_globals(tmp_path):
    sources = merge_sources(
        [generate_controller(replace(get_specs()["everything"], name=name)) for name in ("left", "right")]
    )
    names = write_units(tmp_path, sources)
    run_program(tmp_path, require_program("gcc"), "-std=c99", "-fno-pie", "-c", *names)
    objects = [name.replace(".c", ".o") for name in names]
    assert not re.findall(r" [bBdDC] \w+", run_program(tmp_path, require_program("nm"), *objects))
    (tmp_path / "main.cpp").write_text(
        '#include "left.h"\n#include "right.h"\nstatic left_t a;\nstatic right_t b;\n'
        "int main() { left_init(&a); right_init(&b); left_set_muted(&a, true);\n"
        "    return left_status(&a) != LEFT_MUTED_BY_USER || right_status(&b) != RIGHT_RUNNING; }\n"
    )
    run_program(
        tmp_path, require_program("g++"), "-std=c++11", *WARNINGS, "-no-pie", "main.cpp", *objects, "-o", "main"
    )
    run_program(tmp_path, tmp_path / "main")


def test_macros_place_the_interrupts_code_and_the_tables(tmp_path):
    names = write_units(tmp_path, generate_controller(get_specs()["everything"]))
    macros = [f'-DEA_{kind}=__attribute__((section(".{kind}")))' for kind in ("FAST_CODE", "FAST_DATA", "TABLE")]
    run_program(tmp_path, require_program("gcc"), "-std=c99", "-fno-pie", *macros, "-r", *names, "-o", "all.o")
    lines = (line.split() for line in run_program(tmp_path, require_program("objdump"), "-t", "all.o").splitlines())
    sections = {words[-1]: words[-3] for words in lines if len(words) > 4}
    for function in ("process", "process_block", "ceiling_measure", "ceiling_decide"):
        assert sections[f"anc_{function}"] == ".FAST_CODE"
    assert [sections[f"anc_{name}"] for name in ("background", "fir_twiddles", "parameters")] == [
        ".text",
        ".FAST_DATA",
        ".TABLE",
    ]


def build_sanitized_programs(directory, sources, *main_names):
    flags = ["-std=c99", "-O1", "-I.", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    names = write_units(directory, sources)
    run_program(directory, require_program("gcc"), *flags, "-c", *names)
    objects = [name.replace(".c", ".o") for name in names]
    for name in main_names:
        run_program(
            directory, require_program("gcc"), *flags, *objects, Path(__file__).with_name(f"{name}.c"), "-o", name
        )
    return [directory / name for name in main_names]


def format_float_array(values):
    return str(values.round(6).tolist()).replace("[", "{").replace("]", "}")


def test_silence_full_scale_dc_and_clipping_are_clean_under_the_sanitizers(tmp_path):
    (program,) = build_sanitized_programs(tmp_path, generate_controller(get_specs()["everything"]), "extremes")
    run_program(tmp_path, program, "14000")
    # A clipped reference mutes the following trials too, so this run resets before each.
    driven_count, muted_count = map(int, run_program(tmp_path, program, "14000", "1").split())
    assert driven_count > 300_000
    assert muted_count > 0


@pytest.mark.parametrize(("channel_count", "rate"), [(1, 16_000), (4, 16_000), (1, 4000), (1, 48_000)])
def test_identification_and_extreme_inputs_are_clean_under_the_sanitizers(tmp_path, channel_count, rate):
    plant = synthetic.make_plant(channel_count, channel_count, feedback=True, rate=rate)
    secondary, feedback = plant.compute_loop_paths()
    paths = np.concatenate([feedback[:, None], secondary], axis=1)[..., 1:]
    header = (
        f"#define PRIMARY_TAPS {plant.primary.shape[-1]}\n#define SPEAKER_TAPS {paths.shape[-1]}\n"
        f"static const float primary[][PRIMARY_TAPS] = {format_float_array(plant.primary)};\n"
        f"static const float speaker_paths[][1 + ANC_ERROR_MICS][SPEAKER_TAPS] = {format_float_array(paths)};\n"
    )
    spec = synthetic.make_spec(plant, taps=256 * max(1, rate // 16_000), adapt=True)
    programs = build_sanitized_programs(
        tmp_path, generate_controller(spec) | {"plant.h": header}, "identification", "extremes"
    )
    assert run_program(tmp_path, programs[0]).split() == ["test", "refine", "control"]
    run_program(tmp_path, programs[1], str(spec.background_tasks[0].period_samples // channel_count))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sample_rate": 96_000}, "sample_rate is 96000 Hz; expected 4000 to 48000 Hz."),
        ({"bank": np.ones((2, 3))}, "bank has shape (2, 3); expected [filter][loudspeaker][tap]."),
        ({"bank": np.ones((1, 5, 3))}, "The controller has 5 loudspeakers; expected 1 to 4."),
        ({"error_mic_count": 0}, "The controller has 0 error microphones; expected 1 to 4."),
        ({"feedback": np.ones((2, 9))}, "feedback has shape (2, 9); expected 1 row(s), one for each"),
        ({"eta2": float("nan")}, "eta2 is nan; expected at least 0.0001."),
        ({"dc_block_hz": 0}, "dc_block_hz is 0 Hz; expected a value in (0, 100] Hz."),
    ],
)
def test_a_bad_specification_is_rejected(change, message):
    with pytest.raises(GenerateError, match=re.escape(message)):
        replace(PLAIN, **change)


def test_protection_for_another_rig_is_rejected():
    with pytest.raises(GenerateError, match=r"protection\.disturbance_gain has 1 error microphones; expected 2"):
        replace(PLAIN, error_mic_count=2, protection=get_specs()["protected"].protection)
