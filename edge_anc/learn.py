"""Fine-tune a built package on a new noise, and write a new package."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from edge_anc.build import BuiltPackage, deliver_package
from edge_anc.controllers.costs import count_filter_flash_bytes
from edge_anc.controllers.design_problem import make_filter_problem
from edge_anc.controllers.sfanc import make_controller, make_user_controller
from edge_anc.controllers.sizing import list_sizings
from edge_anc.controllers.tracking import design_tracking_filters, make_tracking_problem
from edge_anc.errors import InputError
from edge_anc.evaluation.results import LearningResult, NoiseChange
from edge_anc.files.recordings import find_recordings
from edge_anc.package.bank import restore_bank, restore_class_spectra, restore_tracking_bank
from edge_anc.package.storage import Package, check_destination, read_package
from edge_anc.progress import SILENT, Progress
from edge_anc.rig import Rig
from edge_anc.rig.stored import restore_rig
from edge_anc.selection import replay
from edge_anc.selection.bank import BandProblem, Bank, add_fitted_filters
from edge_anc.selection.model import PACKAGE_PATHS, SelectorModel, load_selector_model
from edge_anc.selection.recorded import read_task, split_recordings
from edge_anc.selection.scoring import score_int8
from firmware_gen.selector.spec import FILTER_RANGE
from firmware_gen.toolchain import find_compiler

MIN_FILTER_GAIN_DB = 0.5
_SELECTOR_BYTES_PER_FILTER = 1200  # its row of residuals and its row of the network's last layer


@dataclass(frozen=True)
class LearntPackage(BuiltPackage):
    """A package that `learn` wrote, with what changed against its source."""

    learning: LearningResult


def learn(
    source: Path,
    noise: Sequence[Path],
    out: Path,
    *,
    most_new_filters: int = 4,
    cc: str | None = None,
    progress: Progress = SILENT,
) -> LearntPackage:
    """Fine-tune the package in `source` on `noise`, and write the new package to the directory `out`.

    `noise` lists recordings or directories. At most `most_new_filters` filters are added. `cc` defaults to the compiler
    that built `source`. manifest["design"]["noises"] has the NMSE of every noise before and after. A package of
    a user's [bank] keeps those filters, and has no network to fine-tune.
    """
    package = _read_source(source, out)
    cc = cc or package.manifest["compiler"]
    find_compiler(cc)
    files, rig, rng = find_recordings(noise), restore_rig(package.files), np.random.default_rng(0)
    model = None if rig.user_bank else load_selector_model(package.files)
    previous_tasks = replay.decode_buffer(model.replay, str(source / PACKAGE_PATHS["replay"])) if model else ()
    task = read_task(noise[0].resolve().name, files, rig.sample_rate, rng, progress)

    taps, labels = restore_bank(package)
    tracking_bank = restore_tracking_bank(package)
    rig = rig if rig.sizing else _recover_sizing(package, rig)
    problem = make_filter_problem(rig, taps.shape[-1])
    bands = BandProblem(problem)
    bank = Bank(bands, tuple(map(bands.describe_filter, labels, taps, strict=True)))
    free_filter_count = _count_free_filters(package, rig, has_tracking_bank=tracking_bank is not None)
    extended_bank = add_fitted_filters(
        bank, task.training, min(free_filter_count, most_new_filters), rng, MIN_FILTER_GAIN_DB, progress
    )
    new_model, is_quantisation_aware = None, False
    if model:
        from edge_anc.selection.fine_tuning import fine_tune_selector  # It imports torch.

        fine_tuned = fine_tune_selector(model, extended_bank, len(labels), task, rng, progress)
        new_model, is_quantisation_aware = fine_tuned.model, fine_tuned.quantisation_aware

    added = [entry.label for entry in extended_bank.filters[len(labels) :]]
    scored_bank = extended_bank
    if tracking_bank is not None:
        spectra = [entry.spectrum for entry in extended_bank.filters if entry.spectrum is not None]
        tracking_bank = np.concatenate([tracking_bank, design_tracking_filters(problem, spectra, progress)])
        # The figures are those after lock, as in the report.
        tracked = BandProblem(make_tracking_problem(problem))
        scored_bank = Bank(tracked, tuple(map(tracked.describe_filter, [*labels, *added], tracking_bank, strict=True)))
    source_bank = Bank(scored_bank.bands, scored_bank.filters[: len(labels)])
    changes = [
        _score_change(each, (model, source_bank), (new_model, scored_bank), new=each is task)
        for each in (*previous_tasks, task)
    ]
    learning = LearningResult(is_quantisation_aware, added, len(added) == free_filter_count, changes)
    settings = rig.project.controller.model_copy(update={"filters": len(extended_bank.filters)})
    rig = replace(rig, project=rig.project.model_copy(update={"controller": settings}), recordings=files)
    notes, held_out = asdict(learning), split_recordings(files)[1]
    if new_model:
        notes = {"selector": "learnt", **notes}
        controller = make_controller(
            extended_bank, new_model, notes, held_out, rig.board, restore_class_spectra(package)
        )
    else:
        controller = make_user_controller(rig, extended_bank, notes, held_out)
    controller = replace(controller, tracking_bank=tracking_bank)
    built = deliver_package(rig, problem, controller, out, name=package.manifest["name"], cc=cc, progress=progress)
    return LearntPackage(built.manifest, built.files, built.result, learning)


def _read_source(source: Path, out: Path) -> Package:
    package = read_package(source)
    if out.resolve().is_relative_to(source.resolve()) or source.resolve().is_relative_to(out.resolve()):
        raise InputError(f"--out {out} would alter the source package {source}. Choose a directory outside it.")
    selector = package.manifest.get("design", {}).get("selector")
    if selector == "user":
        raise InputError(
            f"{source} has your own classifier, which learn cannot train. Retrain it and run `edge-anc build`, "
            "or build without [selector], so that learn can add filters."
        )
    if selector != "none" and not package.files.keys() >= set(PACKAGE_PATHS.values()):
        raise InputError(f'{source} has no selector to fine-tune. Build it with kind = "sfanc" under [controller].')
    check_destination(out)
    return package


def _recover_sizing(package: Package, rig: Rig) -> Rig:
    """Size `rig` for a package of release 0.1.0, which stores no sizing, so that its filters remain valid.

    Their stability margin needs the same feedback model. If the package adapts, they are designed for a swing of 0,
    from spectra that are not stored, so it keeps a single bank.
    """
    canceller = json.loads(package.files["timing.json"]).get("echo")  # [loudspeaker][tap], from tap 1
    sizing = list_sizings(rig, package.manifest["taps"], len(canceller[0]) + 1 if canceller else None)[0]
    return rig.with_sizing(replace(sizing, is_single_bank=sizing.adapt))


def _count_free_filters(package: Package, rig: Rig, *, has_tracking_bank: bool) -> int:
    """Return how many more filters fit both the selector's limit and the free flash."""
    filter_count, copy_count = len(package.manifest["filters"]), package.manifest["adapt"] + has_tracking_bank
    filter_bytes = count_filter_flash_bytes(package.manifest["taps"], rig.nominal.speaker_count, copy_count)
    free_bytes = rig.board.flash.size_bytes - package.manifest["timing"]["flash_bytes"]
    return max(0, min(FILTER_RANGE[1] - filter_count, int(free_bytes // (filter_bytes + _SELECTOR_BYTES_PER_FILTER))))


def _score_change(
    task: replay.Task, before: tuple[SelectorModel | None, Bank], after: tuple[SelectorModel | None, Bank], *, new: bool
) -> NoiseChange:
    clips = task.held_out or task.training

    def score_selection(model: SelectorModel | None, bank: Bank) -> float:
        """Without a network, the check selects each clip's best filter."""
        examples = bank.label_clips(clips)
        nmse_db = score_int8(model.tflite, examples).chosen_nmse_db if model else examples.nmse_db.min(axis=1).mean()
        return round(float(nmse_db), 2)

    return NoiseChange(task.name, new, clips is task.held_out, score_selection(*before), score_selection(*after))
