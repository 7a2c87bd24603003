"""Assigns each input and output of a model its role: a signal of net_invoke, or one end of a state.

TensorFlow's converter permutes a subgraph's inputs and outputs when it writes a signature, and sorts the signature by
name. Neither order pairs the states, so with a signature the pairs come from names and shapes.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from firmware_gen.errors import GenerateError
from firmware_gen.net.float_subgraphs import find_integer_input, find_integer_output
from quantize.graph import Model, Operator, Tensor

_DIRECTION_WORDS = {"in", "input", "out", "output"}
_TIME_WORDS = {"new", "next", "old", "prev", "previous", "updated"}
_STATE_WORDS = {"c", "cache", "carry", "cell", "cn", "cx", "h", "hidden", "history", "hn", "hx", "memory", "state"}
_SIGNAL_WORDS = {"audio", "feature", "frame", "logit", "mic", "sample", "score", "signal", "waveform", "x", "y"}


@dataclass(frozen=True)
class BindingOptions:
    """The roles that the user specifies; the others are inferred.

    `inputs` and `outputs` are the signals, in the order of net_invoke's parameters. `states` maps each state's input
    to the output that feeds it. A tensor is selected by its signature name, its tensor name, or its index in the file.
    """

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    states: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for parameter, names in (("inputs", self.inputs), ("outputs", self.outputs)):
            if isinstance(names, str):
                raise GenerateError(f"{parameter} is the string {names!r}; expected a list of names: [{names!r}].")
        if not isinstance(self.states, Mapping):
            raise GenerateError(f"states is {self.states!r}; expected a dictionary from input name to output name.")


@dataclass(frozen=True)
class Port:
    """An input or output. `name` is the signature's, or else the tensor's. `index` is as in TFLite Micro's input(i).

    If the file's tensor is float, it is `float_tensor`, and `tensor` is its equivalent in the model's integer core.
    """

    name: str
    index: int
    tensor: Tensor
    float_tensor: Tensor | None = None


@dataclass(frozen=True)
class Binding:
    """The signals in the order of net_invoke's parameters, and each state's (input, output) in the file's order."""

    method: Literal["position", "signature", "options"]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[tuple[Port, Port], ...] = ()


class _BindingError(Exception):
    """The reason that no unique binding exists, as a clause."""


def bind_model(model: Model, options: BindingOptions | None = None) -> Binding:
    """The role of every input and output of `model`. Raises GenerateError if it is ambiguous under `options`."""
    if not model.inputs or not model.outputs:
        raise GenerateError(
            f"The model has {len(model.inputs)} inputs and {len(model.outputs)} outputs; expected at least one of each."
        )
    signature = next((signature for signature in model.signatures if signature.subgraph_index == 0), None)
    inputs, has_input_names = _list_ports(model, model.inputs, signature.inputs if signature else ())
    outputs, has_output_names = _list_ports(model, model.outputs, signature.outputs if signature else ())
    inputs = [_quantize_port(port, model, find_integer_input) for port in inputs]
    outputs = [_quantize_port(port, model, find_integer_output) for port in outputs]
    has_signature = has_input_names and has_output_names
    try:
        if options and (options.inputs or options.outputs or options.states):
            return _bind_by_options(inputs, outputs, options, has_signature)
        if any(other is not signature for other in model.signatures):
            keys = ", ".join(repr(other.key) for other in model.signatures)
            raise _BindingError(f"it has the signatures {keys}, and only the first subgraph can be compiled")
        if has_signature:
            return Binding("signature", *_infer_roles(inputs, outputs))
        if signature and len(inputs) + len(outputs) > 2:
            raise _BindingError(f"the signature {signature.key!r} does not match the subgraph's inputs and outputs")
        return _bind_by_position(inputs, outputs)
    except _BindingError as error:
        raise GenerateError(
            f"The model's inputs and outputs cannot be bound: {error}.\n"
            f"  Inputs:  {_format_ports(inputs)}\n"
            f"  Outputs: {_format_ports(outputs)}\n"
            "Name each signal with --input NAME or --output NAME, and each state with --state INPUT=OUTPUT "
            "(in Python: inputs, outputs and states)."
        ) from None


def name_parameters(direction: Literal["input", "output"], signals: Sequence[Port]) -> dict[str, Port]:
    """`signals` keyed by their parameter names in net_invoke: `direction`, with an index if there are several."""
    return {direction if len(signals) == 1 else f"{direction}_{index}": port for index, port in enumerate(signals)}


