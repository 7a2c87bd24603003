"""`edge-anc measure paths`: from captures to path files and a project."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import boards
from edge_anc.errors import InputError, check_range
from edge_anc.files.variable import RATES_HZ
from edge_anc.measurement.board import extract_board_periods
from edge_anc.measurement.captures import DRIVE, LOOPBACK, REFERENCE, Capture, list_input_roles, open_captures
from edge_anc.measurement.counts import BITS_RANGE, scale_counts
from edge_anc.measurement.diagnostics import Diagnostics
from edge_anc.measurement.drive import identify_from_drive
from edge_anc.measurement.excitation import Excitation, read_excitation
from edge_anc.measurement.fitting import MeasuredPath
from edge_anc.measurement.given import read_speaker_paths
from edge_anc.measurement.loudspeaker import SpeakerResult, identify_speaker
from edge_anc.measurement.output import check_output_directory, write_output_directory
from edge_anc.measurement.periods import estimate_recorder_response, find_periods
from edge_anc.measurement.primary import Primary, estimate_from_responses, estimate_from_source
from edge_anc.measurement.real_noise import identify_noise
from edge_anc.measurement.tagged import ListenedTag, PlayedTag
from edge_anc.progress import SILENT, Progress
from firmware_gen.controller.spec import MAX_CHANNELS, SAMPLE_RATES_HZ

DEFAULT_SAMPLE_RATE = 16_000


def identify(
    out: Path,
    speakers: Sequence[str] = (),
    *,
    noise: Sequence[str] = (),
    source: Sequence[str] = (),
    responses: Sequence[str] = (),
    excitation: Path | None = None,
    channels: str | None = None,
    offset_ms: float | None = None,
    feedback: bool = True,
    board: str | None = None,
    sample_rate: int | None = None,
    response_rate: float | None = None,
    secondary: Sequence[str] = (),
    feedback_paths: Sequence[str] = (),
    includes_board: bool = False,
    adc_bits: int | None = None,
    dac_bits: int | None = None,
    progress: Progress = SILENT,
) -> dict[str, Any]:
    """Write the paths, anc.toml and measurement.json to the directory `out`, and return the JSON content.

    `speakers`, `noise` and `source` are captures, named FILE or FILE:CHANNELS; `channels` is the default channel list.
    `responses` are the source's impulse responses at the reference and then at each error microphone, at
    `response_rate` Hz if they state no rate. `excitation` is the file that a sound card played, and `offset_ms` its
    start time in a capture without a loopback. `feedback` enables the feedback paths. `board` and `sample_rate` (Hz)
    are written to the project.

    `secondary` and `feedback_paths` are known impulse responses, in place of `speakers`: loudspeaker by loudspeaker,
    and `secondary` for each error microphone. `response_rate` also applies to them, and to captures that state no rate.
    `includes_board` states that they, or the captures, already have the board's latency. `adc_bits` and `dac_bits` are
    the widths of microphone and drive channels that hold integer counts.
    """
    if bool(speakers) == bool(secondary) or (feedback_paths and not secondary):
        raise InputError(
            "Give --speaker a capture of each loudspeaker, or else give --secondary and --feedback-path its responses."
        )
    if not (noise or source or responses) or (source and responses):
        raise InputError(
            "The primary path needs --noise, or one of --source and --response, or --noise and one of them."
        )
    if len(responses) not in (0, *range(2, MAX_CHANNELS + 2)):
        raise InputError(f"Give --response for the reference microphone and then for 1 to {MAX_CHANNELS} error ones.")
    if response_rate is not None:
        check_range("--response-rate", response_rate, *RATES_HZ)
    for option, bits in (("--adc-bits", adc_bits), ("--dac-bits", dac_bits)):
        if bits is not None:
            check_range(option, bits, *BITS_RANGE)
    check_output_directory(out)
    notes: list[str] = []

    def open_scaled(names: Sequence[str], is_speaker: bool = False) -> list[Capture]:
        captures = open_captures(names, channels, response_rate, is_speaker)
        scaled = [scale_counts(capture, adc_bits, dac_bits) for capture in captures]
        notes.extend(note for _, note in scaled if note)
        return [capture for capture, _ in scaled]

    speaker_captures, noise_captures, source_captures = (
        open_scaled(speakers, True),
        open_scaled(noise),
        open_scaled(source),
    )
    for capture in speaker_captures:
        if isinstance(capture.tag, ListenedTag):
            raise InputError(f"{capture.file} is a recording of the noise. Give it to --noise.")
    _check_primary_captures(noise_captures, "--noise")
    _check_primary_captures(source_captures, "--source")
    board, sample_rate = _resolve_board(speaker_captures, noise_captures, board, sample_rate)
    signal = None if excitation is None else read_excitation(excitation)

    speaker_results = [
        speaker_result
        for capture in progress.track(speaker_captures, "Identifying the loudspeakers' paths", len(speaker_captures))
        for speaker_result in _identify_speakers(capture, signal, offset_ms, feedback)
    ]
    primaries = _estimate_source_primaries(source_captures, signal, responses, response_rate, progress)
    noises = [identify_noise(capture, primaries, progress) for capture in noise_captures]
    for capture, result in zip(noise_captures, noises, strict=True):
        primaries |= result.primaries
        if result.clipped_count:
            notes.append(f"{capture.file.name} clips in {result.clipped_count:,} sample(s).")
    if noises and (missing := sorted(set(primaries).difference(*(result.primaries for result in noises)))):
        raise InputError(f"No --noise recording has the channel {missing[0]}. Record every error microphone.")
    noise_dbfs = float(np.mean([result.level_dbfs for result in noises])) if noises else None
    if secondary:
        by_speaker = read_speaker_paths(
            secondary, feedback_paths if feedback else None, sorted(primaries), response_rate
        )
    else:
        by_speaker = _group_by_speaker(speaker_results)
    mics = _check_error_mics(by_speaker, primaries, feedback)

    to_reference = [paths[REFERENCE] for paths in by_speaker] if feedback else []
    if to_reference and not any(path.is_detected for path in to_reference):
        notes.append('No loudspeaker is detected at the reference microphone, so feedback is "none".')
        to_reference = []
    is_board_capture = any(capture.tag for capture in speaker_captures)
    if is_board_capture and (source or responses or not all(capture.tag for capture in noise_captures)):
        notes.append("The primary path was not measured by the board: its microphones must have the same gains.")
    if not is_board_capture and any(not {LOOPBACK, DRIVE} & c.channels.keys() for c in speaker_captures):
        notes.append("The time origin is --offset-ms, which nothing has checked. One sample of error can cost 20 dB.")
    if not includes_board and (secondary or any(DRIVE in capture.channels for capture in speaker_captures)):
        notes.append(
            "The board's latency will be added to these paths. If they already have it, give --includes-board."
        )
    diagnostics = Diagnostics(
        sample_rate,
        includes_board or is_board_capture,
        [primaries[mic] for mic in mics],
        [[paths[mic] for mic in mics] for paths in by_speaker],
        to_reference,
        speaker_results,
        noise_dbfs,
        notes,
    )
    return write_output_directory(diagnostics, board, out)


def _resolve_board(
    speaker_captures: list[Capture], noise_captures: list[Capture], board: str | None, sample_rate: int | None
) -> tuple[str, int]:
    """Return the board and sample rate. A board's captures include its latency at their rate, so they fix both."""
    if len({capture.tag is None for capture in speaker_captures}) > 1:
        raise InputError("Some --speaker captures are a board's and some a sound card's. Measure all in one way.")
    for capture in (*speaker_captures, *noise_captures) if speaker_captures and speaker_captures[0].tag else ():
        if capture.tag is None:
            continue
        name, rate = capture.tag.firmware.board, capture.tag.firmware.sample_rate
        if board is None and name not in boards.list_board_names():
            raise InputError(f"{capture.file} was measured on your own board, {name}. Give its file as --board.")
        board, sample_rate = board or name, sample_rate or rate
        if (boards.load_board(board).name, sample_rate) != (name, rate):
            raise InputError(
                f"{capture.file} holds the latency of {name} at {rate:,} Hz, so it cannot describe {board} at "
                f"{sample_rate:,} Hz. Measure again, or choose another board later with `edge-anc build --board`."
            )
    if board is None:
        raise InputError("Give --board: a name from `edge-anc boards`, or a board file.")
    boards.load_board(board)
    sample_rate = DEFAULT_SAMPLE_RATE if sample_rate is None else sample_rate
    check_range("--sample-rate", sample_rate, *SAMPLE_RATES_HZ)
    return board, sample_rate


