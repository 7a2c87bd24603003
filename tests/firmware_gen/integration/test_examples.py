"""The examples run on this computer, against mocks of their SDKs and a simulated rig."""

import configparser
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import signal

from boards import load_board
from edge_anc.build import build
from edge_anc.export import export_filters
from edge_anc.package.storage import make_package, prefix_directory, write_package
from firmware_gen.controller import ControllerSpec, generate_controller
from firmware_gen.image import build_image
from firmware_gen.integration import generate_measuring_example, generate_sdk_example
from firmware_gen.measuring import build_measuring_firmware
from firmware_gen.toolchain import WARNINGS
from hw_sim.elf import read_elf
from tests.firmware_gen.integration.libraries import generate_taps, run_program
from tests.firmware_gen.link.wire import decode_frames, encode_request
from tests.rigs import make_impulse, write_project
from tests.tools import require_program

MOCKS = Path(__file__).with_name("mocks")
RATE = 32_000
SPEC = ControllerSpec("duct", RATE, 4 * generate_taps(1, 2, 64))
SDKS = {
    "pico2": (
        "pico",
        "main.c",
        [f"hardware/{h}.h" for h in ("adc", "gpio", "irq", "pwm", "spi", "uart")] + ["pico/multicore.h"],
    ),
    "teensy4": ("teensy", "duct_teensy.ino", ["AudioStream.h", "control_sgtl5000.h", "input_i2s.h", "output_i2s.h"]),
    "daisy-seed": ("daisy", "main.cpp", ["daisy_seed.h"]),
}

DAISY_MAKEFILE = """
CC = arm-none-eabi-gcc -mthumb -mcpu=cortex-m7 -fdata-sections -ffunction-sections
all:
\t$(CC) $(OPT) $(C_DEFS) $(C_INCLUDES) -c $(C_SOURCES) state.c
\t$(CC) ./*.o $(LDFLAGS) -T$(LDSCRIPT) -nostartfiles --specs=nano.specs --specs=nosys.specs -o $(TARGET).elf
"""
DAISY_SCRIPT = """SECTIONS {
    .text 0x90040000 : { *(.text* .rodata* .ARM.exidx* .data*) }
    .bss 0x24000000 : { *(.bss*) end = .; }
    .dtcmram_bss 0x20000000 (NOLOAD) : { *(.dtcmram_bss) }
}"""


@cache
def build_timed_image():
    sources = generate_controller(SPEC)
    secondary = np.array([[make_impulse(20, 0.5, 64)], [make_impulse(30, -0.5, 64)]])  # as in mocks/plant.h
    return sources, build_image(sources, "duct", load_board("pico2"), RATE, secondary).image


def write_example(board, directory, failed=False, regions=None, **changes):
    """Returns the example's directory, its notes, and the command that compiles its program against the mock."""
    sources, image = build_timed_image()
    placement = load_board(board).placement.model_copy(
        update={role: (region,) for role, region in (regions or {}).items()}
    )
    image = replace(image, board=load_board(board).model_copy(update={"placement": placement}))
    example = generate_sdk_example(replace(SPEC, **changes), sources, image, failed=failed)
    return write_with_mock(example, sources, board, directory)


def write_with_mock(example, sources, board, directory):
    sdk, program, headers = SDKS[board]
    includes = prefix_directory("sdk", dict.fromkeys(headers, f'#include "{sdk}.h"\n'))
    write_package(make_package({}, prefix_directory("src", sources) | example.files | includes), directory)
    example_directory = directory / "examples" / f"duct_{sdk}"
    settings = configparser.ConfigParser()
    settings.read(example_directory / "platformio.ini")
    flags = settings.get("env:teensy40", "build_flags", fallback="").split()
    language = ["-x", "c" if program.endswith(".c") else "c++", program, "-x", "none"]
    command = [
        require_program("gcc"),
        "-I../../src",
        "-I../../sdk",
        f"-I{MOCKS}",
        "-Wall",
        "-Werror",
        *flags,
        *language,
    ]
    return example_directory, example.notes, command


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """The library and the rig check, which are the same on every board."""
    example_directory, *_ = write_example("daisy-seed", tmp_path_factory.mktemp("objects") / "package")
    units = [*example_directory.glob("*.c"), *example_directory.glob("../../src/*.c")]
    run_program(
        require_program("gcc"), "-std=c99", "-O1", *WARNINGS, "-I../../src", "-c", *units, cwd=example_directory
    )
    return list(example_directory.glob("*.o"))


