"""Compare all boards for one rig."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import boards
from edge_anc.build import fit_to_board
from edge_anc.evaluation.prediction.noises import NoiseSet, choose_noises
from edge_anc.evaluation.prediction.simulator import Simulator
from edge_anc.progress import SILENT, Progress
from edge_anc.rig import Rig, load_rig
from edge_anc.simulation.loop import Firmware
from hw_sim.verdict import Verdict


@dataclass(frozen=True)
class BoardResult:
    """The timing verdict and the simulated NMSE of the project's controller on one board."""

    board: str
    fits: bool
    """Whether hw_sim's verdict is pass."""
    verdict: str
    """hw_sim's verdict: pass, fail or not checked."""
    taps: int
    load: float | None
    """The utilization of the busier core, as a fraction. None if the core is not modelled."""
    causality_margin_us: float | None
    nmse_db: float
    flashable: bool
    reasons: tuple[str, ...]


def compare_boards(project: Path, progress: Progress = SILENT) -> list[BoardResult]:
    """Design, time and simulate the project file `project` for each built-in board, and for its own board.

    Nothing is trained: recordings are used only for scoring, the selector is the shipped one, and an ARN is untrained.
    """
    rig = load_rig(project)
    noises = choose_noises(rig.sample_rate, rig.recordings, ())
    candidates = [boards.load_board(name) for name in boards.list_board_names()]
    candidates += [] if rig.board in candidates else [rig.board]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda board: _evaluate_board(rig.without_training().with_board(board), noises), candidates)
        return list(progress.track(results, "Evaluating each board", len(candidates)))


def _evaluate_board(rig: Rig, noises: NoiseSet) -> BoardResult:
    implementation = fit_to_board(rig)
    timed, simulator = implementation.timed, Simulator.from_rig(implementation.rig, Firmware(implementation.sources))
    verdict = timed.verdict
    load = None
    if isinstance(verdict, Verdict):
        loads = (verdict.interrupt_load, verdict.background_load)
        load = sum(loads) if verdict.cores == 1 else max(loads)
    return BoardResult(
        board=rig.board.name,
        fits=verdict.passed,
        verdict=verdict.verdict,
        taps=implementation.problem.tap_count,
        load=load,
        causality_margin_us=verdict.causality_margin_us,
        nmse_db=fmean(map(simulator.score_noise, noises.clips.values())),
        flashable=timed.image.flashable,
        reasons=verdict.reasons,
    )