def _require_excitation(capture: Capture, signal: Excitation | None) -> Excitation:
    if signal is None:
        raise InputError(f"Give --excitation the file that was played for {capture.file}, or name a drive channel.")
    return signal


def _identify_speakers(
    capture: Capture, signal: Excitation | None, offset_ms: float | None, feedback: bool
) -> list[SpeakerResult]:
    if isinstance(capture.tag, PlayedTag):
        speaker_periods = extract_board_periods(capture, capture.tag, feedback)
        return [
            identify_speaker(periods, np.ones((2, len(periods.frequencies_hz)), complex)) for periods in speaker_periods
        ]
    roles = [role for role in (LOOPBACK, *capture.error_mics, *[REFERENCE] * feedback) if role in capture.channels]
    if roles in ([], [LOOPBACK]):
        raise InputError(f"No channel of {capture.file} is named as a microphone that is to be measured.")
    if DRIVE in capture.channels:
        return [identify_from_drive(capture, [role for role in roles if role != LOOPBACK], offset_ms)]
    periods = find_periods(capture, _require_excitation(capture, signal), roles)
    return [identify_speaker(periods, estimate_recorder_response(periods, offset_ms))]


def _group_by_speaker(speaker_results: list[SpeakerResult]) -> list[dict[str, MeasuredPath]]:
    """Return each loudspeaker's paths by role. A capture that repeats a microphone starts the next loudspeaker."""
    speakers: list[dict[str, MeasuredPath]] = []
    for speaker_result in speaker_results:
        if not speakers or speakers[-1].keys() & speaker_result.paths.keys():
            speakers.append({})
        speakers[-1] |= speaker_result.paths
    if len(speakers) > MAX_CHANNELS:
        raise InputError(f"The captures are of {len(speakers)} loudspeakers, and the limit is {MAX_CHANNELS}.")
    return speakers


