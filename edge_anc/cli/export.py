"""edge-anc export"""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from edge_anc.cli.binding import Inputs, Outputs, States, parse_states
from edge_anc.cli.outcome import AsJson, print_result, run_command
from edge_anc.cli.quantize import format_axis_order, format_report, warn_of_low_snr
from edge_anc.errors import InputError

_NETWORK_SUFFIXES = (".onnx", ".safetensors", ".tflite")


def export(
    source: Annotated[
        str, typer.Argument(help="Taps (':' picks a variable), a .tflite, an .onnx, or a .safetensors checkpoint.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The C goes to DIR/src. Optional with --board.")
    ] = None,
    sample_rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="Of taps whose file states none, or of an ONNX model's input.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The prefix in C. [default: anc, or net for a model]")] = None,
    negate: Annotated[bool, typer.Option("--negate", help="For taps that were designed for e = d - S*W*x.")] = False,
    activations: Annotated[Literal["int8", "int16"], typer.Option(help="For ONNX or a checkpoint.")] = "int8",
    calibration: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="For ONNX: example inputs, as .npy, .npz or recordings. Repeatable."),
    ] = None,
    channels_last: Annotated[
        bool, typer.Option("--channels-last", help="For ONNX: turn four-axis signals from NCHW to NHWC.")
    ] = False,
    inputs: Inputs = None,
    outputs: Outputs = None,
    states: States = None,
    board: Annotated[str | None, typer.Option(help="A board's name or file: tune a model to it, and time it.")] = None,
    cc: Annotated[str | None, typer.Option(help="With --board, a GCC cross compiler instead of clang.")] = None,
    as_json: AsJson = False,
) -> None:
    """Turn your own filter, filter bank, model or small ARN into C."""
    with run_command():
        from edge_anc.export import QuantizedPackage, export_checkpoint, export_filters, export_model

        suffix = Path(source).suffix.lower()
        is_network = suffix in _NETWORK_SUFFIXES
        if name is None:
            name = "net" if is_network else "anc"
        if suffix in (".pt", ".pth", ".keras"):
            raise InputError(
                f"{source} is a float model in its framework's format. Save it as .onnx with torch.onnx.export, or "
                "as a quantised .tflite with TensorFlow's converter."
            )
        if is_network and negate:
            raise InputError(f"{source} is a network, and --negate is for taps. Omit it.")
        if suffix not in (".onnx", ".safetensors") and activations != "int8":
            raise InputError(f"--activations is for a checkpoint of `edge-anc train` or ONNX, and {source} is neither.")
        if suffix != ".onnx" and (calibration or channels_last):
            raise InputError(f"--calibration and --channels-last are for ONNX, and {source} is not an .onnx file.")
        if suffix not in (".onnx", ".tflite") and (inputs or outputs or states):
            raise InputError(
                f"--input, --output and --state name tensors of a .tflite or an .onnx, and {source} is neither. "
                "The output directory is --out."
            )
        if not is_network and (board or cc):
            raise InputError(
                f"--board and --cc time a model, and {source} is not one. To time filters on a board, give them as "
                "[bank] to `edge-anc build`."
            )
        if out is None and not board:
            raise InputError("--out is missing. Give the directory for the C library.")
        if suffix == ".safetensors":
            package = export_checkpoint(Path(source), out, name=name, activations=activations, board=board, cc=cc)
        elif is_network:
            package = export_model(
                Path(source),
                out,
                name=name,
                inputs=inputs or (),
                outputs=outputs or (),
                states=parse_states(states or []),
                board=board,
                cc=cc,
                calibration=calibration,
                activations=activations,
                sample_rate=sample_rate,
                channels_last=channels_last,
            )
        else:
            assert out is not None
            package = export_filters(source, out, sample_rate=sample_rate, name=name, negate=negate)
    manifest = package.manifest
    if is_network:
        description = "{constant_bytes:,} bytes of constants, {ram_bytes:,} of RAM".format(**manifest["model"])
    else:
        description = "{filters} filter(s) of {taps:,} taps at {sample_rate:,} Hz, peak gain {peak_gain:g}".format(
            **manifest
        )
        description += ", negated" if negate else ", with the file's sign"
        if sample_rate not in (None, stated := manifest["sample_rate"]):
            print(
                f"warning: {source} states {stated:,} Hz, which overrides --sample-rate. Run the filter at that rate.",
                file=sys.stderr,
            )
    lines = [
        f"Wrote {out / 'src' / name}.h and its C: {description}."
        if out
        else f"Compiled {source}: {description}. Give --out to write the library."
    ]
    if is_network:
        lines += _format_binding(manifest["model"])
    if isinstance(package, QuantizedPackage):
        binding = manifest["model"]["binding"]
        lines += format_axis_order((port["shape"] for port in binding["inputs"] + binding["outputs"]), channels_last)
        lines += format_report(package.report)
        warn_of_low_snr(package.report, activations)
    if timing := manifest.get("timing"):
        lines += _format_timing(timing)
    print_result(manifest, "\n".join(lines), as_json, failed=timing is not None and timing["verdict"] == "fail")


def _format_binding(model: dict[str, Any]) -> list[str]:
    """Return a heading, a line for each signal, state and variable of the manifest's `model`, and its notes."""

    def format_port(port: dict[str, Any]) -> str:
        text = "{name!r} {dtype} {shape}".format(**port)
        if port.get("file_dtype", port["dtype"]) == port["dtype"]:
            return text
        return text + " for {file_dtype}, with scale {scale:.9g} and zero point {zero_point}".format(**port)

    binding = model["binding"]
    return [
        f"Bound by {binding['method']}:",
        *(f"  input   {format_port(port)}" for port in binding["inputs"]),
        *(f"  output  {format_port(port)}" for port in binding["outputs"]),
        *(f"  state   {format_port(state['input'])}, from {state['output']['name']!r}" for state in binding["states"]),
        *(f"  state   {format_port(variable)}, internal" for variable in model["variables"]),
        *(f"{text} That affects only the *_tflite.h header." for text in model["tflite_micro_limitations"]),
    ]


def _format_timing(timing: dict[str, Any]) -> list[str]:
    """Return the lines for the manifest's `timing`."""
    lines = ["{}: {board}, {core} at {clock_mhz:g} MHz".format(timing["verdict"].upper(), **timing)]
    if timing["worst_cycles"] is not None:
        lines.append("  one call: {worst_cycles:,} cycles, {worst_ms:.4g} ms (modelled, worst case)".format(**timing))
    for region in timing["memory"]:
        if region["used_bytes"]:
            lines.append("  {name}: {used_bytes:,} of {size_bytes:,} bytes".format(**region))
    return [*lines, *timing["reasons"]]