@pytest.fixture(scope="module", params=SDKS)
def run_example(request, objects, tmp_path_factory):
    example_directory, _, command = write_example(request.param, tmp_path_factory.mktemp("example") / "package")
    run_program(*command, *objects, "-lstdc++", "-lm", "-o", "example", cwd=example_directory)

    def run_example(seconds, keys, gain_percent=100):
        reference = np.random.default_rng(1).normal(0, 3000, round(seconds * RATE)).round()
        script = np.column_stack([np.full(len(reference), -1), reference, np.full(len(reference), gain_percent)])
        for second, key in keys.items():
            script[round(second * RATE), 0] = ord(key)
        script.astype(np.int16).tofile(example_directory / "script.bin")
        lines = run_program("./example", cwd=example_directory).splitlines()
        assert lines[0] in [
            f"{hz} Hz, blocks of {load_board(request.param).audio.block_samples}" for hz in (RATE, 31_997)
        ]
        return lines[1:], reference, np.fromfile(example_directory / "played.bin", np.int16).reshape(-1, 2)

    run_example.directory = example_directory
    return run_example


def compute_filter_error_db(reference, output, start_s, end_s):
    expected = np.column_stack([signal.lfilter(speaker, 1, reference) for speaker in SPEC.bank[0]])
    span = slice(round(start_s * RATE), round(end_s * RATE))
    return 20 * np.log10(np.std(output[span] - expected[span], axis=0) / np.std(expected[span], axis=0)).max()