def _list_ports(model: Model, tensors: Sequence[Tensor], entries: Sequence[tuple[str, int]]) -> tuple[list[Port], bool]:
    """The ports of `tensors`, and whether the signature's `entries` match them and so give their names and order."""
    ports = [Port(tensor.name, index, tensor) for index, tensor in enumerate(tensors)]
    tensor_indices = {tensor: index for index, tensor in enumerate(model.tensors)}
    if sorted(index for _, index in entries) != sorted(tensor_indices[tensor] for tensor in tensors):
        return ports, False
    # One tensor can be several outputs, so entries and ports are matched in a stable order of tensor index.
    ports.sort(key=lambda port: tensor_indices[port.tensor])
    matches = dict(zip(sorted(range(len(entries)), key=lambda entry: entries[entry][1]), ports, strict=True))
    return [Port(name, matches[entry].index, matches[entry].tensor) for entry, (name, _) in enumerate(entries)], True


def _quantize_port(
    port: Port, model: Model, find_integers: Callable[[Sequence[Operator[Tensor]], Tensor], Tensor | None]
) -> Port:
    """`port` as a tensor of the integer core of `model`, if it is float and `find_integers` finds an equivalent."""
    integers = find_integers(model.operators, port.tensor) if port.tensor.dtype == "float32" else None
    return port if integers is None else Port(port.name, port.index, integers, port.tensor)


def _bind_by_position(inputs: Sequence[Port], outputs: Sequence[Port]) -> Binding:
    if len(inputs) != len(outputs):
        raise _BindingError(
            f"it has {len(inputs)} inputs and {len(outputs)} outputs, and with no signature output n feeds input n"
        )
    states = tuple(zip(inputs[1:], outputs[1:], strict=True))
    for state_input, state_output in states:
        if state_input.tensor.shape != state_output.tensor.shape:
            raise _BindingError(
                f"with no signature, output {state_output.index}, {_format_ports([state_output])}, must have the shape "
                f"of input {state_input.index}, {_format_ports([state_input])}"
            )
    return Binding("position", (inputs[0],), (outputs[0],), states)


def _bind_by_options(
    inputs: Sequence[Port], outputs: Sequence[Port], options: BindingOptions, has_signature: bool
) -> Binding:
    signal_inputs = tuple(_find_port(inputs, name, "input") for name in options.inputs)
    signal_outputs = tuple(_find_port(outputs, name, "output") for name in options.outputs)
    states = [
        (_find_port(inputs, input_name, "input"), _find_port(outputs, output_name, "output"))
        for input_name, output_name in options.states.items()
    ]
    for state_input, state_output in states:
        if state_input.tensor.size != state_output.tensor.size:
            raise _BindingError(
                f"output {_format_ports([state_output])} cannot feed input {_format_ports([state_input])}, "
                "whose size differs"
            )
    bound_inputs = [*signal_inputs, *(port for port, _ in states)]
    # An output may be a signal and also feed states.
    bound_outputs = {*signal_outputs, *(port for _, port in states)}
    for direction, ports in (("input", bound_inputs), ("output", signal_outputs)):
        if repeated := [port for port in ports if ports.count(port) > 1]:
            raise _BindingError(f"the options name {direction} {repeated[0].name!r} more than once")

    unbound_inputs = [port for port in inputs if port not in bound_inputs]
    unbound_outputs = [port for port in outputs if port not in bound_outputs]
    # The order of the outputs identifies the signal only in a signature whose first output is not a known state.
    is_ordered = has_signature and outputs[0] in unbound_outputs
    if not signal_outputs and not is_ordered and len(unbound_outputs) > 1:
        raise _BindingError(f"any of the outputs {_format_ports(unbound_outputs)} could be the signal")
    signal_inputs, signal_outputs, inferred_states = _infer_roles(
        unbound_inputs, unbound_outputs, signal_inputs, signal_outputs
    )
    return Binding("options", signal_inputs, signal_outputs, _sort_states([*states, *inferred_states]))


def _find_port(ports: Sequence[Port], name: str, direction: str) -> Port:
    matches = (
        [port for port in ports if port.name == name]
        or [port for port in ports if port.tensor.name == name]
        or [port for port in ports if str(port.index) == str(name)]
    )
    if not matches:
        raise _BindingError(f"no {direction} is named {name!r}")
    if len(matches) > 1:
        indices = " or ".join(str(port.index) for port in matches)
        raise _BindingError(f"{len(matches)} {direction}s are named {name!r}, so select one by its index, {indices}")
    return matches[0]


