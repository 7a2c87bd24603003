"""The hw_sim command."""

import gc
import json
import re
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boards import CORES, BoardError, load_board
from hw_sim.errors import SimulationError
from hw_sim.main_loop import BackgroundFunction

if TYPE_CHECKING:
    from hw_sim.machine.arguments import Argument

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

_FUNCTION_PANEL, _HANDLER_PANEL = "One function of any ELF", "Your own interrupt handler"
# The options that apply in each mode. Any other is rejected, since it would be ignored.
_VERDICT_OPTIONS = {"board", "clock_mhz", "extra_delay_us", "vcd", "profile"}
_OPTIONS_BY_MODE = {
    "a package": _VERDICT_OPTIONS,
    "--function": {"function", "core", "board", "arg", "init", "limit_instructions", "profile"},
    "--handler": _VERDICT_OPTIONS
    | {"handler", "sample_rate", "init", "background", "input", "samples", "primary_us", "secondary_us", "reserve"},
}


def _define_option(text: str, panel: str | None = None) -> Any:
    return typer.Option(help=text, rich_help_panel=panel, show_default=False)


@app.command()
def simulate(
    context: typer.Context,
    target: Annotated[Path, typer.Argument(metavar="PACKAGE_OR_ELF", show_default=False)],
    board: Annotated[str | None, _define_option("A board's name, or the path of a board file.")] = None,
    clock_mhz: Annotated[float | None, _define_option("Override the board's clock frequency.")] = None,
    extra_delay_us: Annotated[float | None, _define_option("Add this delay to the package's.")] = None,
    vcd: Annotated[Path | None, _define_option("Write the schedule here, for GTKWave.")] = None,
    profile: Annotated[bool | None, typer.Option("--profile", help="List the cycles of each function.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    init: Annotated[
        list[str] | None, _define_option("A function to call before --function or --handler. Repeat it.")
    ] = None,
    function: Annotated[str | None, _define_option("Time one call of this function.", _FUNCTION_PANEL)] = None,
    core: Annotated[str | None, _define_option(f"One of {', '.join(CORES)}.", _FUNCTION_PANEL)] = None,
    arg: Annotated[
        list[str] | None,
        _define_option("An argument: 64, 0.5, double:0.5, int64:64 or a symbol. Repeat it.", _FUNCTION_PANEL),
    ] = None,
    limit_instructions: Annotated[int | None, _define_option("The maximum instruction count.", _FUNCTION_PANEL)] = None,
    handler: Annotated[str | None, _define_option("Check this handler on --board.", _HANDLER_PANEL)] = None,
    sample_rate: Annotated[
        int | None, _define_option("The sample rate in Hz; default a linked controller's.", _HANDLER_PANEL)
    ] = None,
    background: Annotated[
        list[str] | None,
        _define_option(
            "Other work in the main loop: NAME, or NAME:SAMPLES with its period. Repeat it.", _HANDLER_PANEL
        ),
    ] = None,
    input: Annotated[
        str | None, _define_option("The symbol or address where it reads int16 samples.", _HANDLER_PANEL)
    ] = None,
    samples: Annotated[int | None, _define_option("The sample count; default 4096.", _HANDLER_PANEL)] = None,
    primary_us: Annotated[
        float | None, _define_option("Reference microphone to error microphone.", _HANDLER_PANEL)
    ] = None,
    secondary_us: Annotated[float | None, _define_option("Loudspeaker to error microphone.", _HANDLER_PANEL)] = None,
    reserve: Annotated[
        float | None, _define_option("The fraction of the deadline to keep free; default the core's.", _HANDLER_PANEL)
    ] = None,
) -> None:
    """Check a package's deadlines, memory and causality, or time your own firmware.

    Exit codes: 0 it passes or the package's core has no timing model, 1 it does not pass, 2 bad input.
    """
    provided = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    mode = "--function" if function is not None else "--handler" if handler is not None else "a package"
    try:
        if mode == "a package" and not target.is_dir():
            problem = "is a file. Give an ELF with --function or --handler" if target.exists() else "does not exist"
            raise SimulationError(f"{target} {problem}.")
        if unsupported := sorted(provided.keys() - _OPTIONS_BY_MODE[mode] - {"target", "as_json"}):
            raise SimulationError(f"--{unsupported[0].replace('_', '-')} cannot be used with {mode}.")
        if function is not None:
            result, text, passed = _time_function(
                target, function, core, board, arg or [], init or [], limit_instructions
            )
        else:
            result, text, passed = _check_target(target, vcd, provided)
    except (BoardError, SimulationError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(2) from error
    print(json.dumps(result, indent=2) if as_json else text)
    raise typer.Exit(0 if passed else 1)


def main() -> None:
    """Run the command line."""
    gc.disable()  # collection takes a third of the start-up time, and a run creates few reference cycles
    app(prog_name="hw_sim")


def _time_function(
    file: Path,
    function: str,
    core: str | None,
    board_name: str | None,
    arguments: list[str],
    init: list[str],
    instruction_limit: int | None,
) -> tuple[dict[str, Any], str, bool]:
    from hw_sim.elf import read_elf
    from hw_sim.function import time_function
    from hw_sim.machine.context import DEFAULT_INSTRUCTION_LIMIT
    from hw_sim.spec import MAX_ELF_BYTES, read_file
    from hw_sim.summary import format_function_timing

    board = None if board_name is None else load_board(board_name)
    if board and core not in (None, board.core):
        raise SimulationError(f"{board.name} has a {board.core}, not a {core}. Give --core or --board.")
    core = board.core if board else core
    if core is None:
        raise SimulationError("--function needs --core for a bare core, or --board for a board's memories.")
    if instruction_limit is not None and not 0 < instruction_limit < 1 << 62:
        raise SimulationError(f"--limit-instructions is {instruction_limit:,}. It must be above 0 and below 2^62.")
    elf = read_file(file, MAX_ELF_BYTES)
    parsed_arguments = [_parse_argument(argument) for argument in arguments]
    values = [
        read_elf(elf).get_symbol(argument).address if isinstance(argument, str) else argument
        for argument in parsed_arguments
    ]
    memory = board.memory if board else None
    timing = time_function(elf, core, function, values, memory, instruction_limit or DEFAULT_INSTRUCTION_LIMIT, init)
    return asdict(timing), format_function_timing(timing), True


def _check_target(target: Path, vcd: Path | None, provided: dict[str, Any]) -> tuple[dict[str, Any], str, bool]:
    from hw_sim.handler import HandlerOptions, check_handler
    from hw_sim.judge import Overrides, check_package
    from hw_sim.spec import MAX_ELF_BYTES, read_file
    from hw_sim.summary import format_verdict
    from hw_sim.verdict import AnyVerdict

    board = load_board(provided["board"]) if "board" in provided else None
    verdict: AnyVerdict
    if "handler" in provided:
        if board is None:
            raise SimulationError("--handler needs --board.")
        names = provided.keys() & {"sample_rate", "primary_us", "secondary_us", "reserve", "extra_delay_us"}
        options = HandlerOptions(
            init=tuple(provided.get("init", ())),
            background=tuple(map(_parse_background_function, provided.get("background", ()))),
            input_location=_parse_integer_or_symbol(provided["input"]) if "input" in provided else None,
            sample_count=provided.get("samples"),
            **{name: provided[name] for name in names},
        )
        elf = read_file(target, MAX_ELF_BYTES)
        verdict = check_handler(elf, board, provided["handler"], options, provided.get("clock_mhz"), vcd)
        succeeded = verdict.passed
    else:
        overrides = Overrides(board, provided.get("clock_mhz"), provided.get("extra_delay_us", 0.0))
        verdict = check_package(target, overrides, vcd)
        succeeded = not verdict.failed
    return asdict(verdict), format_verdict(verdict, "profile" in provided), succeeded


def _parse_background_function(text: str) -> BackgroundFunction:
    """Parse NAME or NAME:PERIOD_SAMPLES. A C++ name may contain `::`."""
    if not (match := re.fullmatch(r"((?:[^:]|::)+)(?::0*([1-9]\d{0,8}))?", text)):
        raise SimulationError(f"--background is {text!r}. Give NAME, or NAME:SAMPLES with a period of 1 or more.")
    return BackgroundFunction(match[1], int(match[2]) if match[2] else None)


def _parse_argument(text: str) -> Argument | str:
    """Parse one --arg: a number, with an optional type before a colon, or a symbol."""
    from hw_sim.machine.arguments import Double, Int64

    if typed := re.fullmatch(r"(float|double|int64):(?!:)(.*)", text):
        try:
            if typed[1] != "int64":
                return Double(float(typed[2])) if typed[1] == "double" else float(typed[2])
            if -(1 << 63) <= (value := int(typed[2], 0)) < 1 << 64:
                return Int64(value)
        except ValueError:
            pass
        raise SimulationError(f"--arg is {text}, and {typed[2]!r} is not a value of the type {typed[1]}.")
    if real := re.fullmatch(r"([+-]?(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][+-]?\d+)?)[fF]?", text):
        return float(real[1])
    return _parse_integer_or_symbol(text)


def _parse_integer_or_symbol(text: str) -> int | str:
    try:
        value = int(text, 0)
    except ValueError:
        return text
    if not -(1 << 31) <= value < 1 << 32:
        raise SimulationError(f"{text} does not fit in 32 bits.")
    return value
