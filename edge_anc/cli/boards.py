"""edge-anc boards"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from edge_anc.cli.outcome import AsJson, print_result, run_command
from edge_anc.report.table import format_table


def boards(
    project: Annotated[Path | None, typer.Argument(help="A project file, to try on every board.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the boards, or compare them all for one rig."""
    if project is None:
        _print_boards(as_json)
        return
    with run_command() as progress:
        from edge_anc.compare import compare_boards

        results = compare_boards(project, progress)
    rows = [
        (
            r.board,
            {"pass": "yes", "fail": "no"}.get(r.verdict, r.verdict),
            r.taps,
            "not checked" if r.load is None else f"{r.load:.0%}",
            f"{r.causality_margin_us:,.0f}",
            f"{r.nmse_db:.1f}",
        )
        for r in results
    ]
    lines = [
        format_table([("board", "fits", "taps", "modelled load", "margin, us", "NMSE, dB"), *rows]),
        "",
        *(f"{result.board}: {reason}" for result in results for reason in result.reasons),
        "No network was trained for this comparison.",
    ]
    print_result({"boards": [asdict(result) for result in results]}, "\n".join(lines), as_json)


def _print_boards(as_json: bool) -> None:
    from boards import list_board_names, load_board

    entries = [
        {
            "name": board.name,
            "core": board.core,
            "cores": board.cores,
            "clock_mhz": board.clock_mhz,
            "flash_kib": board.get_capacity_bytes("flash") // 1024,
            "ram_kib": board.get_capacity_bytes("ram") // 1024,
            "has_port": board.port is not None,
        }
        for board in map(load_board, list_board_names())
    ]
    rows = [(*list(b.values())[:-1], "whole image" if b["has_port"] else "library") for b in entries]
    header = ("board", "core", "cores", "MHz", "flash, KiB", "RAM, KiB", "you get")
    print_result({"boards": entries}, format_table([header, *rows]), as_json)
