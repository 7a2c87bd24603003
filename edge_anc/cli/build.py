"""edge-anc build"""

from pathlib import Path
from typing import Annotated

import typer

from edge_anc.cli.outcome import AsJson, print_result, run_command


def build(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The package's directory.")],
    project: Annotated[Path, typer.Argument(help="The project file.")] = Path("anc.toml"),
    board: Annotated[str | None, typer.Option(help="A board's name or file, instead of the project's.")] = None,
    name: Annotated[str, typer.Option(help="The prefix of files and identifiers in C.")] = "anc",
    cc: Annotated[str | None, typer.Option(help="A GCC cross compiler, instead of the bundled clang.")] = None,
    compatible_with: Annotated[
        Path | None, typer.Option(metavar="PACKAGE", help="Make parameters.bin load into this package's firmware.")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Build nothing; exit 1 if the inputs have changed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Design the controller, and write its firmware, timing verdict and report."""
    if check:
        with run_command():
            from edge_anc.package import freshness

            changes = freshness.check(project, out, board=board)
        text = "\n".join([f"{out} is {'out of' if changes else 'up to'} date.", *changes])
        print_result({"up_to_date": not changes, "changes": changes}, text, as_json, failed=bool(changes))
        return
    with run_command() as progress:
        from edge_anc.build import build as build_package
        from edge_anc.report.summary import format_build_summary

        package = build_package(
            project, out, board=board, name=name, cc=cc, compatible_with=compatible_with, progress=progress
        )
    text = f"{format_build_summary(package.result)}\n\nReport: {out / 'report.html'}"
    print_result(package.manifest, text, as_json, failed=package.result.timing.failed)
