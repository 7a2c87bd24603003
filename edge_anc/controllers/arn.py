"""The broadband FIR at the full sample rate, plus an ARN-controlled corrector for an overdriven loudspeaker."""

from dataclasses import replace

from edge_anc.controllers.controller import Controller
from edge_anc.controllers.fixed import compute_broadband_spectrum
from edge_anc.correction.layout import plan_layout
from edge_anc.design.problem import FilterProblem
from edge_anc.errors import InputError
from edge_anc.package.storage import prefix_directory
from edge_anc.progress import Progress
from edge_anc.rig import Rig
from edge_anc.selection.recorded import split_recordings
from firmware_gen.net import micro_sources


def design_arn(rig: Rig, problem: FilterProblem, progress: Progress) -> Controller:
    """Solve `problem` for the broadband filter, and train a corrector for the loudspeaker of `rig`.

    Requires torch. The corrector is not validated here: the build does that as its next step.
    """
    if rig.nominal.speaker_count > 1:
        raise InputError(
            f'kind = "arn" drives one loudspeaker, and this rig has {rig.nominal.speaker_count}. '
            'Choose "fixed" or "sfanc".'
        )
    from edge_anc.correction import training
    from edge_anc.correction.batches import OVERDRIVE_DB, BatchGenerator, compute_drive_gain_db

    settings = rig.project.controller
    step_count = training.DEFAULT_STEP_COUNT if settings.training_steps is None else settings.training_steps
    recordings, held_out = split_recordings(rig.recordings) if rig.recordings else ((), ())
    training_rig = replace(rig, recordings=recordings)
    progress.update("Designing the filter")
    spectrum = compute_broadband_spectrum(training_rig, problem)
    bank = spectrum.design_filter(problem)[None]
    layout = plan_layout(rig, problem, bank[0, 0])
    if step_count:
        batches = BatchGenerator(training_rig, problem, bank[0, 0], layout, progress)
        trained = training.train_corrector(batches, layout, settings.activations, step_count, progress)
        corrector, quantized = trained.student, trained.fake_quantized
    else:
        corrector, quantized = training.create_untrained_corrector(layout, settings.activations)

    tflite = quantized.tflite()
    files = {"models/arn.tflite": tflite, "models/arn.onnx": quantized.onnx()}
    files |= prefix_directory("models", micro_sources(tflite, "arn"))
    controller = Controller(
        bank,
        corrector=replace(training.build_corrector_spec(corrector, tflite), board=rig.board),
        files=files,
        held_out=held_out,
        spectra=(spectrum,),
    )
    if not step_count:
        return controller

    gain_db = compute_drive_gain_db(problem, bank[0, 0], layout)
    overdriven_dbfs = tuple(level_db - gain_db for level_db in OVERDRIVE_DB)
    notes = {
        "activations": settings.activations,
        "training_steps": step_count,
        "arn_parameters": sum(parameter.numel() for parameter in corrector.arn.parameters()),
        "forecast_lead_samples": layout.lead_samples,
        "overdriven_from_dbfs": round(overdriven_dbfs[0], 1),
    }
    return replace(controller, notes=notes, overdriven_dbfs=overdriven_dbfs)
