"""The parameters that determine the corrector's C. c/anc_corrector.h has the equations."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boards import Board
from firmware_gen.controller.plugin import BackgroundTask
from firmware_gen.controller.protection.limiter import FULL_SCALE
from firmware_gen.dsp import read_mailbox_sources
from firmware_gen.errors import GenerateError
from firmware_gen.fir import generate_fir
from firmware_gen.net import compile_model
from firmware_gen.net.loading import load_model
from firmware_gen.sources import Sources, merge_sources, read_sources, render_template

FRAME_HOPS = 2
NETWORK_RANGE = 4
"""The network's inputs and outputs lie in [-NETWORK_RANGE, NETWORK_RANGE)."""
INPUT_GAINS = (0.75, 2.0)
"""The network's input is a frame of the prediction, then one of its excess, each scaled by its gain / ceiling."""
OUTPUT_SHIFTS = (1, 3, 3)
"""The network's output is a hop of each of a, b and c, scaled by 2^shift."""
PEAK_DECAY_BITS = 6
"""The prediction's held peak decays by the fraction 2^-PEAK_DECAY_BITS in each hop."""

_C_DIRECTORY = Path(__file__).with_name("c")
_MIN_CEILING = 256
_SCALED_CEILING_BITS = 12  # leaves the filters' 16-bit inputs headroom for eight times the ceiling
_FADE_S = 0.008


@dataclass(frozen=True, eq=False)
class CorrectorSpec:
    """A trained corrector at `sample_rate` Hz. Implements controller.plugin.Plugin."""

    sample_rate: int
    ceiling: int
    """The loudspeaker's maximum output, in sample units."""
    hop_samples: int
    model: bytes
    """A .tflite of one step, in int8 or 16x8."""
    predictor: NDArray[np.float64] | None
    """The predictor: [tap] from the reference to the FIR's future output. None uses the FIR's current output."""
    shaping_filter: NDArray[np.float64]
    """The shaping filter, [tap]."""
    residual_shaping_filter: NDArray[np.float64]
    """The residual shaping filter, [tap]."""
    board: Board | None = None
    """The board that the network's kernels are tuned for."""

    def __post_init__(self) -> None:
        if not _MIN_CEILING <= self.ceiling <= FULL_SCALE:
            raise GenerateError(f"The corrector's ceiling is {self.ceiling}; expected {_MIN_CEILING} to {FULL_SCALE}.")
        network = load_model(self.model)
        tensors = network.inputs[0], network.outputs[0]
        for role, tensor, size in zip(
            ("input", "output"), tensors, compute_network_sizes(self.hop_samples), strict=True
        ):
            scale = (
                NETWORK_RANGE / -np.iinfo(tensors[0].dtype).min if tensors[0].dtype in ("int8", "int16") else math.nan
            )
            has_expected_type = tensor.size == size and tensor.dtype == tensors[0].dtype
            if (
                not (has_expected_type and tensor.scales and math.isclose(tensor.scale, scale, rel_tol=1e-6))
                or tensor.zero_point
            ):
                raise GenerateError(
                    f"The {role} of the corrector's model must be {size} values of int8 or int16 for a hop of "
                    f"{self.hop_samples} samples, from -{NETWORK_RANGE} to {NETWORK_RANGE}, with a zero point of 0."
                )

    @property
    def background_tasks(self) -> tuple[BackgroundTask, ...]:
        """One task, posted every hop."""
        hop = self.hop_samples
        return (BackgroundTask("corrector", hop, hop, reaction_samples=2 * hop),)

    def compute_parameters(self) -> dict[str, NDArray[np.int64]]:
        """Return no members of anc_parameters_t: the network's weights are compiled with its code."""
        return {}

    def generate_sources(self) -> Sources:
        """Return anc_corrector.h and every file that it needs."""
        headroom_bits = max(0, self.ceiling.bit_length() - _SCALED_CEILING_BITS)
        input_scale = 2 ** (15 + 8 + headroom_bits) / NETWORK_RANGE / self.ceiling
        config = render_template(
            _C_DIRECTORY / "anc_corrector_config.h.j2",
            spec=self,
            headroom_bits=headroom_bits,
            input_gains=[round(gain * input_scale) for gain in INPUT_GAINS],
            output_bits=[15 + shift - round(math.log2(NETWORK_RANGE)) for shift in OUTPUT_SHIFTS],
            peak_decay_bits=PEAK_DECAY_BITS,
            fade_step=round(2**15 / (_FADE_S * self.sample_rate)),
            value_bits=np.iinfo(load_model(self.model).inputs[0].dtype).bits,
        )
        filters = {
            "predictor": self.predictor,
            "shaper": self.shaping_filter,
            "residual_shaper": self.residual_shaping_filter,
        }
        return merge_sources(
            [
                read_sources(_C_DIRECTORY) | {"anc_corrector_config.h": config},
                *(
                    generate_fir(taps[None, None], f"anc_{name}", self.sample_rate)
                    for name, taps in filters.items()
                    if taps is not None
                ),
                compile_model(self.model, "anc_arn", board=self.board),
                read_mailbox_sources(),
            ]
        )


def compute_network_sizes(hop_samples: int) -> tuple[int, int]:
    """Return the network's input size and output size, in values per step, for a hop of `hop_samples`."""
    return len(INPUT_GAINS) * FRAME_HOPS * hop_samples, len(OUTPUT_SHIFTS) * hop_samples