def test_it_is_silent_until_the_rig_passes_then_filters_and_mutes(run_example):
    lines, reference, output = run_example(6, {0.2: "s", 0.5: "r", 5.5: "m"})
    assert [line for line in lines if line != "probing"] == [
        "muted; r checks the rig",
        "probe: loudspeaker 1 to microphone 1: gain +100%, delay +0.0 samples: ok",
        "probe: loudspeaker 2 to microphone 1: gain +100%, delay +0.0 samples: ok",
        "cancelling: filter 0, missed jobs 0",
        "muted; r checks the rig",
    ]
    assert not output[: RATE // 2].any()
    assert compute_filter_error_db(reference, output, 5, 5.49) < -30
    assert not output[round(5.508 * RATE) :].any()  # A key counts after 5 ms.


@pytest.mark.parametrize(("gain_percent", "fault"), [(-100, "inverted"), (200, "too loud"), (0, "too quiet")])
def test_a_wrong_rig_stays_muted(run_example, gain_percent, fault):
    lines, _, output = run_example(3, {0.1: "r"}, gain_percent)
    assert (f"FAIL, {fault}" in lines[1], lines[2:]) == (True, ["muted; r checks the rig"])
    assert not output[-RATE // 2 :].any()


def test_the_probe_can_be_stopped_and_left_out(run_example):
    _, reference, output = run_example(1, {0.1: "r", 0.2: "m", 0.4: "n"}, gain_percent=0)
    assert output[round(0.15 * RATE) : round(0.2 * RATE)].any()
    assert not output[round(0.208 * RATE) : round(0.4 * RATE)].any()
    assert compute_filter_error_db(reference, output, 0.6, 0.99) < -30


def exchange_frames(example_directory, requests, seconds):
    """Run the example with `requests`, by time in seconds. Return its replies' contents, and its two outputs."""
    script = np.tile([-1, 0, 100], (round(seconds * RATE), 1))
    for second, request in requests.items():
        script[round(second * RATE) :: 64, 0][: len(request)] = list(request)  # The mocks take a byte a block.
    script.astype(np.int16).tofile(example_directory / "script.bin")
    sent = subprocess.run(["./example"], cwd=example_directory, capture_output=True, check=True).stdout
    return decode_frames(sent), np.fromfile(example_directory / "played.bin", np.int16).reshape(-1, 2)


def test_the_console_line_carries_telemetry(run_example):
    requests = {0.1: encode_request(b"T"), 0.5: b"n", 0.6: encode_request(b"C"), 0.9: encode_request(b"T")}
    (stopped, description, telemetry), _ = exchange_frames(run_example.directory, requests, 1)
    assert (stopped[2], description[2], telemetry[2]) == (5, 0, 0)
    assert description[7:11] == RATE.to_bytes(4, "little")
    assert description.endswith(b"pico2")
    assert telemetry[3] == 1  # update_count, which rises every 250 ms


@cache
def build_measuring_library():
    return build_measuring_firmware(
        np.random.default_rng(0).normal(size=128), load_board("pico2"), RATE, 2, 1, name="duct"
    )


@pytest.mark.parametrize("board", SDKS)
def test_a_board_without_a_port_measures_its_paths_through_the_same_program(board, tmp_path):
    firmware = build_measuring_library()
    example = generate_measuring_example(firmware.description, "duct", firmware.library, load_board(board), 460_800)
    directory, _, command = write_with_mock(example, firmware.library, board, tmp_path / "package")
    units = [directory / "example_measuring.c", *directory.glob("../../src/*.c")]
    run_program(require_program("gcc"), "-std=c99", *WARNINGS, "-I../../src", "-c", *units, cwd=directory)
    run_program(*command, *directory.glob("*.o"), "-lstdc++", "-lm", "-o", "example", cwd=directory)
    requests = {
        0.0: encode_request(b"P", 8000, data=bytes([1, 1, 1, 4])),
        0.7: encode_request(b"R", count=512),
        0.8: encode_request(b"D", 8000),
        0.9: encode_request(b"R", count=256),
    }
    (_, sums, _, drive), output = exchange_frames(directory, requests, 1)
    response = np.fft.irfft(
        np.fft.rfft(np.frombuffer(sums[3:], "<i4") / 4) / np.fft.rfft(np.frombuffer(drive[3:], "<i2"))
    )
    assert response == pytest.approx(make_impulse(30, -0.5, 128), abs=0.01)
    assert not output[:, 0].any()


@pytest.mark.parametrize(
    ("board", "changes", "message"),
    [
        ("teensy4", {"sample_rate": 16_000}, "cannot run the SGTL5000 at 16000 Hz. Set sample_rate to 32000, 44100"),
        ("daisy-seed", {"sample_rate": 44_100}, "cannot run the PCM3060 at 44100 Hz"),
        ("daisy-seed", {"error_mic_count": 2}, "The example has 2 inputs and 2 outputs, and the rig needs 3 and 2."),
        (
            "pico2",
            {"bank": generate_taps(1, 3, 64)},
            "The example has 3 inputs and 2 outputs, and the rig needs 2 and 3.",
        ),
        ("pico2", {"failed": True}, "The verdict is fail."),
    ],
)
def test_what_a_board_cannot_run_does_not_compile_and_the_build_says_so(board, changes, message, tmp_path):
    example_directory, (note,), command = write_example(board, tmp_path / "package", **changes)
    result = subprocess.run([*command, "-E"], cwd=example_directory, capture_output=True, text=True)
    assert result.returncode
    assert message in result.stderr
    assert message in note


def test_the_teensy_sketch_rejects_the_librarys_stock_rate_and_block(tmp_path):
    example_directory, _, command = write_example("teensy4", tmp_path / "package")
    stock = ["-DAUDIO_BLOCK_SAMPLES=128", "-DAUDIO_SAMPLE_RATE_EXACT=44100.0f", "-fsyntax-only"]
    command = [word for word in command if not word.startswith("-DAUDIO")]
    result = subprocess.run([*command, *stock], cwd=example_directory, capture_output=True, text=True)
    assert result.returncode
    assert "The filters are for another rate or block size" in result.stderr


@pytest.mark.parametrize(
    ("board", "file", "section"), [("pico2", "CMakeLists.txt", ".flashdata"), ("teensy4", "platformio.ini", ".progmem")]
)
def test_tables_stay_in_flash_only_if_they_were_timed_there(board, file, section, tmp_path):
    in_ram, *_ = write_example(board, tmp_path / "ram")
    in_flash, *_ = write_example(board, tmp_path / "flash", regions={"tables": "flash"})
    assert "EA_TABLE_SECTION" not in (in_ram / file).read_text()
    assert f"EA_TABLE_SECTION={section}." in (in_flash / file).read_text()


def link_daisy_example(tmp_path, regions, user_dtcm_bytes):
    """Return the result of make for a program with a DTCM_MEM_SECTION array, and the path of its ELF."""
    example_directory, *_ = write_example("daisy-seed", tmp_path / "package", regions=regions)
    (tmp_path / "core").mkdir()
    (tmp_path / "core" / "Makefile").write_text(DAISY_MAKEFILE)
    (tmp_path / "core" / "STM32H750IB_qspi.lds").write_text(DAISY_SCRIPT)
    (example_directory / "state.c").write_text(
        '#include "app.h"\napp_memory_t app_memory;\n'
        f'char user_array[{user_dtcm_bytes}] __attribute__((section(".dtcmram_bss")));\n'
    )
    require_program("arm-none-eabi-gcc")
    command = [require_program("make"), f"LIBDAISY_DIR={tmp_path}"]
    result = subprocess.run(command, cwd=example_directory, capture_output=True, text=True)
    return result, example_directory / "duct_daisy.elf"


def test_a_users_variable_that_does_not_fit_the_daisys_dtcm_fails_the_link(tmp_path):
    result, _ = link_daisy_example(tmp_path, {}, 124 * 1024)
    assert "region `LIBRARY_DTCM' overflowed" in result.stderr


@pytest.mark.parametrize("regions", [{}, {"state": "axi_sram", "tables": "qspi", "code": "axi_sram"}])
def test_the_daisys_linker_script_puts_each_part_where_it_was_timed(regions, tmp_path):
    result, elf = link_daisy_example(tmp_path, regions, 1024)
    assert result.returncode == 0, result.stderr
    program, board = read_elf(elf.read_bytes()), load_board("daisy-seed")
    library_ends = [s.address + s.size_bytes for s in program.sections if s.name.startswith(".library_")]
    dtcm = board.get_region("dtcm")
    library_end = max((end for end in library_ends if dtcm.origin <= end <= dtcm.end), default=dtcm.origin)
    assert library_end <= program.get_symbol("user_array").address < dtcm.end
    parts = {"fast_code": "duct_process", "code": "duct_init", "tables": "duct_parameters", "state": "app_memory"}
    for role, symbol in parts.items():
        region = board.get_region(regions[role]) if role in regions else board.get_role_regions(role)[0]
        assert region.origin < program.get_symbol(symbol).address + 1 <= region.end, role
    assert all(board.flash.origin <= s.load_address < board.flash.end for s in program.sections if s.stored)


@pytest.mark.parametrize("compiler", ["arm-none-eabi-gcc -mthumb", "clang --target=arm-none-eabi"])
@pytest.mark.parametrize("core", ["cortex-m33", "cortex-m7"])
def test_the_timing_port_is_free_of_warnings(compiler, core, tmp_path):
    (sources, image), (program, target) = build_timed_image(), compiler.split()
    write_package(make_package({}, prefix_directory("all", sources | image.port_files)), tmp_path / "package")
    units = [name for name in image.port_files if name.endswith(".c")]
    flags = [target, f"-mcpu={core}", "-std=c99", "-ffreestanding", *WARNINGS, "-fsyntax-only"]
    assert run_program(require_program(program), *flags, *units, cwd=tmp_path / "package" / "all") == ""


def test_built_and_exported_packages_hold_these_files(tmp_path):
    built = build(write_project(tmp_path, controller={"taps": 64}), tmp_path / "out", board="pico2", name="duct")
    np.save(tmp_path / "taps.npy", generate_taps(64))
    exported = export_filters(str(tmp_path / "taps.npy"), tmp_path / "export", sample_rate=RATE, name="duct")
    everywhere = {".gitattributes", "CMakeLists.txt", "library.json", "library.properties", "zephyr/module.yml"}
    assert everywhere <= built.files.keys() & exported.files.keys()
    assert b"#error" in built.files["src/duct_flags.c"]
    assert b"#error" not in exported.files["src/duct_flags.c"] + built.files["examples/duct_pico/timed_board.h"]
    assert b"edge_anc::duct" in built.files["examples/duct_pico/CMakeLists.txt"]
    assert any("examples/duct_pico" in note for note in built.manifest["notes"])
