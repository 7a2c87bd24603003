"""Measurement with a board: the measuring firmware's package, and its captures."""

import math
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy import fft

import boards
from edge_anc import __version__
from edge_anc.arrays import Floats
from edge_anc.errors import InputError, check_range
from edge_anc.measurement.captures import LOOPBACK, REFERENCE, Capture, list_input_roles
from edge_anc.measurement.excitation import LEVELS_DBFS, LOW_LEVEL_DB, make_period
from edge_anc.measurement.link import Link, connect
from edge_anc.measurement.periods import Periods, compute_peaks_dbfs
from edge_anc.measurement.real_noise import MIN_DURATION_S
from edge_anc.measurement.tagged import ListenedTag, PlayedTag, prepare_wav_path, write_tagged
from edge_anc.package.storage import Package, check_destination, make_package, prefix_directory, write_package
from edge_anc.progress import SILENT, Progress
from firmware_gen.controller.spec import MAX_CHANNELS, SAMPLE_RATES_HZ
from firmware_gen.integration import generate_build_system_files, generate_measuring_example
from firmware_gen.measuring import DEFAULT_BAUD, build_measuring_firmware
from firmware_gen.measuring.protocol import MAX_GAIN, MAX_PERIODS, Command

_REPEAT_COUNT = 2  # The difference between repeats estimates the noise.
_LEVEL_COUNT = 2
_FULL_SCALE = 32768


def build_firmware(
    board: str,
    out: Path,
    *,
    sample_rate: int = 16_000,
    speakers: int = 1,
    error_mics: int = 1,
    shape: str = "sweep",
    period_s: float = 0.5,
    lowest_hz: float = 20.0,
    baud: int = DEFAULT_BAUD,
    cc: str | None = None,
    name: str = "anc",
) -> Package:
    """Write the measuring firmware for `board` to the directory `out`, as a package.

    It has an image for `edge-anc flash` if the board has a port, and always a library with the C prefix `name`.
    `sample_rate` (Hz) and the counts `speakers` and `error_mics` must equal the controller's. `shape`, `period_s` and
    `lowest_hz` are those of `excitation.make_period`. `cc` replaces the bundled compiler with a GCC.
    """
    check_range("--sample-rate", sample_rate, *SAMPLE_RATES_HZ)
    check_range("--speakers", speakers, 1, MAX_CHANNELS)
    check_range("--error-mics", error_mics, 1, MAX_CHANNELS)
    period = make_period(shape, sample_rate, period_s, lowest_hz)
    check_destination(out)
    built = build_measuring_firmware(
        period, boards.load_board(board), sample_rate, speakers, error_mics, baud, cc, name
    )
    image, firmware = built.image, built.description
    example = generate_measuring_example(firmware, name, built.library, image.board, baud)
    manifest_fields = {
        "kind": "measuring",
        "board": firmware.board,
        "port": image.board.port,
        "flashable": image.flashable,
        "why_not_flashable": image.port.why_not_flashable,
        "sample_rate": sample_rate,
        "speakers": speakers,
        "error_mics": error_mics,
        "baud": baud,
        "longest_path_s": len(period) / 2 / sample_rate,
        "name": name,
        "notes": list(example.notes),
    }
    files = {
        **prefix_directory("src", built.library),
        **generate_build_system_files(built.library, name, __version__, timed=False, checks_instruction_set=False),
        **example.files,
        **image.package_files,
    }
    package = make_package(manifest_fields, files)
    write_package(package, out)
    return package


