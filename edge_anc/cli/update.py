"""edge-anc update"""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from edge_anc.cli.measure import Baud, Port, Timeout
from edge_anc.cli.monitor import CONSOLE_BAUD
from edge_anc.cli.outcome import FAILED, AsJson, print_result, run_command


def update(
    package: Annotated[Path, typer.Argument(metavar="DIR", help="A package from build --compatible-with.")],
    port: Port,
    baud: Baud = CONSOLE_BAUD,
    timeout_s: Timeout = 2.0,
    as_json: AsJson = False,
) -> None:
    """Send a package's parameters to a running board."""
    with run_command() as progress:
        from edge_anc.update import update

        result = update(package, port, baud=baud, timeout_s=timeout_s, progress=progress)
    if not result.updated:
        print(f"error: The update with {package} failed. {result.reason}", file=sys.stderr)
        if not as_json:
            raise typer.Exit(FAILED)
    text = f"The board verified {result.size_bytes:,} bytes" + (", and runs them." if result.is_running else ".")
    print_result(asdict(result), " ".join([text, *result.notes]), as_json, failed=not result.updated)
