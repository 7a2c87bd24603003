"""The tracking bank: the filters that adaptation changes to once it has measured the temperature."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from edge_anc.arrays import Floats
from edge_anc.controllers.controller import Controller
from edge_anc.design.problem import FilterProblem
from edge_anc.progress import SILENT, Progress
from edge_anc.selection.bank import DesignSpectrum


def make_tracking_problem(problem: FilterProblem) -> FilterProblem:
    """Return `problem` with a swing of 0, as it is once adaptation has locked."""
    return FilterProblem(problem.plants, replace(problem.limits, temperature_swing_c=0.0))


def design_tracking_filters(
    problem: FilterProblem, spectra: Sequence[DesignSpectrum], progress: Progress = SILENT
) -> Floats:
    """Return [filter][loudspeaker][tap]: the solution of `problem` for each of `spectra`, with a swing of 0."""
    tracked = make_tracking_problem(problem)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        solutions = pool.map(lambda spectrum: spectrum.design_filter(tracked), spectra)
        filters = list(progress.track(solutions, "Designing the tracking filters", len(spectra)))
    return np.array(filters).reshape(len(spectra), problem.speaker_count, problem.tap_count)


def design_tracking_bank(problem: FilterProblem, controller: Controller, progress: Progress = SILENT) -> Floats:
    """Return the tracking bank of `controller`, designed for `problem`. Its fixed filters stay as they are."""
    designed = design_tracking_filters(problem, controller.spectra, progress)
    return np.concatenate([designed[:1], controller.bank[1 : 1 + controller.fixed_filter_count], designed[1:]])