def _check_primary_captures(captures: list[Capture], option: str) -> None:
    seen: set[str] = set()
    for capture in captures:
        expected_option = "--speaker" if isinstance(capture.tag, PlayedTag) else "--noise"
        if capture.tag and expected_option != option:
            raise InputError(f"{capture.file} is a board's capture for {expected_option}. Give it to that option.")
        if REFERENCE not in capture.channels or not capture.error_mics:
            raise InputError(f"{capture.file} needs a reference channel and an error channel to give a primary path.")
        if repeated := sorted(seen.intersection(capture.error_mics)):
            raise InputError(f"{capture.file} holds {repeated[0]} again. Give one capture for each error microphone.")
        seen.update(capture.error_mics)


def _estimate_source_primaries(
    captures: list[Capture],
    signal: Excitation | None,
    responses: Sequence[str],
    response_rate: float | None,
    progress: Progress,
) -> dict[str, Primary]:
    roles = list_input_roles(len(responses))[1:]
    primaries = {
        role: estimate_from_responses(responses[0], name, response_rate)
        for role, name in zip(roles, responses[1:], strict=True)
    }
    for capture in captures:
        if DRIVE in capture.channels:  # The path between two microphones does not depend on the excitation.
            primaries |= identify_noise(capture, {}, progress).primaries
            continue
        periods = find_periods(capture, _require_excitation(capture, signal), [REFERENCE, *capture.error_mics])
        primaries |= {role: estimate_from_source(periods, role) for role in capture.error_mics}
    return primaries


def _check_error_mics(
    speakers: list[dict[str, MeasuredPath]], primaries: dict[str, Primary], feedback: bool
) -> list[str]:
    """Check that every error microphone has all its paths, and return their roles."""
    mics = sorted(set(primaries).union(*speakers) - {REFERENCE}) or ["error1"]
    for mic in mics:
        if mic not in primaries:
            raise InputError(f"Nothing gives the primary path to {mic}. Add a capture or a --response of it.")
    for number, paths in enumerate(speakers, 1):
        for role in (*mics, *[REFERENCE] * feedback):
            if role not in paths:
                alternative = ", or --no-feedback if there is no feedback path" * (role == REFERENCE)
                raise InputError(f"No capture of loudspeaker {number} has the channel {role}. Add one{alternative}.")
    return mics
