"""edge-anc measure"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from edge_anc.cli.outcome import AsJson, print_result, run_command

measure = typer.Typer(
    help="Measure a rig with a sound card or the board itself, and write a project for it.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

NewWav = Annotated[Path, typer.Option(metavar="FILE", help="A new WAV file.")]
Shape = Annotated[str, typer.Option(help="sweep or noise.")]
LevelOption = Annotated[float, typer.Option(help="RMS of the loud part. The quiet part is 10 dB lower.")]
Period = Annotated[float, typer.Option(help="At least twice the impulse response's duration.")]
Periods = Annotated[int, typer.Option(help="The number of periods to average.")]
LowestFrequency = Annotated[float, typer.Option(help="The level falls below this. Raise it for a small loudspeaker.")]
Port = Annotated[str, typer.Option(help="The board's serial port, such as /dev/ttyACM0 or COM3.")]
Baud = Annotated[int, typer.Option(help="The serial port's baud rate.")]
Timeout = Annotated[float, typer.Option(help="The timeout for the board's response.")]
_BAUD = 460_800


def _make_file_option(text: str) -> Any:
    return typer.Option(metavar="FILE", help=text)


@measure.command()
def excitation(
    out: NewWav,
    shape: Shape = "sweep",
    sample_rate: Annotated[int, typer.Option(metavar="HZ", help="The sound card's sample rate.")] = 48_000,
    level_dbfs: LevelOption = -20.0,
    period_s: Period = 1.0,
    periods: Periods = 4,
    lowest_hz: LowestFrequency = 20.0,
    as_json: AsJson = False,
) -> None:
    """Write the signal for a sound card to play."""
    with run_command():
        from edge_anc.measurement.excitation import write_excitation

        result = write_excitation(
            out,
            shape=shape,
            sample_rate=sample_rate,
            level_dbfs=level_dbfs,
            period_s=period_s,
            periods=periods,
            lowest_hz=lowest_hz,
        )
    text = "Wrote {file}: {duration_s:.1f} s, peak {peak_dbfs:.1f} dBFS, for paths of up to {longest_path_s:.2f} s."
    print_result(result, text.format(**result), as_json)


@measure.command()
def firmware(
    board: Annotated[str, typer.Option(help="A board's name or file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The package's directory.")],
    sample_rate: Annotated[int, typer.Option(metavar="HZ", help="The controller's sample rate.")] = 16_000,
    speakers: Annotated[int, typer.Option(help="The loudspeaker count.")] = 1,
    error_mics: Annotated[int, typer.Option(help="The error microphone count.")] = 1,
    shape: Shape = "sweep",
    period_s: Period = 0.5,
    lowest_hz: LowestFrequency = 20.0,
    baud: Baud = _BAUD,
    cc: Annotated[str | None, typer.Option(help="A GCC cross compiler, instead of the bundled clang.")] = None,
    name: Annotated[str, typer.Option(help="The prefix of the library's C identifiers.")] = "anc",
    as_json: AsJson = False,
) -> None:
    """Build the firmware that measures through the board's own converters."""
    with run_command():
        from edge_anc.measurement.board import build_firmware

        manifest = build_firmware(
            board,
            out,
            sample_rate=sample_rate,
            speakers=speakers,
            error_mics=error_mics,
            shape=shape,
            period_s=period_s,
            lowest_hz=lowest_hz,
            baud=baud,
            cc=cc,
            name=name,
        ).manifest
    next_step = (
        f"Next: edge-anc flash {out}"
        if manifest["flashable"]
        else " ".join([f"It cannot be flashed: {manifest['why_not_flashable']}.", *manifest["notes"]])
    )
    print_result(manifest, f"Wrote {out}, for paths of up to {manifest['longest_path_s']:.2f} s. {next_step}", as_json)


