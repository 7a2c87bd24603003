"""A program that runs a controller, or the measuring library, from the audio path of its board's SDK."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from boards import Board
from boards.schema import ROLES
from firmware_gen.controller import ControllerSpec
from firmware_gen.image import Image
from firmware_gen.image.linking import STACK_RESERVE_BYTES
from firmware_gen.image.port import CONSOLE_BAUD, can_timer_generate_rate
from firmware_gen.integration.build_systems import TIMED_FLAGS, list_translation_units
from firmware_gen.measuring import Description
from firmware_gen.sources import Sources, read_sources, rename_prefix, render_template

_SDKS_DIRECTORY = Path(__file__).with_name("sdks")
# The probe of the whole images, which is designed for this rig and this board's latency.
_SELF_TEST_FILES = ("app.h", "probe.c", "probe.h", "replay.h", "selftest_data.c", "selftest_data.h")


@dataclass(frozen=True)
class Example:
    """An SDK example's files, and notes about it."""

    files: dict[str, bytes]
    """By their paths in the package. Empty if the board has no SDK."""
    notes: tuple[str, ...]
    """For the build's summary: where the example is, and why it will not compile, if so."""


@dataclass(frozen=True)
class _Program:
    name: str
    sample_rate: int
    speaker_count: int
    error_mic_count: int
    baud: int


@dataclass(frozen=True)
class _Sdk:
    short_name: str
    program: str
    build_files: tuple[str, ...]
    flash_section: str  # constants in a section that starts so are not copied to RAM
    input_count: int
    find_limitations: Callable[[Board, int], Iterator[str]]


def generate_sdk_example(controller: ControllerSpec, library: Sources, image: Image, *, failed: bool) -> Example:
    """Return the example that runs `library`, the sources of `controller`, on the SDK of `image.board`.

    `image` is the timed image, and `failed` says that its verdict is "fail". An example that must not run contains
    an #error.
    """
    application = rename_prefix(read_sources(_SDKS_DIRECTORY, "example_controller.c"), "anc", controller.name)
    application |= {file: image.port_files[file] for file in _SELF_TEST_FILES}
    program = _Program(
        controller.name, controller.sample_rate, controller.speaker_count, controller.error_mic_count, CONSOLE_BAUD
    )
    limitation = "The verdict is fail. Change the project until it passes." if failed else None
    return _generate_example(program, application, library, image.board, limitation)


def generate_measuring_example(
    description: Description, name: str, library: Sources, board: Board, baud: int
) -> Example:
    """Return the example that runs `library`, the measuring sources for `description`, on the SDK of `board`.

    It is the program of a controller's example. `name` is the library's prefix, and `baud` the rate of a UART.
    """
    application = rename_prefix(read_sources(_SDKS_DIRECTORY / "measuring"), "anc", name)
    program = _Program(name, description.sample_rate, description.speakers, description.inputs - 1, baud)
    return _generate_example(program, application, library, board, None)


def _generate_example(
    program: _Program, application: Sources, library: Sources, board: Board, limitation: str | None
) -> Example:
    """`application` implements example.h. `limitation` is a reason not to compile, if the SDK gives none."""
    if board.sdk is None:
        return Example({}, ())
    sdk, templates = _SDKS[board.sdk], _SDKS_DIRECTORY / board.sdk
    directory = f"{program.name}_{sdk.short_name}"
    limitation = next(_find_limitations(sdk, board, program), limitation)
    values = {
        **asdict(program),
        "directory": directory,
        "board": board,
        "role_regions": {role: board.get_role_regions(role)[0] for role in ROLES},
        "flash_section": sdk.flash_section,
        "stack_bytes": STACK_RESERVE_BYTES,
        "flags": TIMED_FLAGS,
        "units": list_translation_units(application),
        "library_units": list_translation_units(library),
        "limitation": limitation,
    }
    shared = read_sources(_SDKS_DIRECTORY, "example.h") | read_sources(templates, sdk.program)
    files = application | rename_prefix(shared, "anc", program.name)
    files |= {
        file: render_template(_SDKS_DIRECTORY / f"{file}.j2", **values) for file in ("timed_board.h", "port_sections.h")
    }
    files |= {file: render_template(templates / f"{file}.j2", **values) for file in sdk.build_files}
    note = f"The SDK example, examples/{directory}, " + (
        f"will not compile. {limitation}" if limitation else "runs it."
    )
    return Example({f"examples/{directory}/{file}": text.encode() for file, text in files.items()}, (note,))


def _find_limitations(sdk: _Sdk, board: Board, program: _Program) -> Iterator[str]:
    yield from sdk.find_limitations(board, program.sample_rate)
    if 1 + program.error_mic_count > sdk.input_count or program.speaker_count > 2:
        yield (
            f"The example has {sdk.input_count} inputs and 2 outputs, and the rig needs "
            f"{1 + program.error_mic_count} and {program.speaker_count}. Choose a board with more."
        )


def _find_pico_limitations(board: Board, sample_rate: int) -> Iterator[str]:
    if not can_timer_generate_rate(board.clock_mhz, sample_rate, bits=16):
        yield f"A 16-bit timer cannot derive {sample_rate} Hz from {board.clock_mhz:g} MHz. Choose another sample_rate."
    if board.audio.block_samples != 1 or board.audio.fifo_samples:
        yield "The example processes one sample at a time. Remove [audio] from the board file."


def _find_teensy_limitations(board: Board, sample_rate: int) -> Iterator[str]:
    if sample_rate not in (32_000, 44_100, 48_000):
        yield (
            f"The Teensy Audio Library cannot run the SGTL5000 at {sample_rate} Hz. "
            "Set sample_rate to 32000, 44100 or 48000."
        )
    if board.audio.block_samples % 16:
        yield f"audio.block_samples is {board.audio.block_samples} in the board file; expected a multiple of 16."


def _find_daisy_limitations(board: Board, sample_rate: int) -> Iterator[str]:
    if sample_rate not in (16_000, 32_000, 48_000):
        yield f"libDaisy cannot run the PCM3060 at {sample_rate} Hz. Set sample_rate to 16000, 32000 or 48000."
    if board.audio.block_samples > 256:
        yield f"audio.block_samples is {board.audio.block_samples} in the board file; expected at most 256."


_SDKS = {
    "pico-sdk": _Sdk("pico", "main.c", ("CMakeLists.txt",), ".flashdata", 3, _find_pico_limitations),
    "teensy-audio": _Sdk("teensy", "anc_teensy.ino", ("platformio.ini",), ".progmem", 2, _find_teensy_limitations),
    "libdaisy": _Sdk("daisy", "main.cpp", ("Makefile", "memory.lds"), ".rodata", 2, _find_daisy_limitations),
}
