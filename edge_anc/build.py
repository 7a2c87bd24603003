"""Build a package from a project file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edge_anc import __version__
from edge_anc.controllers.compatibility import Deployment, read_deployment
from edge_anc.controllers.controller import Controller
from edge_anc.controllers.costs import estimate_costs
from edge_anc.controllers.design_problem import make_filter_problem
from edge_anc.controllers.kinds import DESIGNERS, Designer
from edge_anc.controllers.sizing import (
    add_crossfades,
    describe_unchecked_sizing,
    get_sizing,
    list_fallbacks,
    list_shortages,
    list_sizings,
)
from edge_anc.controllers.specify import specify
from edge_anc.controllers.timed_image import TimedImage, build_and_time, describe_timing
from edge_anc.controllers.tracking import design_tracking_bank
from edge_anc.design.problem import FilterProblem
from edge_anc.evaluation.corrector_validation import validate_corrector
from edge_anc.evaluation.prediction.predict import Prediction, predict_performance
from edge_anc.evaluation.results import BuildResult
from edge_anc.package.bank import store_bank
from edge_anc.package.storage import (
    PARAMETERS,
    Package,
    check_destination,
    make_package,
    prefix_directory,
    write_package,
)
from edge_anc.progress import SILENT, Progress
from edge_anc.report.notes import list_notes
from edge_anc.report.page import render_report
from edge_anc.rig import Rig, Sizing, load_rig
from edge_anc.rig.stored import store_rig
from edge_anc.simulation.loop import Firmware
from firmware_gen.controller import ControllerSpec, generate_controller, generate_parameters
from firmware_gen.image import Image
from firmware_gen.integration import generate_build_system_files, generate_sdk_example
from firmware_gen.sources import Sources, check_name
from firmware_gen.toolchain import find_compiler
from hw_sim.spec import Acoustics

_MAX_FALLBACK_COUNT = 3


@dataclass(frozen=True, eq=False)
class Implementation:
    """A designed controller with its C sources and its timed image."""

    rig: Rig
    """With the sizing that was chosen."""
    problem: FilterProblem
    controller: Controller
    spec: ControllerSpec
    sources: Sources
    timed: TimedImage


@dataclass(frozen=True)
class BuiltPackage(Package):
    """A package, with the typed result that its manifest was serialized from."""

    result: BuildResult


def build(
    project: Path,
    out: Path,
    *,
    board: str | None = None,
    name: str = "anc",
    cc: str | None = None,
    compatible_with: Path | None = None,
    progress: Progress = SILENT,
) -> BuiltPackage:
    """Build the project file `project`, and write the package to the directory `out`.

    The package is also written if manifest["timing"]["verdict"] is "fail". `board` overrides the project's board,
    `name` is the prefix of C identifiers, and `cc` is a GCC cross compiler to use instead of the bundled clang.
    For a board whose core is not modelled, the verdict is "fail" or "not checked", and the package has no image.
    With `compatible_with`, a package's directory, the new parameters.bin loads into that package's firmware.
    """
    check_name(name)
    find_compiler(cc)
    check_destination(out)
    progress.update("Reading the project")
    rig = load_rig(project, board)
    if compatible_with is None:
        implementation = fit_to_board(rig, name, cc, progress)
    else:
        implementation = _fit_to_firmware(rig, read_deployment(compatible_with), name, cc, progress)
    return _publish_package(implementation, out, cc, progress)


def _fit_to_firmware(rig: Rig, deployment: Deployment, name: str, cc: str | None, progress: Progress) -> Implementation:
    """Design, compile and time a controller for `rig` whose parameters load into the firmware of `deployment`."""
    rig = deployment.adopt_sizing(rig)
    problem = make_filter_problem(rig, deployment.package.manifest["taps"])
    controller = design_controller(rig, problem, progress, deployment.choose_designer(rig))
    if deployment.settings.get("BANKS") == 2 and controller.tracking_bank is None:
        controller = replace(controller, tracking_bank=controller.bank)
    if warnings := deployment.list_warnings(rig):
        notes = {**controller.notes, "warnings": [*controller.notes.get("warnings", ()), *warnings]}
        controller = replace(controller, notes=notes)
    deployment.check_settings(generate_parameters(specify(rig, problem, controller, name)).settings)
    return _implement_controller(rig, problem, controller, name, cc, progress)


def fit_to_board(rig: Rig, name: str = "anc", cc: str | None = None, progress: Progress = SILENT) -> Implementation:
    """Design, compile and time a controller for `rig`. `name` and `cc` are as in `build`.

    The settings that the project omits are chosen to fit the board.
    """
    # The design does not depend on the frame or the deadline, and may include minutes of training.
    designs: dict[tuple[bool, int, int | None], tuple[FilterProblem, Controller]] = {}

    def implement_sizing(sizing: Sizing) -> Implementation:
        sized, key = rig.with_sizing(sizing), (sizing.adapt, sizing.tap_count, sizing.feedback_tap_count)
        if key not in designs:
            problem = make_filter_problem(sized, sizing.tap_count)
            designs[key] = problem, design_controller(sized, problem, progress)
        return _implement_controller(sized, *designs[key], name, cc, progress)

    return _implement_with_fallback(rig, list_sizings(rig), implement_sizing)


def _implement_with_fallback(
    rig: Rig, candidates: Sequence[Sizing], implement_sizing: Callable[[Sizing], Implementation]
) -> Implementation:
    """Implement the first of `candidates`, and then later ones while hw_sim reports a resource violation."""

    def implement_best_variant(sizing: Sizing) -> Implementation:
        # Crossfading to loaded parameters is never worth a shorter filter.
        if (extended := add_crossfades(rig, sizing)) != sizing:
            implementation = implement_sizing(extended)
            is_free = estimate_costs(rig, extended) == estimate_costs(rig, sizing)
            if is_free or not list_shortages(implementation.timed.verdict):
                return implementation
        return implement_sizing(sizing)

    sizing, *remaining = candidates
    implementation = implement_best_variant(sizing)
    for retries_left in reversed(range(_MAX_FALLBACK_COUNT)):
        fallbacks = list_fallbacks(rig, sizing, implementation.timed.verdict, remaining)
        if not fallbacks:
            break
        if not retries_left:
            fallbacks.sort(key=lambda fallback: fallback.adapt)
        sizing, *remaining = fallbacks
        implementation = implement_best_variant(sizing)
    return implementation


def design_controller(
    rig: Rig, problem: FilterProblem, progress: Progress = SILENT, designer: Designer | None = None
) -> Controller:
    """Design a controller for `problem`, and validate its corrector if it has one.

    `designer` defaults to that of the kind that `rig` selects.
    """
    sizing = get_sizing(rig, problem.tap_count)
    rig = rig.with_sizing(sizing)
    controller = (designer or DESIGNERS[rig.project.controller.kind])(rig, problem, progress)
    if sizing.adapt and problem.limits.temperature_swing_c:
        controller = replace(controller, tracking_bank=design_tracking_bank(problem, controller, progress))
    return validate_corrector(rig, problem, controller, progress)


def deliver_package(
    rig: Rig,
    problem: FilterProblem,
    controller: Controller,
    out: Path,
    *,
    name: str = "anc",
    cc: str | None = None,
    progress: Progress = SILENT,
) -> BuiltPackage:
    """Generate, time and simulate `controller`, and write its package to `out`. `name` and `cc` are as in `build`."""

    def implement_sizing(sizing: Sizing) -> Implementation:
        return _implement_controller(rig.with_sizing(sizing), problem, controller, name, cc, progress)

    # The filters fix everything except the frame and the deadline.
    first = replace(get_sizing(rig, problem.tap_count), crossfades=False)
    others = [
        replace(sizing, is_single_bank=first.is_single_bank)
        for sizing in list_sizings(rig.with_sizing(first), first.tap_count, first.feedback_tap_count)
    ]
    return _publish_package(_implement_with_fallback(rig, [first, *others], implement_sizing), out, cc, progress)


def _implement_controller(
    rig: Rig, problem: FilterProblem, controller: Controller, name: str, cc: str | None, progress: Progress
) -> Implementation:
    progress.update("Compiling and timing the firmware")
    spec = specify(rig, problem, controller, name)
    sources = generate_controller(spec)
    return Implementation(rig, problem, controller, spec, sources, time_firmware(rig, controller, spec, sources, cc))


def _publish_package(implementation: Implementation, out: Path, cc: str | None, progress: Progress) -> BuiltPackage:
    rig = implementation.rig
    progress.update("Simulating the closed loop")
    problem, controller, timed, name = (
        implementation.problem,
        implementation.controller,
        implementation.timed,
        implementation.spec.name,
    )
    prediction, traces = predict_performance(
        rig, problem, controller, implementation.spec, Firmware(implementation.sources, name)
    )
    progress.update("Writing the package")
    is_timed = rig.board.is_core_modelled
    example = generate_sdk_example(
        implementation.spec, implementation.sources, timed.image, failed=timed.verdict.failed
    )
    notes = (
        *_list_adaptation_notes(rig),
        *([] if is_timed else _list_unchecked_notes(rig, problem.tap_count)),
        *list_notes(rig, controller, prediction, timed.image.port.why_not_flashable if is_timed else None),
        *_list_update_notes(timed.image),
        *example.notes,
    )
    result = _make_result(rig, implementation, prediction, notes, cc if is_timed else None)
    parameters = generate_parameters(implementation.spec)
    files = {
        PARAMETERS: parameters.to_bytes(),
        **prefix_directory("src", implementation.sources | describe_timing(implementation.spec, timed)),
        **generate_build_system_files(
            implementation.sources,
            name,
            __version__,
            timed=is_timed,
            checks_instruction_set=is_timed,
            stack_bytes=timed.verdict.stack_bytes,
        ),
        **example.files,
        **(timed.image.package_files if is_timed else {}),
        "timing.json": timed.spec.to_json().encode(),
        "report.html": render_report(result, rig, problem, controller, traces).encode(),
        **store_rig(rig),
        **store_bank(controller.bank, controller.labels, controller.tracking_bank),
        **controller.files,
    }
    package = make_package(result.to_manifest() | {"parameters": parameters.to_manifest()}, files)
    write_package(package, out)
    return BuiltPackage(package.manifest, package.files, result)


def _list_adaptation_notes(rig: Rig) -> list[str]:
    if rig.sizing and rig.sizing.why_not_adapting:
        return [f"Adaptation is left out: {rig.sizing.why_not_adapting}."]
    if rig.sizing and rig.sizing.is_single_bank and rig.project.controller.temperature_swing_c:
        return [
            "The controller boots on filters for the measured temperature only. A second bank, for "
            "temperature_swing_c, requires `edge-anc build` and enough flash; fewer taps or filters need less."
        ]
    return []


def _list_update_notes(image: Image) -> list[str]:
    if not image.flashable or image.slots:
        return []
    return [
        f"`edge-anc update` cannot replace this image's parameters: the flash of {image.board.name} does not hold two "
        "blocks beside the code. Flash each new package, or build with fewer taps or filters."
    ]


def _list_unchecked_notes(rig: Rig, tap_count: int) -> list[str]:
    return [
        f"The package has no firmware.elf: compile src/ with your own toolchain for {rig.board.core}, and measure "
        "the interrupt's longest time and the missed jobs on the board before a loudspeaker is connected.",
        describe_unchecked_sizing(rig, get_sizing(rig, tap_count)),
    ]


def time_firmware(
    rig: Rig, controller: Controller, spec: ControllerSpec, sources: Sources, cc: str | None = None
) -> TimedImage:
    """Link `sources` for the board of `rig`, and check the image in hw_sim against the rig's first arrivals."""
    project, electronics_us = rig.project, rig.nominal.electronics.delay_s * 1e6
    acoustics = Acoustics(
        primary_us=max(0.0, rig.arrivals.primary_us),
        secondary_us=max(0.0, rig.arrivals.secondary_us - electronics_us),
        included_us=max(0.0, round(rig.included_samples * 1e6 / rig.sample_rate, 6)),
        electronics_us=electronics_us,
        frame_samples=controller.frame_samples,
        allow_prediction=project.timing.allow_prediction,
    )
    delay_us, swing_c = project.timing.extra_delay_us, project.controller.temperature_swing_c
    return build_and_time(sources, spec, rig.board, rig.nominal, acoustics, delay_us, swing_c, cc)


def _make_result(
    rig: Rig, implementation: Implementation, prediction: Prediction, notes: tuple[str, ...], cc: str | None
) -> BuildResult:
    settings, controller, image = rig.project.controller, implementation.controller, implementation.timed.image
    return BuildResult(
        kind=settings.kind,
        name=implementation.spec.name,
        compiler=None if cc is None else Path(cc).name,
        board=rig.board.name,
        port=rig.board.port,
        flashable=image.flashable,
        why_not_flashable=image.port.why_not_flashable,
        sample_rate=rig.sample_rate,
        latency_samples=rig.nominal.latency_samples,
        speakers=rig.nominal.speaker_count,
        error_mics=rig.nominal.error_mic_count,
        taps=controller.bank.shape[-1],
        filters=controller.labels,
        adapt=implementation.spec.adaptation is not None,
        temperature_swing_c=settings.temperature_swing_c,
        level_dbfs=rig.project.noise.level_dbfs,
        notes=notes,
        paths=rig.readings,
        prediction=prediction,
        design=controller.notes,
        timing=implementation.timed.verdict,
        inputs=rig.input_hashes,
    )
