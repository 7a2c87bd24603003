"""Selective fixed filters: a bank, and a selector that picks from it. Only a rig with recordings needs torch."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from boards import Board
from edge_anc.arrays import Floats
from edge_anc.controllers.bank_inspection import inspect_user_bank
from edge_anc.controllers.controller import Controller
from edge_anc.controllers.costs import count_filters
from edge_anc.controllers.fixed import compute_broadband_spectrum
from edge_anc.design.problem import FilterProblem
from edge_anc.errors import InputError
from edge_anc.package.bank import restore_class_spectra, store_class_spectra
from edge_anc.package.storage import Package, prefix_directory
from edge_anc.progress import Progress
from edge_anc.rig import Rig
from edge_anc.selection.bank import Bank, add_class_filters, add_fitted_filters, add_user_filters, create_broadband_bank
from edge_anc.selection.classes import SHIPPED_FILTER_COUNT
from edge_anc.selection.model import PACKAGE_PATHS, SelectorModel, load_selector_model, read_shipped_model
from edge_anc.selection.recorded import read_task, split_recordings
from edge_anc.selection.scoring import score_int8
from firmware_gen.net import micro_sources
from firmware_gen.selector.spec import SelectorSpec


def design_sfanc(rig: Rig, problem: FilterProblem, progress: Progress) -> Controller:
    """Design a bank for `problem`. Its selector is fine-tuned if `rig` has recordings, and else the shipped one.

    The project's [bank] and [selector] replace those parts.
    """
    if rig.user_bank or rig.classifier:
        return _design_user_controller(rig, problem, progress)
    filter_count = count_filters(rig)
    if rig.recordings:
        return _train_controller(rig, problem, filter_count, progress)
    if filter_count != SHIPPED_FILTER_COUNT:
        raise InputError(
            f"filters is {filter_count}, but the shipped selector chooses among {SHIPPED_FILTER_COUNT}. "
            "Omit filters, or set [noise] recordings to train a selector for another count."
        )
    bank = add_class_filters(_design_broadband_bank(rig, problem), progress)
    return make_controller(bank, read_shipped_model(), {"selector": "shipped"}, board=rig.board)


def redesign_sfanc(package: Package, rig: Rig, problem: FilterProblem, progress: Progress) -> Controller:
    """Design a bank for `problem`, for the classes of the selector in `package`, whose network stays as it is."""
    origin = package.manifest["design"]["selector"]
    bank = _design_broadband_bank(rig, problem)
    if origin == "shipped":
        bank = add_class_filters(bank, progress)
    elif (spectra := restore_class_spectra(package)) is not None:
        classes = map(bank.bands.fit_filter, progress.track(spectra, "Designing the filters", len(spectra)))
        bank = Bank(bank.bands, (*bank.filters, *classes))
    else:
        raise InputError(
            "The deployed selector was learnt from a package that does not store its classes' spectra, so they cannot "
            "be designed for another plant. Build without --compatible-with, and flash the new firmware."
        )
    return make_controller(bank, load_selector_model(package.files), {"selector": origin}, board=rig.board)


def _design_broadband_bank(rig: Rig, problem: FilterProblem) -> Bank:
    spectrum = compute_broadband_spectrum(rig, problem)
    return create_broadband_bank(problem, spectrum.design_filter(problem), spectrum)


def _train_controller(rig: Rig, problem: FilterProblem, filter_count: int, progress: Progress) -> Controller:
    from edge_anc.selection.fine_tuning import fine_tune_selector

    rng = np.random.default_rng(0)
    task = read_task("the project's recordings", rig.recordings, rig.sample_rate, rng, progress)
    training, held_out = split_recordings(rig.recordings)
    bank = _design_broadband_bank(replace(rig, recordings=training), problem)
    bank = add_fitted_filters(bank, task.training, filter_count - 1, rng, progress=progress)
    fine_tuned = fine_tune_selector(read_shipped_model(), bank, 1, task, rng, progress)
    notes = {
        "selector": "trained",
        "quantisation_aware": fine_tuned.quantisation_aware,
        "training_recordings": len(training),
        "held_out_recordings": len(held_out),
    }
    if held_out:
        metrics = asdict(score_int8(fine_tuned.model.tflite, bank.label_clips(task.held_out)))
        notes |= {f"held_out_{name}": round(value, 2) for name, value in metrics.items()}
    return make_controller(bank, fine_tuned.model, notes, held_out, rig.board)


def make_controller(
    bank: Bank,
    model: SelectorModel,
    notes: Mapping[str, Any],
    held_out: tuple[Path, ...] = (),
    board: Board | None = None,
    earlier_spectra: Floats | None = None,
) -> Controller:
    """Combine `bank` and the selector `model`, tuned for `board`, with these `notes` and `held_out` recordings.

    `earlier_spectra`, [filter][band], are those of the class filters that were read from a package.
    """
    selector = SelectorSpec(bank.bands.problem.sample_rate, model.tflite, bank.residuals, board)
    files = model.get_files() | prefix_directory("models", micro_sources(model.tflite, "selector"))
    spectra = [] if earlier_spectra is None else list(earlier_spectra)
    spectra += [bank.bands.sum_bands(entry.spectrum.psd) for entry in bank.filters[1:] if entry.spectrum]
    if len(spectra) == len(bank.filters) - 1:
        files |= store_class_spectra(np.array(spectra))
    return _assemble_controller(bank, selector, files=files, notes=notes, held_out=held_out)


def make_user_controller(rig: Rig, bank: Bank, notes: Mapping[str, Any], held_out: tuple[Path, ...] = ()) -> Controller:
    """Combine `bank` with the classifier of `rig`, or with no network. The findings on both are added to `notes`."""
    residuals, warnings, files = bank.residuals, [], {}
    if rig.user_bank:
        findings = inspect_user_bank(rig, bank)
        warnings += [*rig.user_bank.warnings, *findings.warnings]
        # A filter that seems worse than the broadband one in every band is never selected.
        residuals[list(findings.unstable_indices)] = 2 * residuals[0]
    selector = SelectorSpec(rig.sample_rate, None, residuals)
    notes = {"selector": "none", **notes}
    if classifier := rig.classifier:
        selector = SelectorSpec(
            rig.sample_rate, classifier.tflite, residuals, rig.board, classifier.input, classifier.top_k
        )
        files = prefix_directory("models", micro_sources(classifier.tflite, "selector"))
        files[PACKAGE_PATHS["tflite"]] = classifier.tflite
        notes |= {"selector": "user", **classifier.metrics}
        warnings += classifier.warnings
    return _assemble_controller(
        bank,
        selector,
        files=files,
        notes=notes | {"warnings": warnings},
        held_out=held_out,
        fixed_filter_count=rig.fixed_filter_count,
    )


def _design_user_controller(rig: Rig, problem: FilterProblem, progress: Progress) -> Controller:
    """Design the broadband filter, and without a user's bank the shipped selector's bands, for the user's selection."""
    filter_count = 1 + rig.fixed_filter_count if rig.user_bank else SHIPPED_FILTER_COUNT
    origin = "[bank] has" if rig.user_bank else "with no [bank] there are"
    if rig.project.controller.filters not in (None, filter_count):
        raise InputError(
            f"filters is {rig.project.controller.filters}, but {origin} {filter_count - 1} filters beside the "
            f"broadband one. Omit filters, or set it to {filter_count}."
        )
    if rig.classifier and rig.classifier.score_count != filter_count - 1:
        raise InputError(
            f"selector.model has {rig.classifier.score_count} outputs, but {origin} {filter_count - 1} filters. "
            "Output k scores filter k + 1, and the broadband filter has no score."
        )
    progress.update("Designing the broadband filter")
    bank = _design_broadband_bank(rig, problem)
    bank = add_user_filters(bank, rig.user_bank.taps) if rig.user_bank else add_class_filters(bank, progress)
    return make_user_controller(rig, bank, {})


def _assemble_controller(bank: Bank, selector: SelectorSpec, **fields: Any) -> Controller:
    return Controller(
        np.array([entry.taps for entry in bank.filters]),
        tuple(entry.label for entry in bank.filters),
        selector,
        spectra=tuple(entry.spectrum for entry in bank.filters if entry.spectrum),
        **fields,
    )
