"""edge-anc monitor"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from edge_anc.cli.measure import Baud, Port, Timeout
from edge_anc.cli.outcome import run_command

CONSOLE_BAUD = 115_200


def monitor(
    port: Port,
    package: Annotated[Path | None, typer.Argument(help="The package that the board runs, for its prediction.")] = None,
    log: Annotated[Path | None, typer.Option(metavar="FILE", help="A new .csv or .jsonl file.")] = None,
    seconds: Annotated[float | None, typer.Option(help="Stop after this long. [default: until Ctrl-C]")] = None,
    count: Annotated[int | None, typer.Option(help="Stop after this many readings.")] = None,
    interval_s: Annotated[float, typer.Option(help="The time between readings.")] = 1.0,
    save_project: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Then save the board's plant estimate as a project.")
    ] = None,
    board: Annotated[str | None, typer.Option(help="For that project, if the firmware does not name it.")] = None,
    baud: Baud = CONSOLE_BAUD,
    timeout_s: Timeout = 2.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print each reading as one line of JSON.")] = False,
) -> None:
    """Show a running board's reduction, levels and state."""
    stdout = sys.stdout  # The progress bar redirects sys.stdout to its own stream.
    with run_command() as progress:
        from edge_anc.monitor import monitor
        from edge_anc.report.telemetry_summary import format_reading

        result = monitor(
            port,
            package,
            log=log,
            seconds=seconds,
            count=count,
            interval_s=interval_s,
            save_project=save_project,
            board=board,
            baud=baud,
            timeout_s=timeout_s,
            report_reading=lambda reading: print(
                json.dumps(reading.to_row()) if as_json else format_reading(reading), file=stdout, flush=True
            ),
            report_note=lambda note: print(f"note: {note}", file=sys.stderr),
            progress=progress,
        )
    if result.project:
        next_step = f"edge-anc build {result.project} --compatible-with {package or 'PACKAGE'} --out DIR"
        print(f"Wrote {result.project}. Next: {next_step}", file=sys.stderr if as_json else stdout)
