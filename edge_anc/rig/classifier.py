"""The model of a project's [selector], as an integer .tflite with its input's preprocessing."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_anc.acoustics.metrics import power_to_db
from edge_anc.errors import InputError
from edge_anc.files.recordings import find_recordings
from edge_anc.files.responses import resolve_path
from edge_anc.project import Project, SelectorSettings
from edge_anc.rig.calibration import make_calibration_clips
from firmware_gen.errors import GenerateError
from firmware_gen.net import describe_model, read_model_file
from firmware_gen.selector.classifier_input import ClassifierInput, Quantization, resolve_input
from firmware_gen.selector.network import (
    MAX_STEP_CYCLES,
    check_port_counts,
    estimate_inference_cycles,
    get_quantization,
    list_signal_tensors,
)
from quantize.errors import QuantizeError

_MIN_SNR_DB = 12.0
_CODE_BYTES_PER_MODEL = 12_000


@dataclass(frozen=True, eq=False)
class Classifier:
    """A user's classifier, ready to compile. The sizes include the preprocessing."""

    tflite: bytes
    input: ClassifierInput
    score_count: int
    top_k: int
    inference_cycles: float
    flash_bytes: int
    ram_bytes: int
    metrics: Mapping[str, Any]
    """For the manifest's `design`."""
    warnings: tuple[str, ...]


def load_classifier(project: Project, directory: Path, recordings: Sequence[Path]) -> tuple[Classifier, list[Path]]:
    """Load the [selector] of `project` from `directory`, and quantise it if it is ONNX. Also return the files read.

    `recordings` are the project's, which calibrate the model unless the table names other data.
    """
    settings = project.selector
    assert settings
    file = resolve_path(settings.model, directory)
    if file.suffix.lower() not in (".onnx", ".tflite"):
        raise InputError(
            f"selector.model is {settings.model}; expected an .onnx or .tflite file. "
            "Export a PyTorch module with torch.onnx.export."
        )
    if not file.is_file():
        raise InputError(f"{file} does not exist, or is not a file. Check selector.model.")
    try:
        return _load_model(project, settings, file, directory, recordings)
    except (GenerateError, QuantizeError) as error:
        raise InputError(f"[selector] {file}: {error}") from None


def _load_model(
    project: Project, settings: SelectorSettings, file: Path, directory: Path, recordings: Sequence[Path]
) -> tuple[Classifier, list[Path]]:
    calibration_paths = [resolve_path(name, directory) for name in settings.calibration]
    if file.suffix.lower() == ".tflite":
        if calibration_paths:
            raise InputError(f"selector.calibration is set, but {file} is already quantised. Remove calibration.")
        tflite = read_model_file(file)
        model_input = resolve_input(settings, project.sample_rate, list_signal_tensors(tflite)[0].shape)
        return _describe_classifier(settings, tflite, model_input, _make_clips(project, model_input, recordings), {}), [
            file
        ]

    from edge_anc.files.calibration import ARRAY_SUFFIXES, read_calibration_arrays
    from quantize.conversion import convert_model  # onnx is slow to import.
    from quantize.onnx_file import read_onnx

    model = read_onnx(file)
    check_port_counts(len(model.input_shapes), len(model.output_shapes))
    model_input = resolve_input(settings, project.sample_rate, *model.input_shapes.values())
    if len(calibration_paths) == 1 and calibration_paths[0].suffix.lower() in ARRAY_SUFFIXES:
        clips, calibration_files = _make_clips(project, model_input, recordings), calibration_paths
        source, conversion = "arrays", convert_model(model, read_calibration_arrays(calibration_paths[0]))
    else:
        calibration_files = list(find_recordings(calibration_paths))
        clips = _make_clips(project, model_input, calibration_files or recordings)
        source = "recordings" if calibration_files or recordings else "generated noise"
        conversion = convert_model(model, model_input.compute_tensors(clips).astype(np.float32))
    metrics = {"calibration": source, "output_snr_db": round(conversion.report.outputs[0].snr_db, 1)}
    classifier = _describe_classifier(settings, conversion.tflite, model_input, clips, metrics)
    return classifier, [file, *_list_weight_files(file), *calibration_files]


def _list_weight_files(file: Path) -> list[Path]:
    """Return the files in which the valid ONNX model `file` keeps its weights."""
    import onnx

    weights = onnx.load(file, format="protobuf", load_external_data=False).graph.initializer
    locations = {entry.value for tensor in weights for entry in tensor.external_data if entry.key == "location"}
    return [file.parent / location for location in sorted(locations)]


