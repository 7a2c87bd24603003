"""Binds the inputs and outputs of an ONNX model, and gives its .tflite a signature that binds in the same way.

ONNX keeps the order of `forward`'s parameters and results, so position pairs the states that names do not.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from firmware_gen.errors import GenerateError
from firmware_gen.net.binding import (
    Binding,
    BindingOptions,
    Port,
    bind_model,
    has_signal_name,
    has_state_name,
    match_name,
)
from quantize.graph import Graph, Model, Signature, resolve_names
from quantize.roles import Roles

SIGNATURE_KEY = "serving_default"


def infer_onnx_roles(graph: Graph, options: BindingOptions) -> Roles:
    """The roles in the float `graph`, whose inputs and outputs are ONNX's. Raises GenerateError if in doubt.

    If `options` name signal outputs, any other output that feeds no state is left out.
    """
    model = resolve_names(graph)
    model = _add_signature(model, [tensor.name for tensor in model.outputs])
    inputs, outputs = (
        [Port(tensor.name, index, tensor) for index, tensor in enumerate(tensors)]
        for tensors in (model.inputs, model.outputs)
    )
    binding = bind_model(model, _complete_options(inputs, outputs, options))
    return Roles(
        tuple(port.name for port in binding.inputs),
        tuple(port.name for port in binding.outputs[: len(options.outputs) or None]),
        {state_input.name: state_output.name for state_input, state_output in binding.states},
    )


def _complete_options(inputs: list[Port], outputs: list[Port], options: BindingOptions) -> BindingOptions:
    """`options` with the roles of the other ports added, or unchanged if those are in doubt."""

    def list_unnamed(ports: list[Port], names: Sequence[str]) -> list[Port]:
        return [port for port in ports if port.name not in names and str(port.index) not in map(str, names)]

    free_inputs = list_unnamed(inputs, [*options.inputs, *options.states])
    free_outputs = list_unnamed(outputs, [*options.outputs, *options.states.values()])
    first_input = None if options.inputs else _find_first_signal(free_inputs)
    pairs = _pair_states([port for port in free_inputs if port != first_input], free_outputs, bool(options.outputs))
    if pairs is None:
        return options
    states = {**options.states, **{state_input.name: output.name for state_input, output in pairs.items()}}
    signal_outputs = [port for port in free_outputs if port not in pairs.values()]
    return BindingOptions(
        options.inputs or [port.name for port in free_inputs if port not in pairs],
        # A cell returns only its states, of which the first is also its signal.
        [*options.outputs, *(port.name for port in signal_outputs)] or [outputs[0].name],
        states,
    )


def _find_first_signal(ports: list[Port]) -> Port | None:
    return next((port for port in ports if not has_state_name(port)), ports[0] if ports else None)


def _pair_states(inputs: list[Port], outputs: list[Port], has_signal_output: bool) -> dict[Port, Port] | None:
    """The output that feeds each of `inputs` that is a state: by name, or else in order among equal shapes."""
    pairs: dict[Port, Port] = {}
    for output in outputs:
        matches = [port for port in match_name(inputs, output) if port.tensor.shape == output.tensor.shape]
        if len(matches) == 1 and not has_signal_name(output):
            pairs.setdefault(matches[0], output)
    inputs = [port for port in inputs if port not in pairs]
    outputs = [port for port in outputs if port not in pairs.values()]
    first_output = None if has_signal_output else _find_first_signal(outputs)
    for shape in dict.fromkeys(port.tensor.shape for port in inputs):
        readers, writers = ([port for port in ports if port.tensor.shape == shape] for ports in (inputs, outputs))
        named_states = list(filter(has_state_name, readers))
        others = [port for port in writers if port != first_output]
        if len(readers) == len(others):
            writers = others
        elif named_states and len(named_states) in (len(others), len(writers)):
            readers, writers = named_states, others if len(named_states) == len(others) else writers
        elif named_states or others:
            return None
        else:
            continue
        # The TorchScript exporter calls any argument of a module "input".
        if any(
            has_signal_name(port) and port.name != "input" and port != first_output for port in (*readers, *writers)
        ):
            return None
        pairs |= dict(zip(readers, writers, strict=True))
    return pairs


def sign_model(model: Model) -> tuple[Model, BindingOptions]:
    """The quantiser's `model` with a signature, and the options that bind it: none, unless it has several signals.

    The signature has the tensors' names. If those do not pair the states, each state's output is named after its input.
    If they still mislead, as in a state named "x", the signature is left out and the model binds by position.
    """
    signal_names = [tensor.name for tensor in model.signal_outputs]
    state_names = [tensor.name for tensor in model.states]
    original, *renamed = (
        _add_signature(model, names)
        for names in (
            [tensor.name for tensor in model.outputs],
            [*signal_names, *(f"next_{name}" for name in state_names)],
            [*signal_names, *state_names],
        )
    )
    if len(model.signal_inputs) > 1 or len(signal_names) > 1:
        states = {state_input.name: output.name for state_input, output in model.states.items()}
        return original, BindingOptions([tensor.name for tensor in model.signal_inputs], signal_names, states)
    for candidate in (original, *renamed):
        with suppress(GenerateError):
            if _has_roles_of(bind_model(candidate), model):
                return candidate, BindingOptions()
    return model, BindingOptions()


def _has_roles_of(binding: Binding, model: Model) -> bool:
    return {state_input.tensor: output.tensor for state_input, output in binding.states} == model.states


def _add_signature(model: Model, output_names: Sequence[str]) -> Model:
    indices = {tensor: index for index, tensor in enumerate(model.tensors)}
    inputs = tuple((tensor.name, indices[tensor]) for tensor in model.inputs)
    outputs = tuple((name, indices[tensor]) for name, tensor in zip(output_names, model.outputs, strict=True))
    return replace(model, signatures=(Signature(SIGNATURE_KEY, inputs, outputs),))
