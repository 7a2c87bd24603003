"""Runs a model's generated C on the host, on NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_gen.errors import GenerateError
from firmware_gen.net.binding import BindingOptions, bind_model
from firmware_gen.net.compiler import compile_model
from firmware_gen.net.loading import load_model
from firmware_gen.toolchain import allocate_state, load_host_library


class HostModel:
    """The generated C of the file content `tflite`, compiled for the host by `cc` (default: the bundled compiler).

    State persists between calls. The tensors `inputs` and `outputs` give each signal's shape, dtype, scale and zero
    point; `input` and `output` are the first of each. `binding` is as for `compile_model`.
    """

    def __init__(self, tflite: bytes, cc: str | None = None, *, binding: BindingOptions | None = None) -> None:
        self._library = load_host_library(compile_model(tflite, binding=binding), cc, state=("net.h", "net_t"))
        self._state = allocate_state(self._library)
        roles = bind_model(load_model(tflite), binding)
        self.inputs = tuple(port.tensor for port in roles.inputs)
        self.outputs = tuple(port.tensor for port in roles.outputs)
        self.input, self.output = self.inputs[0], self.outputs[0]
        self.reset()

    def reset(self) -> None:
        """Restore the initial value of every state."""
        self._library.net_init(self._state.ctypes)

    def invoke(self, *values: NDArray[Any]) -> Any:
        """The output array, or a tuple if there are several, for `values`: one array of each input's size and dtype."""
        results = self._invoke_once(values)
        return results[0] if len(results) == 1 else results

    def run(self, *sequences: NDArray[Any]) -> Any:
        """As `invoke`, once for each step: `sequences` and the results have a leading step axis."""
        step_counts = [len(sequence) for sequence in sequences]
        if len(set(step_counts)) != 1:
            raise GenerateError(f"sequences have the lengths {step_counts}; expected one for each input, all equal.")
        steps = [self._invoke_once(values) for values in zip(*sequences, strict=True)]
        results = tuple(
            np.array([step[index] for step in steps], tensor.dtype).reshape(len(steps), *tensor.shape)
            for index, tensor in enumerate(self.outputs)
        )
        return results[0] if len(results) == 1 else results

    def _invoke_once(self, values: Sequence[NDArray[Any]]) -> tuple[NDArray[Any], ...]:
        if len(values) != len(self.inputs):
            raise GenerateError(f"values has {len(values)} arrays; expected {len(self.inputs)}, one for each input.")
        for array, tensor in zip(values, self.inputs, strict=True):
            if array.dtype != tensor.dtype or array.size != tensor.size:
                raise GenerateError(
                    f"values has {array.size} elements of {array.dtype}; "
                    f"expected {tensor.size} of {tensor.dtype} for {tensor.name!r}."
                )
        results = tuple(np.empty(tensor.shape, tensor.dtype) for tensor in self.outputs)
        arrays = (self._state, *map(np.ascontiguousarray, values), *results)
        self._library.net_invoke(*(array.ctypes for array in arrays))
        return results
