"""The edge-anc command. Each subcommand is the function or group of its own name, in the module of that name."""

import io
import signal
import sys

import typer

from edge_anc.cli import boards, build, evaluate, export, flash, init, learn, measure, monitor, quantize, train, update

app = typer.Typer(
    help="From measured acoustic paths to verified active-noise-control firmware.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.callback()(lambda: None)
for _command in (
    init.init,
    build.build,
    boards.boards,
    evaluate.evaluate,
    quantize.quantize,
    export.export,
    train.train,
    learn.learn,
    flash.flash,
    monitor.monitor,
    update.update,
):
    app.command()(_command)
app.add_typer(measure.measure, name="measure")


def main() -> None:
    """Run the command that sys.argv names."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that temporary directories are removed.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A legacy code page cannot encode every file name.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="edge-anc")
