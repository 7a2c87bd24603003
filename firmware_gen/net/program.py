"""The program that a model is lowered to: buffers, and the kernel calls that fill them.

A tensor is a view: an array that holds the address of each of its elements. Operators that only move data rearrange
views at compile time. Nothing is copied until a kernel needs a layout that its view does not have.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from firmware_gen.net.strides import Addresses, find_strides, plan_copy_blocks
from firmware_gen.net.target import Target
from quantize.graph import Tensor

type Storage = Literal["arena", "state", "constant", "input", "output"]

# An address is a buffer's index above these bits, and an offset in elements within them.
_OFFSET_BITS = 32
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array of `size` elements. `index` is its position in `Program.buffers`. Constants have `data`."""

    index: int
    storage: Storage
    c_type: str
    size: int
    element_bytes: int
    data: NDArray[Any] | None = None

    @property
    def size_bytes(self) -> int:
        return self.size * self.element_bytes

    @property
    def dtype(self) -> str:
        return self.c_type.removesuffix("_t")

    @property
    def name(self) -> str:
        """The C array of a constant."""
        return f"net_data_{self.index}"


@dataclass(frozen=True)
class Pointer:
    """An address in `buffer`; `offset` is in elements."""

    buffer: Buffer
    offset: int = 0


@dataclass(frozen=True)
class Step:
    """A call of a kernel. `parameters` specialise its template in c/; without them, it is in net_functions.h."""

    kernel: str
    writes: Mapping[str, Pointer]
    reads: Mapping[str, Pointer]
    estimated_cycles: float
    parameters: Mapping[str, object] | None = None
    integers: Mapping[str, int] = field(default_factory=dict)
    overlap_distances: Mapping[str, int] = field(default_factory=dict)
    """The result may overwrite each of these `reads`, if it starts at least this many bytes before that pointer."""

    @property
    def result(self) -> Buffer:
        return next(iter(self.writes.values())).buffer

    def compute_overlap_distance(self, buffer: Buffer) -> float:
        """The number of bytes by which the result must start before the input `buffer` in order to overlap it."""
        return max(
            self.overlap_distances.get(name, math.inf) - pointer.offset * buffer.element_bytes
            for name, pointer in self.reads.items()
            if pointer.buffer is buffer
        )

    @property
    def buffers(self) -> list[Buffer]:
        return [pointer.buffer for pointer in (*self.writes.values(), *self.reads.values())]