def _make_clips(project: Project, model_input: ClassifierInput, recordings: Sequence[Path]) -> list[NDArray[np.int16]]:
    return make_calibration_clips(recordings, project.sample_rate, model_input.sample_count, project.noise.level_dbfs)


def _describe_classifier(
    settings: SelectorSettings,
    tflite: bytes,
    model_input: ClassifierInput,
    clips: Sequence[NDArray[np.int16]],
    metrics: Mapping[str, Any],
) -> Classifier:
    """Return the classifier `tflite`, checked on `clips`. `metrics` are those of its quantisation, if that was here."""
    input_tensor, output_tensor = list_signal_tensors(tflite)
    if input_tensor.size != model_input.size:
        raise GenerateError(
            f"The calibration data gives its input the shape {list(input_tensor.shape)}; "
            f"expected {list(model_input.shape)}, as in the settings."
        )
    description, warnings = describe_model(tflite, max_step_cycles=MAX_STEP_CYCLES), list(_check_settings(model_input))
    input_snr_db = _measure_input_snr_db(model_input, get_quantization(input_tensor), clips)
    if input_snr_db < _MIN_SNR_DB:
        warnings.append(
            f"The classifier's integer input keeps an SNR of only {input_snr_db:.0f} dB on noise at noise.level_dbfs: "
            "its range does not suit these features. Check scale, log, normalize, mean and std under [selector]."
        )
    if metrics.get("output_snr_db", np.inf) < _MIN_SNR_DB:
        warnings.append(
            f"In int8, the classifier's scores keep an SNR of only {metrics['output_snr_db']:.0f} dB. Set "
            "selector.calibration, or give a .tflite from `edge-anc quantize --activations int16`."
        )
    flash_bytes, ram_bytes = model_input.count_memory_bytes(np.dtype(input_tensor.dtype).itemsize)
    return Classifier(
        tflite,
        model_input,
        score_count=output_tensor.size,
        top_k=settings.top_k,
        inference_cycles=estimate_inference_cycles(tflite),
        flash_bytes=flash_bytes + description["constant_bytes"] + _CODE_BYTES_PER_MODEL,
        ram_bytes=ram_bytes + description["ram_bytes"],
        metrics={
            "input_s": round(model_input.sample_count / model_input.sample_rate, 3),
            "input_snr_db": input_snr_db,
            **metrics,
        },
        warnings=tuple(warnings),
    )


def _check_settings(model_input: ClassifierInput) -> Iterator[str]:
    """Yield a warning for each way in which the features may differ from those of training."""
    settings, nyquist_hz = model_input.settings, model_input.sample_rate / 2
    if keys := settings.list_assumed_keys():
        values = settings.model_dump() | {
            "hop_length": settings.hop_samples,
            "n_mels": model_input.band_count,
            "sample_rate": model_input.model_rate,
        }
        assumed = ", ".join(f"{key} = {json.dumps(values[key])}" for key in keys)
        alternative = "" if settings.library else ', or set library = "torchaudio" or "librosa" for its defaults'
        yield (
            f"[selector] assumes {assumed}. A classifier that was trained with other values gets wrong features. "
            f"Set these keys{alternative}."
        )
    if (max_hz := settings.f_max or model_input.model_rate / 2) > nyquist_hz:
        yield (
            f"The classifier reads up to {max_hz:,g} Hz, and the reference has nothing above {nyquist_hz:,g} Hz. "
            f"Train it on noise that was sampled at {model_input.sample_rate:,} Hz, or raise the project's sample_rate."
        )


def _measure_input_snr_db(
    model_input: ClassifierInput, quantization: Quantization, clips: Sequence[NDArray[np.int16]]
) -> float:
    """Return the median over `clips` of the features' variance over the power of their `quantization` error."""
    exact, limits = model_input.compute_tensors(clips).reshape(len(clips), -1), np.iinfo(quantization.dtype)
    steps = np.rint(exact / quantization.scale).clip(
        limits.min - quantization.zero_point, limits.max - quantization.zero_point
    )
    error_power = np.mean((steps * quantization.scale - exact) ** 2, axis=1)
    return round(float(np.median(power_to_db(exact.var(axis=1)) - power_to_db(error_power))), 1)
