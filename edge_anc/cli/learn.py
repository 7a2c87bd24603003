"""edge-anc learn"""

from pathlib import Path
from typing import Annotated

import typer

from edge_anc.cli.outcome import AsJson, print_result, run_command


def learn(
    package: Annotated[Path, typer.Argument(help="A package with a selector. It is not altered.")],
    noise: Annotated[list[Path], typer.Option(metavar="DIR", help="Recordings of the new noise; repeatable.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The new package's directory.")],
    most_new_filters: Annotated[int, typer.Option(min=0, help="Each must gain 0.5 dB, and fit the board.")] = 4,
    cc: Annotated[str | None, typer.Option(help="A GCC cross compiler. Default: the package's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Fine-tune a built package on a new noise, with replay of the previous ones."""
    with run_command() as progress:
        from edge_anc.learn import learn
        from edge_anc.report.learning_summary import format_learning_summary
        from edge_anc.report.summary import format_build_summary

        learnt = learn(package, noise, out, most_new_filters=most_new_filters, cc=cc, progress=progress)
    parts = format_build_summary(learnt.result), format_learning_summary(learnt.learning)
    text = "\n\n".join([*parts, f"Report: {out / 'report.html'}"])
    print_result(learnt.manifest, text, as_json, failed=learnt.result.timing.failed)