class Program:
    """Collects buffers and steps as the operators are lowered."""

    def __init__(self, target: Target, max_step_cycles: float | None = None) -> None:
        self.target = target
        self.max_step_cycles = max_step_cycles or math.inf
        self.buffers: list[Buffer] = []
        self.steps: list[Step] = []
        self.states: dict[Buffer, Tensor] = {}
        self.initializers: dict[Buffer, str] = {}  # C for the initial value of element i of each state
        self.parameters: dict[Buffer, str] = {}  # the caller's arrays, with their names in net_invoke
        self.views: dict[Tensor, Addresses] = {}
        self._constants: dict[tuple[str, bytes], Pointer] = {}
        self._tables: list[Buffer] = []

    @property
    def constants(self) -> list[Buffer]:
        """The constant buffers in use: the tables that formulas name, and the arrays that steps read."""
        used = {*self._tables, *(buffer for step in self.steps for buffer in step.buffers)}
        return [buffer for buffer in self.buffers if buffer.storage == "constant" and buffer in used]

    def add_table(self, data: NDArray[Any]) -> str:
        """Add the constant `data` for use in a formula, and return its C identifier."""
        self._tables.append(self.add_constant(data).buffer)
        return self._tables[-1].name

    def allocate_buffer(self, dtype: str, size: int, storage: Storage = "arena") -> Pointer:
        """A new buffer of `size` elements of `dtype` in `storage`."""
        self.buffers.append(Buffer(len(self.buffers), storage, f"{dtype}_t", size, np.dtype(dtype).itemsize))
        return Pointer(self.buffers[-1])

    def allocate_tensor(self, tensor: Tensor, storage: Storage = "arena") -> Pointer:
        """A new buffer in `storage`, which becomes the view of `tensor`."""
        pointer = self.allocate_buffer(tensor.dtype, tensor.size, storage)
        self.views[tensor] = make_view(pointer, tensor.shape)
        return pointer

    def add_constant(self, data: NDArray[Any]) -> Pointer:
        """A constant buffer of `data`, flattened. Equal arrays share one."""
        c_type, data = f"{data.dtype}_t", data.ravel()
        key = (c_type, data.tobytes())
        if key not in self._constants:
            self.buffers.append(Buffer(len(self.buffers), "constant", c_type, len(data), data.itemsize, data))
            self._constants[key] = Pointer(self.buffers[-1])
        return self._constants[key]

    def get_view(self, tensor: Tensor) -> Addresses:
        """The address of each element of `tensor`. A constant gets its buffer on first use."""
        if tensor not in self.views and tensor.data is not None:
            self.views[tensor] = make_view(self.add_constant(tensor.data), tensor.shape)
        return self.views[tensor]

    def make_contiguous(self, tensor: Tensor) -> Pointer:
        """A pointer to `tensor` in row-major order. If that needs a copy, the copy becomes its view."""
        pointer = self.gather_view(self.get_view(tensor))
        self.views[tensor] = make_view(pointer, tensor.shape)
        return pointer

    def gather_view(self, view: Addresses) -> Pointer:
        """A pointer to the elements of `view` in row-major order, copied to a new buffer unless contiguous."""
        first = self._get_pointer(view)
        if is_contiguous(view):
            return first
        target = self.allocate_buffer(first.buffer.dtype, view.size)
        self.copy_view(view, target.buffer)
        return target

    def make_strided(self, tensor: Tensor) -> Addresses:
        """A view of `tensor` in one buffer with a constant stride along each axis, copied if necessary."""
        view = self.get_view(tensor)
        if view.min() >> _OFFSET_BITS != view.max() >> _OFFSET_BITS or find_strides(view) is None:
            self.make_contiguous(tensor)
        return self.get_view(tensor)

    def get_strides(self, view: Addresses) -> tuple[Pointer, tuple[int, ...]]:
        """The first element, and the strides in elements, of a transposed or broadcast view from `make_strided`."""
        strides = find_strides(view)
        assert strides is not None
        return self._get_pointer(view), strides

    def copy_view(self, view: Addresses, target: Buffer) -> None:
        """Append the steps that copy `view` to `target` in row-major order: one per source buffer and row length."""
        addresses = view.ravel()
        buffer_indices = addresses >> _OFFSET_BITS
        # The largest source goes first, because only the first can be overwritten in place.
        sources, counts = np.unique(buffer_indices, return_counts=True)
        for index in sources[np.argsort(-counts, kind="stable")]:
            target_offsets = np.flatnonzero(buffer_indices == index)
            source_offsets = addresses[target_offsets] & _OFFSET_MASK
            origin = self.buffers[index]
            # The caller's arrays may be unaligned.
            is_internal = origin.storage != "input" and target.storage != "output"
            for row_bytes, blocks in plan_copy_blocks(target_offsets, source_offsets, target.element_bytes).items():
                self.steps.append(
                    Step(
                        "copy",
                        {"to": Pointer(target)},
                        {"from": Pointer(origin), "block": self.add_constant(blocks)},
                        estimated_cycles=int(blocks[:, 2] @ blocks[:, 5]) * (6 + row_bytes),
                        parameters={
                            "row_bytes": row_bytes,
                            "aligned": is_internal and not (blocks[:, [0, 1, 3, 4, 6, 7]] % 4).any(),
                        },
                        integers={"block_count": len(blocks)},
                        overlap_distances={"from": int((target_offsets - source_offsets).max()) * target.element_bytes},
                    )
                )

    def _get_pointer(self, view: Addresses) -> Pointer:
        address = int(view.flat[0])
        return Pointer(self.buffers[address >> _OFFSET_BITS], address & _OFFSET_MASK)


def make_view(pointer: Pointer, shape: tuple[int, ...]) -> Addresses:
    """The addresses of a row-major array of `shape` that starts at `pointer`."""
    start = (pointer.buffer.index << _OFFSET_BITS) + pointer.offset
    return np.arange(start, start + math.prod(shape), dtype=np.int64).reshape(shape)


def is_contiguous(view: Addresses) -> bool:
    """Whether the addresses in `view` are consecutive in row-major order."""
    return bool((np.diff(view.ravel()) == 1).all())
