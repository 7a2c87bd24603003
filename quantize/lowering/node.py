"""An ONNX node with its inputs resolved to values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from quantize.errors import QuantizeError
from quantize.lowering.builder import Constant, Value, View


@dataclass(frozen=True)
class Node:
    """`kind` is the ONNX op_type. An omitted optional input is None."""

    kind: str
    inputs: tuple[Value | None, ...]
    attributes: Mapping[str, Any]
    output_count: int
    opset: int

    def has_input(self, index: int) -> bool:
        """Whether the optional input `index` is present."""
        return index < len(self.inputs) and self.inputs[index] is not None

    def get_input(self, index: int) -> Value:
        """Input `index`, which must be present."""
        value = self.inputs[index]
        if value is None:
            raise QuantizeError(f"its input {index} is missing")
        return value

    def get_activation(self, index: int = 0) -> View:
        """Input `index`, which must depend on the model's input."""
        value = self.get_input(index)
        if not isinstance(value, View):
            raise QuantizeError(f"its input {index} must be computed from the model's input, but is a constant")
        return value

    def get_constant(self, index: int) -> Constant:
        """Input `index`, which must be a constant."""
        value = self.get_input(index)
        if not isinstance(value, Constant):
            raise QuantizeError(
                f"its input {index} must be a constant, but depends on the model's input. Fix it at export"
            )
        return value

    def get_integers(self, index: int, attribute: str) -> list[int] | None:
        """The list that newer operator sets pass as input `index` and older ones as `attribute`, or None."""
        if self.has_input(index):
            return [int(number) for number in self.get_constant(index).data.ravel()]
        return list(self.attributes[attribute]) if attribute in self.attributes else None

    def get_axis(self, default: int) -> int:
        """The attribute `axis`, or `default`, counted from the first axis of input 0."""
        return int(self.attributes.get("axis", default)) % len(self.get_input(0).shape)

    def require_attribute(self, attribute: str, *allowed: Any) -> None:
        """Raise QuantizeError unless `attribute` has one of the `allowed` values. The first is ONNX's default."""
        found = self.attributes.get(attribute, allowed[0])
        if found not in allowed:
            raise QuantizeError(f"it has {attribute} = {found}, and only {' or '.join(map(str, allowed))} is supported")