@measure.command()
def play(
    port: Port,
    out: NewWav,
    level_dbfs: LevelOption = -20.0,
    periods: Periods = 4,
    baud: Baud = _BAUD,
    timeout_s: Timeout = 2.0,
    as_json: AsJson = False,
) -> None:
    """Have the board play each loudspeaker, with the noise off."""
    with run_command() as progress:
        from edge_anc.measurement import board

        result = board.play(
            port, out, level_dbfs=level_dbfs, periods=periods, baud=baud, timeout_s=timeout_s, progress=progress
        )
    print_result(result, _format_capture(result), as_json)


@measure.command()
def listen(
    port: Port,
    out: NewWav,
    seconds: Annotated[float, typer.Option(help="The duration to record. The transfer takes longer.")] = 20.0,
    baud: Baud = _BAUD,
    timeout_s: Timeout = 2.0,
    as_json: AsJson = False,
) -> None:
    """Have the board record its microphones, with the noise on."""
    with run_command() as progress:
        from edge_anc.measurement import board

        result = board.listen(port, out, seconds=seconds, baud=baud, timeout_s=timeout_s, progress=progress)
    print_result(result, _format_capture(result), as_json)


def _format_capture(result: Mapping[str, Any]) -> str:
    peaks = ", ".join(f"{role} {peak:.1f}" for role, peak in result["peaks_dbfs"].items())
    return f"Wrote {result['file']}. Peaks in dBFS: {peaks}."


@measure.command()
def paths(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The output directory for the paths and anc.toml.")],
    speaker: Annotated[
        list[str] | None, _make_file_option("A capture of a loudspeaker, or one channel of it. Repeat it for more.")
    ] = None,
    secondary: Annotated[
        list[str] | None, _make_file_option("Or a known secondary path, for each loudspeaker and error microphone.")
    ] = None,
    feedback_path: Annotated[
        list[str] | None, _make_file_option("With --secondary: each loudspeaker's known feedback path.")
    ] = None,
    noise: Annotated[list[str] | None, _make_file_option("A recording of the real noise at both microphones.")] = None,
    source: Annotated[
        list[str] | None, _make_file_option("Or a capture of the excitation, played at the source.")
    ] = None,
    response: Annotated[
        list[str] | None,
        _make_file_option("Or the source's impulse responses: at the reference, then at each error microphone."),
    ] = None,
    excitation: Annotated[Path | None, _make_file_option("What the sound card played.")] = None,
    channels: Annotated[
        str | None,
        typer.Option(help="What is on each channel, such as drive,reference,error. Or use FILE:CHANNELS."),
    ] = None,
    offset_ms: Annotated[
        float | None, typer.Option(help="Without a loopback: when, in the capture, the excitation left the card.")
    ] = None,
    feedback: Annotated[bool, typer.Option(help="Whether to identify the feedback paths.")] = True,
    board: Annotated[str | None, typer.Option(help="For the project. A board's captures give it.")] = None,
    sample_rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="The controller's sample rate. [default: the board's, or 16000]")
    ] = None,
    response_rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="The sample rate of responses and captures that state none.")
    ] = None,
    includes_board: Annotated[
        bool, typer.Option("--includes-board", help="The captures or known paths already have the board's latency.")
    ] = False,
    adc_bits: Annotated[int | None, typer.Option(help="The width of microphone channels in integer counts.")] = None,
    dac_bits: Annotated[int | None, typer.Option(help="The width of a drive channel in integer counts.")] = None,
    as_json: AsJson = False,
) -> None:
    """Identify the paths from captures, and write them with a project file."""
    with run_command() as progress:
        from edge_anc.measurement.identify import identify
        from edge_anc.report.measurement_summary import format_measurement_summary

        result = identify(
            out,
            speaker or (),
            noise=noise or (),
            source=source or (),
            responses=response or (),
            excitation=excitation,
            channels=channels,
            offset_ms=offset_ms,
            feedback=feedback,
            board=board,
            sample_rate=sample_rate,
            response_rate=response_rate,
            secondary=secondary or (),
            feedback_paths=feedback_path or (),
            includes_board=includes_board,
            adc_bits=adc_bits,
            dac_bits=dac_bits,
            progress=progress,
        )
    print_result(
        result, f"{format_measurement_summary(result)}\n\nNext: edge-anc build {out / 'anc.toml'} --out out", as_json
    )
