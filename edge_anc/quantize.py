"""Quantise a user's ONNX model to a .tflite file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from edge_anc.errors import InputError
from edge_anc.files.calibration import ARRAY_SUFFIXES, read_calibration_arrays, read_calibration_frames
from firmware_gen.errors import GenerateError
from firmware_gen.net.binding import BindingOptions
from firmware_gen.net.onnx_binding import infer_onnx_roles, sign_model
from quantize.conversion import convert_model
from quantize.errors import QuantizeError
from quantize.examples import Calibration
from quantize.graph import Activations, Model
from quantize.onnx_file import OnnxModel, read_onnx
from quantize.report import ErrorReport

MAX_SAMPLE_RATE = 768_000


@dataclass(frozen=True)
class QuantizedModel:
    """The content of a .tflite, its graph, the options that bind it (none for one signal each way), and its error."""

    tflite: bytes
    model: Model
    binding: BindingOptions
    report: ErrorReport


def quantize_onnx_file(
    model: Path,
    calibration: Path | Sequence[Path] | Calibration | None,
    *,
    activations: Activations = "int8",
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    states: Mapping[str, str] | None = None,
    sample_rate: int | None = None,
    channels_last: bool = False,
) -> QuantizedModel:
    """Quantise the ONNX file `model` to int8 weights and `activations`. Raises InputError.

    `calibration` is a .npy or .npz file, recordings or their directories, an array, or arrays by input name.
    Recordings are resampled to `sample_rate` Hz, if given. `inputs` and `outputs` name the signals, and `states` maps
    each state's input to the output that feeds it; omitted roles are inferred. Inputs and outputs keep ONNX's shapes,
    unless `channels_last` turns those of four axes from NCHW to NHWC.
    """
    try:
        options = BindingOptions(inputs, outputs, states or {})
        onnx_model = read_onnx(Path(model))
        conversion = convert_model(
            onnx_model,
            _load_calibration(calibration, onnx_model, options, sample_rate),
            activations,
            channels_last=channels_last,
            infer_roles=partial(infer_onnx_roles, options=options),
        )
        signed, binding = sign_model(conversion.model)
        return QuantizedModel(replace(conversion, model=signed).tflite, signed, binding, conversion.report)
    except (GenerateError, QuantizeError) as error:
        raise InputError(f"{model}: {error}") from None


def _load_calibration(
    calibration: Path | Sequence[Path] | Calibration | None,
    model: OnnxModel,
    options: BindingOptions,
    sample_rate: int | None,
) -> Calibration:
    items = calibration if isinstance(calibration, list | tuple) else [calibration]
    if calibration is None or not items:
        raise QuantizeError(
            "A float model needs calibration data. Give --calibration with a .npy or .npz file of example inputs, "
            "or with recordings."
        )
    paths = [Path(item) for item in items if isinstance(item, str | os.PathLike)]
    if not paths:
        return calibration  # type: ignore[return-value]
    if any(path.suffix.lower() in ARRAY_SUFFIXES for path in paths):
        if len(paths) > 1:
            raise InputError(f"--calibration names {len(paths)} files; expected one array file, or only recordings.")
        if sample_rate is not None:
            raise InputError(f"--sample-rate is for recordings, and {paths[0]} holds arrays. Omit it.")
        return read_calibration_arrays(paths[0])
    if sample_rate is not None and not 1 <= sample_rate <= MAX_SAMPLE_RATE:
        raise InputError(f"--sample-rate is {sample_rate:,}; expected 1 to {MAX_SAMPLE_RATE:,} Hz.")
    signal_names = [name for name in (*options.inputs, *model.input_shapes) if name in model.input_shapes]
    name = next((name for name in signal_names if name not in options.states), signal_names[0])
    sizes = [size for size in model.input_shapes[name] if size != 1]
    if len(sizes) > 2 or any(isinstance(size, str) for size in sizes):
        raise QuantizeError(
            f"Input '{name}' has shape {list(model.input_shapes[name])}, and recordings give only [channels, samples] "
            "of a fixed size. Save examples of that input in a .npy file, and calibrate with it."
        )
    channel_count, frame_samples = map(int, [1, 1, *sizes][-2:])
    return read_calibration_frames(paths, channel_count, frame_samples, len(model.input_shapes) > 1, sample_rate)
