"""Converts an ARN checkpoint from `edge-anc train` to ONNX and a .tflite of one streaming step."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from edge_anc.errors import InputError
from edge_anc.networks.arn import Arn
from edge_anc.networks.export import export_arn
from edge_anc.networks.framing import Framing
from edge_anc.networks.overlap_add import split_frames
from edge_anc.training.checkpoint import read_checkpoint
from edge_anc.training.examples import generate_default_noises
from quantize import quantize_model
from quantize.graph import Activations

MAX_PARAMETERS = 2_000_000
_CALIBRATION_FRAMES = 64
_HEADROOM_DB = 3.0


@dataclass(frozen=True)
class PlainArn:
    """A frame of the reference to the kept samples of each loudspeaker's frame, both against a full scale of 1."""

    onnx: bytes
    tflite: bytes
    framing: Framing


def quantize_checkpoint(path: Path, activations: Activations = "int8") -> PlainArn:
    """Quantise the ARN at `path` with `activations`, calibrated on generated noise over its training levels."""
    checkpoint = read_checkpoint(path)
    record = checkpoint.record
    if record.parameters > MAX_PARAMETERS:
        raise InputError(
            f"{path} has {record.parameters:,} parameters, and the limit for a microcontroller is {MAX_PARAMETERS:,}. "
            "Train a smaller one, such as with --width 32 --layers 1."
        )
    controller = checkpoint.controller()
    if not isinstance(controller.network, Arn):
        raise InputError(f"{path} holds a CRN, and only the ARN can be exported. Train an ARN.")
    arn = Arn(replace(controller.network.shape, gelu="sigmoid", dropout=0.0))
    arn.load_state_dict(controller.network.state_dict())
    with torch.no_grad():
        arn.encode.weight.mul_(controller.input_gain)
        arn.decode.weight.mul_(controller.output_gain)
        arn.decode.bias.mul_(controller.output_gain)

    framing, (min_dbfs, max_dbfs) = controller.framing, record.level_dbfs
    noises = np.array(generate_default_noises(record.sample_rate))[:, : _CALIBRATION_FRAMES * framing.hop_samples]
    gains = 10 ** (np.random.default_rng(0).uniform(min_dbfs, max_dbfs + _HEADROOM_DB, (len(noises), 1)) / 20)
    onnx = export_arn(arn)
    frames = split_frames(torch.from_numpy(noises * gains), framing).numpy()
    return PlainArn(onnx, quantize_model(onnx, frames, activations), framing)
