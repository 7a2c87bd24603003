"""The corrector's recipe: train a wide ARN, prune it, distil, then quantisation-aware training (QAT)."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from edge_anc.correction.batches import BatchGenerator
from edge_anc.correction.layout import Layout
from edge_anc.correction.network import Corrector
from edge_anc.correction.pruning import prune_arn
from edge_anc.errors import InputError
from edge_anc.networks.export import INPUT, OUTPUT, export_arn
from edge_anc.networks.fake_quant import FakeQuantized
from edge_anc.progress import SILENT, Progress
from edge_anc.training.loop import run_training_loop
from edge_anc.training.muon import create_muon_and_adam
from edge_anc.training.recipe import compute_schedule_factor
from firmware_gen.corrector import CorrectorSpec
from firmware_gen.corrector.spec import NETWORK_RANGE, OUTPUT_SHIFTS
from quantize.graph import Activations
from quantize.scales import make_symmetric_range

DEFAULT_STEP_COUNT = 4000
TEACHER_WIDTH, WIDTH = 48, 16

_TEACHER_FRACTION, _QAT_FRACTION = 0.48, 0.02
_CLIP_COUNT = 8
_NETWORK_RATE, _FILTER_RATE, _QAT_RATE = 0.01, 0.001, 0.0002
_DISTILLATION_WEIGHT_DB = 2.0  # the loss for a mean square difference of 1 from the teacher's gains
_PRUNING_BATCH_COUNT = 8
_CALIBRATION_CLIP_COUNT = 16
_QAT_CLIP_COUNT, _QAT_HOP_COUNT = 24, 96  # QAT runs frame by frame, so many short clips are cheapest.


@dataclass(frozen=True)
class TrainedCorrector:
    """The corrector after each step of the recipe."""

    teacher: Corrector
    pruned: Corrector
    student: Corrector
    fake_quantized: FakeQuantized
    """The student's ARN after QAT, which leaves the student's filters unchanged."""


def train_corrector(
    batches: BatchGenerator,
    layout: Layout,
    activations: Activations,
    step_count: int = DEFAULT_STEP_COUNT,
    progress: Progress = SILENT,
) -> TrainedCorrector:
    """Train a corrector of `layout` on `batches`, for integer `activations`.

    `step_count` is divided among the teacher, the student and QAT. On one machine, equal arguments give equal weights.
    """
    batch_indices = count()
    teacher_step_count = max(1, round(_TEACHER_FRACTION * step_count))
    qat_step_count = round(_QAT_FRACTION * step_count)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        teacher = Corrector(layout, TEACHER_WIDTH)

    def compute_loss_db(corrector: Corrector, reference_model: Corrector | None = None) -> Tensor:
        batch = batches.draw_batch(next(batch_indices), _CLIP_COUNT)
        gains = corrector.compute_gains(batch.predicted)
        loss = batch.compute_nmse_db(corrector(batch.filtered, batch.predicted, gains))
        if reference_model is None:
            return loss
        with torch.no_grad():
            target_gains = reference_model.compute_gains(batch.predicted)
        return loss + _DISTILLATION_WEIGHT_DB * (gains - target_gains).square().mean()

    _train_stage(
        _create_optimisers(teacher),
        lambda: compute_loss_db(teacher),
        teacher_step_count,
        "Training the wide ARN",
        progress,
    )
    pruned = copy.deepcopy(teacher)
    pruned.arn = prune_arn(teacher.arn, WIDTH, (compute_loss_db(teacher) for _ in range(_PRUNING_BATCH_COUNT)))
    student, student_step_count = copy.deepcopy(pruned), step_count - teacher_step_count - qat_step_count
    _train_stage(
        _create_optimisers(student),
        lambda: compute_loss_db(student, teacher),
        student_step_count,
        "Distilling",
        progress,
    )

    fake_quantized = add_fake_quantization(
        student, batches.draw_batch(next(batch_indices), _CALIBRATION_CLIP_COUNT).predicted, activations
    )

    def compute_qat_loss_db() -> Tensor:
        batch = batches.draw_batch(next(batch_indices), _QAT_CLIP_COUNT, _QAT_HOP_COUNT)
        return batch.compute_nmse_db(
            student(batch.filtered, batch.predicted, student.compute_gains(batch.predicted, fake_quantized))
        )

    optimiser = torch.optim.Adam(fake_quantized.parameters(), _QAT_RATE, fused=True)
    _train_stage([optimiser], compute_qat_loss_db, qat_step_count, "Quantisation-aware training", progress)
    return TrainedCorrector(teacher, pruned, student, fake_quantized)


def train_filters(corrector: Corrector, batches: BatchGenerator, step_count: int) -> None:
    """Train the two filters of `corrector` for `step_count` steps with zero gains: a baseline without the ARN."""
    batch_indices = count()

    def compute_loss_db() -> Tensor:
        batch = batches.draw_batch(next(batch_indices), _CLIP_COUNT)
        return batch.compute_nmse_db(corrector(batch.filtered, batch.predicted, torch.zeros(1, len(OUTPUT_SHIFTS), 1)))

    _train_stage(_create_optimisers(corrector)[-1:], compute_loss_db, step_count, "Training the filters", SILENT)


def create_untrained_corrector(layout: Layout, activations: Activations) -> tuple[Corrector, FakeQuantized]:
    """An untrained corrector of `layout` and its quantised ARN, with the same device cost as a trained one."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        corrector = Corrector(layout, WIDTH)
        return corrector, add_fake_quantization(corrector, torch.randn(1, 32 * layout.framing.hop_samples), activations)


