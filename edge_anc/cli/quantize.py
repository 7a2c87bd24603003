"""edge-anc quantize"""

import shlex
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from edge_anc.cli.binding import Inputs, Outputs, States, parse_states
from edge_anc.cli.outcome import AsJson, print_result, run_command
from edge_anc.errors import InputError

if TYPE_CHECKING:
    from edge_anc.quantize import QuantizedModel
    from quantize.graph import Tensor
    from quantize.report import ErrorReport, OutputError

LOW_SNR_DB = 20.0


def quantize(
    model: Annotated[Path, typer.Argument(help="The .onnx file that torch.onnx.export writes.")],
    calibration: Annotated[
        list[Path],
        typer.Option(metavar="FILE", help="Example inputs: a .npy or .npz file, or recordings. Repeatable."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .tflite file to write.")],
    activations: Annotated[Literal["int8", "int16"], typer.Option(help="Weights are always int8.")] = "int8",
    inputs: Inputs = None,
    outputs: Outputs = None,
    states: States = None,
    sample_rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="Resample the recordings to the model's rate.")
    ] = None,
    channels_last: Annotated[
        bool, typer.Option("--channels-last", help="Turn four-axis inputs and outputs from NCHW to NHWC.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Turn a float ONNX model into an integer .tflite, and print its error."""
    with run_command():
        from edge_anc.quantize import quantize_onnx_file

        if out.suffix.lower() != ".tflite" or out.is_dir():
            raise InputError(f"--out is {out}; expected the name of a .tflite file.")
        result = quantize_onnx_file(
            model,
            calibration,
            activations=activations,
            inputs=inputs or (),
            outputs=outputs or (),
            states=parse_states(states or []),
            sample_rate=sample_rate,
            channels_last=channels_last,
        )
        _replace_file(out, result.tflite)
    summary = {
        "file": str(out),
        "size_bytes": len(result.tflite),
        "activations": activations,
        "channels_last": channels_last,
        "inputs": list(map(_describe_tensor, result.model.signal_inputs)),
        "outputs": list(map(_describe_tensor, result.model.signal_outputs)),
        "states": [
            {"input": _describe_tensor(a), "output": _describe_tensor(b)} for a, b in result.model.states.items()
        ],
        "error": asdict(result.report),
    }
    lines = [
        f"Wrote {out}: {len(result.tflite):,} bytes.",
        *_format_ports(result),
        *format_axis_order((tensor.shape for tensor in (*result.model.inputs, *result.model.outputs)), channels_last),
        *format_report(result.report),
    ]
    print_result(summary, "\n".join(lines), as_json)
    warn_of_low_snr(result.report, activations)


def format_axis_order(shapes: Iterable[Sequence[int]], channels_last: bool) -> list[str]:
    """Return a line that states the layout of tensors of four axes, if any of `shapes` has four."""
    if not any(len(shape) == 4 for shape in shapes):
        return []
    if channels_last:
        return ["Tensors of four axes are NHWC: PyTorch's tensor.permute(0, 2, 3, 1)."]
    return ["Tensors of four axes keep ONNX's axis order, NCHW as in PyTorch. --channels-last gives NHWC."]


def format_report(report: ErrorReport) -> list[str]:
    """Return the lines that give the error of each output and of the worst layers."""
    origin = "held-out inputs" if report.is_held_out else "inputs that also set the scales"
    width = max((len(layer.name) for layer in report.worst_layers), default=0)
    return [
        f"Error against float, on {report.example_count:,} {origin}:",
        *map(_format_output_error, report.outputs),
        *(["Worst layers, by the SNR of their own error:"] if report.worst_layers else []),
        *(
            f"  {layer.name:{width}}  {layer.snr_db:5.1f} dB  ({layer.cumulative_snr_db:.1f} dB with all earlier error)"
            for layer in report.worst_layers
        ),
    ]


def _format_output_error(error: OutputError) -> str:
    if error.is_index:
        return f"  output {error.name!r}: {error.match_fraction:.1%} of the indices are equal"
    return f"  output {error.name!r}: SNR {error.snr_db:.1f} dB, max error {error.max_error:.3g}"


def warn_of_low_snr(report: ErrorReport, activations: str) -> None:
    """Print a warning on stderr if an output's SNR is below LOW_SNR_DB."""
    worst = min((error for error in report.outputs if not error.is_index), key=lambda error: error.snr_db, default=None)
    if worst and worst.snr_db < LOW_SNR_DB:
        remedy = "Try --activations int16, or change" if activations == "int8" else "Change"
        print(
            f"warning: output {worst.name!r} has an SNR of {worst.snr_db:.1f} dB, below {LOW_SNR_DB:.0f} dB. "
            f"{remedy} the worst layers.",
            file=sys.stderr,
        )


def _describe_tensor(tensor: Tensor) -> dict[str, Any]:
    return {key: getattr(tensor, key) for key in ("name", "shape", "dtype", "scale", "zero_point")}


def _format_ports(result: QuantizedModel) -> list[str]:
    def format_tensor(tensor: Tensor) -> str:
        quantization = f"scale {tensor.scale:.6g}, zero point {tensor.zero_point}"
        return f"{tensor.name!r} {tensor.dtype} {list(tensor.shape)}, {quantization}"

    model, binding = result.model, result.binding
    options = [
        *(f"--input {shlex.quote(name)}" for name in binding.inputs),
        *(f"--output {shlex.quote(name)}" for name in binding.outputs),
        *(f"--state {shlex.quote(f'{name}={source}')}" for name, source in binding.states.items()),
    ]
    return [
        *(f"  input   {format_tensor(tensor)}" for tensor in model.signal_inputs),
        *(f"  output  {format_tensor(tensor)}" for tensor in model.signal_outputs),
        *(f"  state   {format_tensor(tensor)}, from {source.name!r}" for tensor, source in model.states.items()),
        *([f"It has several signals, so export it with: {' '.join(options)}"] if options else []),
    ]


def _replace_file(file: Path, content: bytes) -> None:
    """Write `content` so that a failure leaves any earlier `file` intact."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".edge-anc-", dir=file.parent) as directory:
        temporary = Path(directory, file.name)
        temporary.write_bytes(content)
        temporary.replace(file)