def play(
    port: str,
    out: Path,
    *,
    level_dbfs: float = -20.0,
    periods: int = 4,
    baud: int = DEFAULT_BAUD,
    timeout_s: float = 2.0,
    progress: Progress = SILENT,
) -> dict[str, Any]:
    """Have the board on `port` play each loudspeaker at two levels, write the WAV file `out`, and return a summary.

    `level_dbfs` is the RMS of the higher level. The board averages `periods` periods, and may reply up to `timeout_s`
    late.
    """
    check_range("--level-dbfs", level_dbfs, *LEVELS_DBFS)
    check_range("--periods", periods, 1, MAX_PERIODS)
    prepare_wav_path(out)
    with connect(port, baud, timeout_s) as link:
        firmware, size = link.firmware, link.firmware.period_samples
        max_level_dbfs = 20 * math.log10(firmware.excitation_rms * MAX_GAIN / _FULL_SCALE)
        check_range("--level-dbfs", level_dbfs, LEVELS_DBFS[0], math.floor(max_level_dbfs))
        gains = [round(MAX_GAIN * 10 ** ((level_dbfs + step - max_level_dbfs) / 20)) for step in (LOW_LEVEL_DB, 0)]
        audio = np.zeros((1 + firmware.inputs, firmware.speakers, _LEVEL_COUNT, _REPEAT_COUNT, size))
        for level, gain in enumerate(gains):
            link.run_job(Command.DRIVE, 0, gain)
            audio[0, :, level] = _read_samples(link, "<i2", size, 1)
        # The board sums as many inputs at a time as its memory holds.
        group_size = firmware.memory_words // size
        groups = [range(firmware.inputs)[first : first + group_size] for first in range(0, firmware.inputs, group_size)]
        jobs = list(product(range(_LEVEL_COUNT), range(firmware.speakers), range(_REPEAT_COUNT), groups))
        sample_count = (periods + 1) * size + 2 * firmware.fade_samples
        for level, speaker, repeat, inputs in progress.track(jobs, "Playing", len(jobs)):
            link.run_job(Command.PLAY, sample_count, gains[level], speaker, inputs, periods)
            audio[1:][list(inputs), speaker, level, repeat] = _read_samples(link, "<i4", size, len(inputs)) / periods
    tag = PlayedTag(firmware=firmware, repeats=_REPEAT_COUNT)
    return _write_capture(out, audio.reshape(len(audio), -1), tag, link)


def listen(
    port: str,
    out: Path,
    *,
    seconds: float = 20.0,
    baud: int = DEFAULT_BAUD,
    timeout_s: float = 2.0,
    progress: Progress = SILENT,
) -> dict[str, Any]:
    """Have the board on `port` record `seconds` of all microphones, write the WAV file `out`, and return a summary.

    `baud` is too slow to stream the samples, so they arrive as snapshots. The board may reply up to `timeout_s` late.
    """
    check_range("--seconds", seconds, MIN_DURATION_S, 300)
    prepare_wav_path(out)
    with connect(port, baud, timeout_s) as link:
        firmware, snapshots = link.firmware, []
        size = 2 * firmware.memory_words // firmware.inputs
        snapshot_count = math.ceil(seconds * firmware.sample_rate / size)
        for _ in progress.track(range(snapshot_count), "Recording", snapshot_count):
            link.run_job(Command.RECORD, size)
            snapshots.append(_read_samples(link, "<i2", size, firmware.inputs))
    return _write_capture(out, np.hstack(snapshots), ListenedTag(firmware=firmware, snapshot_samples=size), link)


def _read_samples(link: Link, dtype: str, sample_count: int, channel_count: int) -> Floats:
    content = link.read_memory(np.dtype(dtype).itemsize * sample_count * channel_count)
    return np.asarray(np.frombuffer(content, dtype).reshape(sample_count, channel_count).T / _FULL_SCALE)


def _write_capture(out: Path, audio: Floats, tag: PlayedTag | ListenedTag, link: Link) -> dict[str, Any]:
    firmware = tag.firmware
    write_tagged(out, audio, firmware.sample_rate, tag)
    return {
        "file": str(out),
        "board": firmware.board,
        "sample_rate": firmware.sample_rate,
        "peaks_dbfs": compute_peaks_dbfs(list_input_roles(firmware.inputs), audio[-firmware.inputs :]),
        "repeated_requests": link.session.retry_count,
    }


def extract_board_periods(capture: Capture, tag: PlayedTag, has_feedback: bool) -> list[Periods]:
    """Return the periods of each loudspeaker in `capture`, whose drive and inputs share one time base.

    `tag` gives the layout. The reference microphone is included if `has_feedback`.
    """
    roles = [*capture.error_mics, *[REFERENCE] * has_feedback]
    shape = (tag.firmware.speakers, _LEVEL_COUNT, tag.repeats, tag.firmware.period_samples)
    if capture.frame_count != math.prod(shape):
        raise InputError(f"{capture.file} was cut or edited after `edge-anc measure play` wrote it. Measure again.")
    drive, *recorded = capture.read_channels([LOOPBACK, *roles]).reshape(-1, *shape)
    for role, channel in zip(roles, recorded, strict=True):
        if np.ptp(channel) == 0:
            raise capture.make_silence_error(role)
    return [
        Periods(
            capture,
            capture.sample_rate,
            drive[speaker, :, 0],
            dict(zip(roles, fft.rfft(audio), strict=True)),
            compute_peaks_dbfs(roles, audio),
        )
        for speaker, audio in enumerate(np.swapaxes(recorded, 0, 1))
    ]
