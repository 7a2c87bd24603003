"""Export a user's filter bank or model as C."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from boards import CORES, Board, load_board
from edge_anc import __version__
from edge_anc.errors import InputError
from edge_anc.files.responses import read_bank
from edge_anc.package.storage import (
    PARAMETERS,
    Package,
    check_destination,
    make_package,
    prefix_directory,
    write_package,
)
from firmware_gen.errors import GenerateError
from firmware_gen.integration import generate_build_system_files
from firmware_gen.sources import Sources, check_name

if TYPE_CHECKING:
    from firmware_gen.net import BindingOptions
    from quantize.examples import Calibration
    from quantize.report import ErrorReport


@dataclass(frozen=True)
class QuantizedPackage(Package):
    """The export of an ONNX model, with its error against float."""

    report: ErrorReport


def export_filters(
    taps: str, out: Path, *, sample_rate: int | None = None, name: str = "anc", negate: bool = False
) -> Package:
    """Write the filter bank in the file `taps` (":" selects a variable) as a C library to the directory `out`.

    `sample_rate`, in Hz, applies only if the file states none: the taps are never resampled. `name` is the prefix of C
    identifiers. `negate` is for filters designed for e = d - S*W*x.
    """
    from firmware_gen.fir import export_bank, export_parameters

    check_name(name)
    check_destination(out)
    bank = read_bank(taps, fallback_hz=sample_rate)
    rate = round(bank.sample_rate) if bank.sample_rate else sample_rate
    if rate is None:
        raise InputError(f"{bank.file} does not state its sample rate. Give --sample-rate.")
    with _prefix_errors(bank.file):
        values = (-bank.values if negate else bank.values)[:, None]
        sources, block = export_bank(values, name, rate), export_parameters(values, rate)
    filter_count, tap_count = bank.values.shape
    manifest_fields = {"kind": "filters", "name": name, "sample_rate": rate, "latency_samples": 0}
    gain = float(np.abs(np.fft.rfft(bank.values, 8 * tap_count)).max())
    manifest_fields |= {
        "variable": bank.part,
        "filters": filter_count,
        "taps": tap_count,
        "peak_gain": float(f"{gain:.4g}"),
        "parameters": block.to_manifest(),
    }
    return _write_export(manifest_fields, sources, bank.file, out, {PARAMETERS: block.to_bytes()})


def export_model(
    model: Path,
    out: Path | None,
    *,
    name: str = "net",
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    states: Mapping[str, str] | None = None,
    board: str | Path | None = None,
    cc: str | None = None,
    calibration: Path | Sequence[Path] | Calibration | None = None,
    activations: Literal["int8", "int16"] = "int8",
    sample_rate: int | None = None,
    channels_last: bool = False,
) -> Package:
    """Write `model`, a quantised .tflite or a float .onnx file, as a C library with the prefix `name` to `out`.

    `inputs` and `outputs` name the signals, in the order of net_invoke's parameters. `states` maps each state's input
    to the output that feeds it. Roles that are omitted are inferred, and an ambiguous model is rejected.

    With `board`, a name or a file, the code is tuned to that board, linked by the GCC `cc` or the bundled compiler,
    and timed: see manifest["timing"]. The library is also written if it does not fit. If `out` is None, nothing is.

    An ONNX model requires `calibration`, and gives a QuantizedPackage. That parameter and those after it are only for
    ONNX, and are as for edge_anc.quantize.quantize_onnx_file.
    """
    from firmware_gen.net import BindingOptions, read_model_file

    target = _make_target(name, out, board, cc)
    if model.suffix.lower() == ".onnx":
        from edge_anc.quantize import quantize_onnx_file

        result = quantize_onnx_file(
            model,
            calibration,
            activations=activations,
            inputs=inputs,
            outputs=outputs,
            states=states,
            sample_rate=sample_rate,
            channels_last=channels_last,
        )
        files, error = {f"models/{name}.tflite": result.tflite}, asdict(result.report)
        with _prefix_errors(model):
            package = _write_model(
                result.tflite, model, target, files, result.binding, channels_last=channels_last, error=error
            )
        return QuantizedPackage(package.manifest, package.files, result.report)
    if calibration is not None or activations != "int8" or channels_last:
        raise InputError(
            f"--calibration, --activations and --channels-last are for .onnx files, and {model} is not one."
        )
    with _prefix_errors(model):
        binding = BindingOptions(inputs, outputs, states or {})
        return _write_model(read_model_file(model), model, target, binding=binding)


def export_checkpoint(
    checkpoint: Path,
    out: Path | None,
    *,
    name: str = "net",
    activations: Literal["int8", "int16"] = "int8",
    board: str | Path | None = None,
    cc: str | None = None,
) -> Package:
    """Write one streaming step of a small ARN as a C library with the prefix `name` to the directory `out`.

    `checkpoint` is a file from `edge-anc train`, and `activations` is the quantized type. Requires torch. The other
    parameters are as for `export_model`.
    """
    from edge_anc.correction.plain import quantize_checkpoint

    target = _make_target(name, out, board, cc)
    arn = quantize_checkpoint(checkpoint, activations)
    models = {f"models/{name}.tflite": arn.tflite, f"models/{name}.onnx": arn.onnx}
    with _prefix_errors(checkpoint):
        return _write_model(arn.tflite, checkpoint, target, models, framing=asdict(arn.framing))


@dataclass(frozen=True)
class _Target:
    """The C prefix and the directory of a model's library, and the board and compiler to time it with."""

    name: str
    out: Path | None
    board: Board | None
    cc: str | None


def _make_target(name: str, out: Path | None, board: str | Path | None, cc: str | None) -> _Target:
    """Validate the parameters, before any slow step."""
    check_name(name)
    if out is not None:
        check_destination(out)
    if cc is not None and board is None:
        raise InputError(f"--cc is {cc}, but the library is compiled only to time it. Give --board, or omit --cc.")
    return _Target(name, out, None if board is None else load_board(board), cc)


@contextmanager
def _prefix_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except GenerateError as error:
        raise InputError(f"{file}: {error}") from None


def _write_model(
    tflite: bytes,
    input_file: Path,
    target: _Target,
    files: Mapping[str, bytes] | None = None,
    binding: BindingOptions | None = None,
    **extra_fields: Any,
) -> Package:
    from firmware_gen.net import compile_model, describe_model, micro_sources

    name, board = target.name, target.board
    sources = compile_model(tflite, name, binding=binding, board=board) | micro_sources(tflite, name, binding=binding)
    manifest_fields = {"kind": "model", "name": name, "model": describe_model(tflite, binding=binding, board=board)}
    if board is not None:
        from edge_anc.simulation.device_model import time_model

        manifest_fields["timing"] = asdict(time_model(tflite, board, target.cc, binding))
    return _write_export(manifest_fields | extra_fields, sources, input_file, target.out, files)


def _write_export(
    manifest_fields: dict[str, Any],
    sources: Sources,
    input_file: Path,
    out: Path | None,
    files: Mapping[str, bytes] | None = None,
) -> Package:
    inputs = {input_file.name: hashlib.sha256(input_file.read_bytes()).hexdigest()}
    timing = manifest_fields.get("timing")
    library = prefix_directory("src", sources) | generate_build_system_files(
        sources,
        manifest_fields["name"],
        __version__,
        timed=False,
        checks_instruction_set=timing is None or timing["core"] in CORES,
        stack_bytes=timing and timing["stack_bytes"],
    )
    package = make_package(manifest_fields | {"inputs": inputs}, {**library, **(files or {})})
    if out is not None:
        write_package(package, out)
    return package