def add_fake_quantization(corrector: Corrector, predicted: Tensor, activations: Activations) -> FakeQuantized:
    """The ARN of `corrector`, calibrated on `predicted`, [clip, sample], with the input and output scales of the C."""
    boundary_ranges = dict.fromkeys((INPUT, OUTPUT), make_symmetric_range(NETWORK_RANGE, activations))
    return FakeQuantized(
        export_arn(corrector.arn), corrector.compute_frames(predicted).numpy(), activations, boundary_ranges
    )


def build_corrector_spec(corrector: Corrector, tflite: bytes) -> CorrectorSpec:
    """The firmware specification for `corrector`, whose quantised ARN is `tflite`."""
    layout = corrector.layout
    shaping_filter, residual_shaping_filter = (
        taps.detach().double().numpy() for taps in (corrector.shaping_filter, corrector.residual_shaping_filter)
    )
    hop = layout.framing.hop_samples
    return CorrectorSpec(
        layout.sample_rate, layout.ceiling, hop, tflite, layout.predictor, shaping_filter, residual_shaping_filter
    )


def _create_optimisers(corrector: Corrector) -> list[torch.optim.Optimizer]:
    filters = torch.optim.Adam([corrector.shaping_filter, corrector.residual_shaping_filter], _FILTER_RATE, fused=True)
    return [*create_muon_and_adam(list(corrector.arn.parameters()), _NETWORK_RATE), filters]


def _train_stage(
    optimisers: Sequence[torch.optim.Optimizer],
    compute_loss: Callable[[], Tensor],
    step_count: int,
    label: str,
    progress: Progress,
) -> None:
    def check_gradient(step_index: int, gradient_norm: Tensor | None) -> None:
        if gradient_norm is not None and not gradient_norm.isfinite():
            raise InputError(f'{label} diverged at step {step_index + 1}. Use kind = "fixed", and report this rig.')

    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    run_training_loop(
        optimisers,
        progress.track(range(step_count), label, step_count),
        lambda _: compute_loss(),
        lambda step_index, initial_rate: initial_rate * compute_schedule_factor(step_index, step_index / step_count),
        clipped_parameters=[parameter for group in groups for parameter in group["params"]],
        after_update=check_gradient,
    )
