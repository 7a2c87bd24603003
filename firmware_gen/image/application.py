"""The image that is flashed and timed: the controller, behind a self-test and a console."""

import ctypes
import io
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from boards import Board
from firmware_gen.controller import BackgroundTask
from firmware_gen.image.linking import Image, link_image
from firmware_gen.image.port import Port, choose_port
from firmware_gen.image.probe import design_probe
from firmware_gen.sources import Sources, merge_sources, read_sources, rename_prefix, render_template
from firmware_gen.toolchain import allocate_state, load_host_library

_C_DIRECTORY = Path(__file__).with_name("c")
_APPLICATION_MODULES = ("console", "probe", "replay", "store")
_APPLICATION = ("main.c", "app.h", *(f"{module}.{suffix}" for module in _APPLICATION_MODULES for suffix in "ch"))
_REPLAY_SEGMENTS = 32
_MIN_REPLAY_SAMPLES = 4096
_TIMED_SAMPLES = 1024
_REPLAYED_CALLS = ("init", "process", "background", "active_filter", "set_filter")  # as host_replay.c lists them
# The stack below the library's deepest call: main with the state of the console and the serial protocol, the self-test
# or an update that waits in anc_background, and the console's interrupt.
MAIN_STACK_BYTES = 1024


@dataclass(frozen=True)
class ControllerImage:
    """An image, and the symbols through which hw_sim runs it."""

    image: Image
    background: str
    set_filter: str
    status: str
    timed_segment_count: int  # the argument of `replay` for which the board counts cycles
    replay: str = "app_replay"
    init: str = "app_cancel"
    interrupt: str = "port_interrupt"
    state: str = "app_memory"
    mailboxes: str = "app_mailboxes"
    main_stack_bytes: int = MAIN_STACK_BYTES


def build_image(
    library: Sources,
    name: str,
    board: Board,
    sample_rate: int,
    secondary: NDArray[np.float64],
    tasks: Sequence[BackgroundTask] = (),
    delay_tolerance_samples: float = 1.0,
    cc: str | None = None,
    port: Port | None = None,
) -> ControllerImage:
    """Link `library`, whose prefix is `name`, with the self-test for `board` at `sample_rate` Hz.

    `secondary` is [loudspeaker][error microphone][tap], including the latency. The self-test's probe must find it, with
    a delay within `delay_tolerance_samples`. `tasks` are the library's background tasks. `cc` names a GCC cross
    compiler, and `port` replaces the board's own port.
    """
    speaker_count, error_mic_count, _ = secondary.shape
    probe = design_probe(secondary, sample_rate, delay_tolerance_samples)
    # Long enough for a round of every task's results to take effect before the full-scale segments.
    rounds = (t.warm_up_samples + t.cycle_job_count * t.period_samples + t.deadline_samples for t in tasks)
    segment_samples = math.ceil(max([_MIN_REPLAY_SAMPLES, *rounds]) / (_REPLAY_SEGMENTS - 4))
    timed_segment_count = math.ceil(_TIMED_SAMPLES / segment_samples)
    sizes = {"segment_samples": segment_samples, "timed_segment_count": timed_segment_count}
    checksums = _compute_host_checksums(library, name, segment_samples)
    application = (
        read_sources(_C_DIRECTORY, *_APPLICATION)
        | read_line_adapter()
        | {
            "selftest_data.h": render_template(_C_DIRECTORY / "selftest_data.h.j2", probe=probe, **sizes),
            "selftest_data.c": render_template(
                _C_DIRECTORY / "selftest_data.c.j2", probe=probe, checksums=checksums, board_name=board.name
            ),
            **_render_modelled_source(0, 0),
        }
    )
    application = rename_prefix(application, "anc", name)
    if tasks:
        application["app_mailboxes.c"] = render_template(_C_DIRECTORY / "app_mailboxes.c.j2", tasks=tasks)
    port = port or choose_port(board, sample_rate, 1 + error_mic_count, speaker_count)
    image = link_image(application, port, board, sample_rate, library, cc)
    return ControllerImage(image, f"{name}_background", f"{name}_set_filter", f"{name}_status", timed_segment_count)


def read_line_adapter() -> Sources:
    """Return port_line.h, which gives the serial protocol the port's console."""
    return read_sources(_C_DIRECTORY, "port_line.h")


def read_probe_plan(elf: bytes) -> bytes | None:
    """Return the self-test's description of the plant in the image `elf`, or None if it has no such symbol."""
    location = _find_symbol(elf, "probe_plan")
    return None if location is None else elf[location]


def _find_symbol(elf: bytes, name: str) -> slice | None:
    """Return the position in `elf` of the data of the symbol `name`."""
    file = ELFFile(io.BytesIO(elf))
    symbols: Any = file.get_section_by_name(".symtab")
    for symbol in symbols.get_symbol_by_name(name) or ():
        section = file.get_section(symbol["st_shndx"])
        start = section["sh_offset"] + symbol["st_value"] - section["sh_addr"]
        return slice(start, start + symbol["st_size"])
    return None


def patch_cycle_counts(image: Image, replay_cycles: int, interrupt_worst_cycles: int) -> Image:
    """Return `image` with hw_sim's two cycle counts patched in, for the console to print. No other byte changes."""
    cycle_counts = replay_cycles % (1 << 32), interrupt_worst_cycles  # the board's cycle counter wraps likewise
    elf, location = bytearray(image.elf), _find_symbol(image.elf, "selftest_modelled")
    assert location is not None
    elf[location] = struct.pack("<II", *cycle_counts)
    return replace(image, elf=bytes(elf), port_files=image.port_files | _render_modelled_source(*cycle_counts))


def _render_modelled_source(replay_cycles: int, interrupt_worst_cycles: int) -> Sources:
    template = _C_DIRECTORY / "selftest_modelled.c.j2"
    return {
        template.stem: render_template(
            template, replay_cycles=replay_cycles, interrupt_worst_cycles=interrupt_worst_cycles
        )
    }


def _compute_host_checksums(library: Sources, name: str, segment_samples: int) -> list[int]:
    files = rename_prefix(read_sources(_C_DIRECTORY, "host_replay.c", "replay.c", "replay.h"), "anc", name)
    files["replay.inc"] = files.pop("replay.c")
    replay = load_host_library(
        merge_sources([files, {file: text for file, text in library.items() if file.endswith(".h")}])
    )
    controller = load_host_library(library, state=(f"{name}.h", f"{name}_t"))
    calls = [ctypes.cast(getattr(controller, f"{name}_{call}"), ctypes.c_void_p) for call in _REPLAYED_CALLS]
    state, checksums = allocate_state(controller), (ctypes.c_uint32 * _REPLAY_SEGMENTS)()
    replay.host_replay((ctypes.c_void_p * len(calls))(*calls), state.ctypes, segment_samples, checksums)
    return list(checksums)