def _infer_roles(
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    signal_inputs: tuple[Port, ...] = (),
    signal_outputs: tuple[Port, ...] = (),
) -> tuple[tuple[Port, ...], tuple[Port, ...], tuple[tuple[Port, Port], ...]]:
    """The signal inputs, signal outputs and states, given the unbound `inputs` and `outputs` and the known signals."""
    inferred_outputs = () if signal_outputs else (_choose_signal_output(inputs, outputs),)
    states: dict[Port, Port] = {}
    for output in outputs:
        if output not in inferred_outputs:
            state_input = _find_state_input(inputs, output)
            if states.setdefault(state_input, output) != output:
                raise _BindingError(
                    f"outputs {states[state_input].name!r} and {output.name!r} both match input {state_input.name!r}"
                )
    inferred_inputs = tuple(port for port in inputs if port not in states)
    if signal_inputs and inferred_inputs:
        raise _BindingError(f"no output feeds {_format_ports(inferred_inputs)}, which --input does not name")
    if not signal_inputs and len(inferred_inputs) != 1:
        raise _BindingError(f"{len(inferred_inputs)} inputs are not states; expected 1, the signal")
    if states:
        _check_names([*inferred_inputs, *inferred_outputs], [*states, *states.values()])
    return signal_inputs or inferred_inputs, signal_outputs or inferred_outputs, _sort_states(list(states.items()))


def _choose_signal_output(inputs: Sequence[Port], outputs: Sequence[Port]) -> Port:
    """The first of `outputs`, unless its name marks it as a state; then the only one that is not so marked."""
    if not outputs:
        raise _BindingError("every output feeds a state, and none is named as a signal")

    def has_input_counterpart(output: Port) -> bool:
        return any(port.tensor.shape == output.tensor.shape for port in match_name(inputs, output))

    candidates = [port for port in outputs if not has_state_name(port)]
    unmarked = [port for port in candidates if has_signal_name(port) or not has_input_counterpart(port)]
    if len(outputs) == 1 or outputs[0] in unmarked:
        return outputs[0]
    candidates = unmarked or candidates
    if len(candidates) != 1:
        raise _BindingError(f"any of the outputs {_format_ports(candidates or outputs)} could be the signal")
    return candidates[0]


def _find_state_input(inputs: Sequence[Port], output: Port) -> Port:
    """The input with the name and shape of `output`, or if none has its name, the only one with its shape."""
    named = match_name(inputs, output)
    matches = [port for port in named or inputs if port.tensor.shape == output.tensor.shape]
    if len(matches) > 1:
        raise _BindingError(f"output {output.name!r} could feed any of the inputs {_format_ports(matches)}")
    if not matches and named:
        raise _BindingError(
            f"output {_format_ports([output])} has the name but not the shape of {_format_ports(named)}"
        )
    if not matches:
        raise _BindingError(f"output {_format_ports([output])} matches no unbound input by name or shape")
    return matches[0]


def _check_names(signals: Sequence[Port], states: Sequence[Port]) -> None:
    """Reject inferred roles that the names contradict, as when a model returns its state before its signal."""
    for port in signals:
        if has_state_name(port):
            raise _BindingError(f"{port.name!r} would be the signal, but its name suggests a state")
    for port in states:
        if has_signal_name(port):
            raise _BindingError(f"{port.name!r} would be a state, but its name suggests a signal")


def match_name(inputs: Sequence[Port], output: Port) -> list[Port]:
    """The inputs with the name of `output`, or else with its stem: "h_in" matches "h_out" and "next_h"."""
    stem = _get_stem(output.name)
    # A number alone is no evidence: Keras numbers inputs from input_1, and outputs from output_0.
    has_word = not all(word.isdigit() for word in stem)
    return [port for port in inputs if port.name == output.name] or [
        port for port in inputs if has_word and _get_stem(port.name) == stem
    ]


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+|[^\x00-\x7f]+", name)]


def _get_stem(name: str) -> list[str]:
    return [word for word in _split_words(name) if word not in _DIRECTION_WORDS | _TIME_WORDS]


def has_state_name(port: Port) -> bool:
    """Whether a word of the name denotes a state, as in "state_h" and "hiddenIn"."""
    return any(word.removesuffix("s") in _STATE_WORDS for word in _split_words(port.name))


def has_signal_name(port: Port) -> bool:
    """Whether the whole name denotes a signal: "audio_in" and "output" do, "audio_buffer" and "output_1" do not."""
    words = [word.removesuffix("s") for word in _split_words(port.name)]
    return bool(words) and all(word in _DIRECTION_WORDS | _SIGNAL_WORDS for word in words)


def _sort_states(states: Sequence[tuple[Port, Port]]) -> tuple[tuple[Port, Port], ...]:
    return tuple(sorted(states, key=lambda state: state[0].index))


def _format_ports(ports: Sequence[Port]) -> str:
    return ", ".join(f"{port.name!r} {list(port.tensor.shape)}" for port in ports)
