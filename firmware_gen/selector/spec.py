"""The selector as a part of the controller: front end, network, and the check of each choice."""

import ctypes
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from boards import Board
from firmware_gen.controller import BackgroundTask
from firmware_gen.controller.plugin import TaskGate
from firmware_gen.dsp import read_mailbox_sources
from firmware_gen.errors import GenerateError
from firmware_gen.net import compile_model
from firmware_gen.selector.classifier_input import ClassifierInput
from firmware_gen.selector.front_end import BLOCK_FRAMES, C_DIRECTORY, FRAME_COUNT, MEL_COUNT, FrontEnd
from firmware_gen.selector.network import (
    MAX_STEP_CYCLES,
    count_inference_blocks,
    estimate_inference_cycles,
    get_quantization,
    list_signal_tensors,
)
from firmware_gen.sources import Sources, merge_sources, read_sources, render_template
from firmware_gen.toolchain import allocate_state, load_host_library
from quantize.graph import Tensor

FILTER_RANGE = (2, 65)
_FORCE_FLAG_OFFSET_BYTES = 16  # of anc_selector_t.forces_worst_case, from the mailbox


def compute_top_k(filter_count: int) -> int:
    """Return how many of `filter_count` filters the network proposes, beside the broadband one.

    The number grows with the bank, because a larger bank has more near ties.
    """
    return max(3, filter_count // 4)


@dataclass(frozen=True, eq=False)
class SelectorTrace:
    """The selector's state at each sample."""

    filters: NDArray[np.uint8]
    is_inferring: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class SelectorSpec:
    """The parameters that determine the selector's C. Implements controller.plugin.Plugin."""

    sample_rate: int
    model: bytes | None
    """An int8 .tflite from the front end's patch to a score for each filter. With None, every filter is a candidate."""
    residuals: NDArray[np.float64]
    """[filter][band of the front end]: the power gain from reference to error. Filter 0 is the broadband one."""
    board: Board | None = None
    """The board that the network's kernels are tuned for."""
    classifier_input: ClassifierInput | None = None
    """If set, `model` is a user's classifier with this input, and its output k scores filter k + 1."""
    top_k: int | None = None
    """The number of filters that `model` proposes. The default is `compute_top_k`."""

    def __post_init__(self) -> None:
        min_count, max_count = FILTER_RANGE
        band_count = FrontEnd(self.sample_rate).band_count
        if self.residuals.shape[1:] != (band_count,) or not min_count <= len(self.residuals) <= max_count:
            raise GenerateError(
                f"The selector's residuals have shape {self.residuals.shape}; "
                f"expected {min_count} to {max_count} filters by {band_count} bands."
            )
        if not (np.isfinite(self.residuals).all() and self.residuals.min() >= 0 and self.residuals.max() > 0):
            raise GenerateError("The selector's residuals must be finite values, non-negative and not all zero.")
        if self.model is None:
            return
        sizes = [tensor.size for tensor in self._tensors]
        found = [(tensor.size, tensor.dtype) for tensor in self._tensors]
        if self.classifier_input and sizes != [self.classifier_input.size, len(self.residuals) - 1]:
            raise GenerateError(
                f"The classifier has inputs and outputs {found}; "
                f"expected {self.classifier_input.size} features and {len(self.residuals) - 1} scores."
            )
        if not self.classifier_input and found != [(MEL_COUNT * FRAME_COUNT, "int8"), (len(self.residuals), "int8")]:
            raise GenerateError(
                f"The selector's model has inputs and outputs {found}; "
                f"expected {MEL_COUNT * FRAME_COUNT} int8 features and {len(self.residuals)} int8 scores."
            )

    @cached_property
    def _tensors(self) -> list[Tensor]:
        return [] if self.model is None else list_signal_tensors(self.model)

    @cached_property
    def inference_block_count(self) -> int:
        """The number of blocks that one inference is spread over. Only a user's classifier may need more than one."""
        if self.model is None or self.classifier_input is None:
            return 1
        return count_inference_blocks(estimate_inference_cycles(self.model, self.board), self.board)

    @property
    def _input_samples(self) -> int:
        """The samples that a user's classifier waits for after boot, in whole hops."""
        hop_samples = FrontEnd(self.sample_rate).hop_samples
        return hop_samples * math.ceil(self.classifier_input.sample_count / hop_samples) if self.classifier_input else 0

    @property
    def background_tasks(self) -> tuple[BackgroundTask, ...]:
        """One task, posted every hop."""
        front_end = FrontEnd(self.sample_rate)
        hop_samples, block_samples = front_end.hop_samples, BLOCK_FRAMES * front_end.hop_samples
        inference_samples = self.inference_block_count * block_samples
        warm_up_samples = front_end.window_samples + block_samples * max(1, -(-self._input_samples // block_samples))
        # After boot, the spectrum counts as changing until the check's history is full.
        last_start_samples = (
            max(warm_up_samples, front_end.clip_samples + hop_samples) + inference_samples - block_samples
        )
        task = BackgroundTask(
            "selector",
            period_samples=hop_samples,
            deadline_samples=hop_samples,
            # A window of the new noise, the wait for the running inference, the next one, and the job's deadline.
            reaction_samples=max(front_end.clip_samples, self._input_samples) + 2 * inference_samples + hop_samples,
            warm_up_samples=warm_up_samples,
            # A change of the spectrum restarts a forced inference, so this many jobs hold a whole one.
            cycle_job_count=BLOCK_FRAMES * (2 * self.inference_block_count - 1),
            gate=TaskGate(_FORCE_FLAG_OFFSET_BYTES, last_start_samples + inference_samples),
        )
        return (task,)

    def quantize_gains(self) -> NDArray[np.uint32]:
        """Return `residuals` as anc_choice_gains_t, [filter][band]."""
        gains = np.maximum(1, np.rint(self.residuals / self.residuals.max() * (2**31 - 1)))
        return np.ascontiguousarray(gains, np.uint32)

    def compute_parameters(self) -> dict[str, NDArray[np.int64]]:
        """Return the selector's members of anc_parameters_t."""
        return {"selector_gains": self.quantize_gains().astype(np.int64)}

    def generate_sources(self) -> Sources:
        """Return anc_selector.h and every file that it needs."""
        filter_count, block_samples = len(self.residuals), BLOCK_FRAMES * FrontEnd(self.sample_rate).hop_samples
        input_block_count = max(FRAME_COUNT // BLOCK_FRAMES, math.ceil(self._input_samples / block_samples))
        values = {
            "spec": self,
            "filter_count": filter_count,
            "block_frames": BLOCK_FRAMES,
            "top_k": filter_count if self.model is None else self.top_k or compute_top_k(filter_count),
            "retry_block_count": 2 * input_block_count,
            "score_dtype": self._tensors[-1].dtype if self._tensors else None,
        }
        configs = ("anc_choice_config.h", "anc_selector_config.h")
        parts = [
            read_sources(C_DIRECTORY, "anc_selector.h", "anc_selector.c", "anc_choice.h", "anc_choice.c"),
            {name: render_template(C_DIRECTORY / f"{name}.j2", **values) for name in configs},
            FrontEnd(self.sample_rate).generate_sources(has_patch=bool(self.model) and not self.classifier_input),
            read_mailbox_sources(),
        ]
        if self.model is not None:
            slice_count = BLOCK_FRAMES * self.inference_block_count
            step_cycles = MAX_STEP_CYCLES if self.classifier_input else None
            parts.append(
                compile_model(
                    self.model, "anc_selector_net", slice_count, board=self.board, max_step_cycles=step_cycles
                )
            )
        if self.classifier_input:
            parts.append(self.classifier_input.generate_sources(get_quantization(self._tensors[0])))
        return merge_sources(parts)

    @cached_property
    def _library(self) -> ctypes.CDLL:
        sources = self.generate_sources() | read_sources(C_DIRECTORY, "host_selector.c")
        return load_host_library(sources, state=("anc_selector.h", "anc_selector_t"))

    def run_on_host(self, reference: NDArray[np.int16], *, forces_worst_case: bool = False) -> SelectorTrace:
        """Run the compiled selector from reset on `reference`, [sample]. `forces_worst_case` sets hw_sim's flag."""
        state, samples = allocate_state(self._library), np.ascontiguousarray(reference, np.int16)
        trace = SelectorTrace(np.empty(samples.size, np.uint8), np.empty(samples.size, np.bool_))
        gains = self.quantize_gains()
        self._library.host_select_filters(
            state.ctypes,
            gains.ctypes,
            samples.ctypes,
            ctypes.c_size_t(samples.size),
            ctypes.c_bool(forces_worst_case),
            trace.filters.ctypes,
            trace.is_inferring.ctypes,
        )
        return trace

    def select_filters(self, reference: NDArray[np.int16]) -> NDArray[np.uint8]:
        """Run the compiled selector from reset on `reference`, [sample]. Returns the filter index at each sample."""
        return self.run_on_host(reference).filters
