"""Runs a compiled network in hw_sim, on a bare core or linked for a board, and measures its cycles and memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from boards import Board, RegionUse, place_sections
from firmware_gen.image import Image, choose_port, link_image
from firmware_gen.image.linking import STACK_RESERVE_BYTES, estimate_section_bytes
from firmware_gen.net import BindingOptions, compile_model, describe_model
from firmware_gen.net.application import generate_application
from firmware_gen.net.binding import Binding, bind_model
from firmware_gen.net.loading import load_model
from firmware_gen.toolchain import cross_compile
from hw_sim.machine import CallResult, Machine

_MAX_INSTRUCTIONS = 4_000_000_000
_STUB_SAMPLE_RATE_HZ = 16_000  # The stub port needs a rate, but its interrupt never runs.


class DeviceModel:
    """A network loaded in `machine`, after net_init. Use `compile_for_core` or `load_image` to create one.

    `addresses` are net_invoke's arguments. `inputs`, `outputs`, `input` and `output` are as in HostModel.
    """

    def __init__(self, machine: Machine, roles: Binding, addresses: Sequence[int], stack_top: int | None) -> None:
        self.machine, self._addresses, self._stack_top = machine, addresses, stack_top
        self.inputs = tuple(port.tensor for port in roles.inputs)
        self.outputs = tuple(port.tensor for port in roles.outputs)
        self.input, self.output = self.inputs[0], self.outputs[0]
        machine.call_function("net_init", addresses[0], stack_top=stack_top)

    @classmethod
    def compile_for_core(
        cls,
        tflite: bytes,
        core: str,
        cc: str | None = None,
        flags: Sequence[str] = (),
        binding: BindingOptions | None = None,
    ) -> Self:
        """The file content `tflite`, compiled for `core` by `cc` with `flags`, in memory without wait states."""
        machine = Machine(cross_compile(compile_model(tflite, binding=binding), core, cc, flags=flags), core)
        roles = bind_model(load_model(tflite), binding)
        sizes = [describe_model(tflite, binding=binding)["ram_bytes"]]
        sizes += [port.tensor.size * np.dtype(port.tensor.dtype).itemsize for port in (*roles.inputs, *roles.outputs)]
        return cls(machine, roles, [machine.allocate_memory(size) for size in sizes], None)

    @classmethod
    def load_image(cls, image: Image, roles: Binding) -> Self:
        """The `image` from `link_model`, which must fit its board, with all its data and its stack in that memory."""
        machine = Machine(image.elf, image.board.core, image.board.memory)
        addresses = [machine.get_symbol_address(symbol) for symbol in generate_application(roles)[1]]
        return cls(machine, roles, addresses, image.board.get_role_regions("stack")[0].end)

    def invoke(self, *values: NDArray[Any]) -> tuple[Any, CallResult]:
        """The output, or a tuple if there are several, and the call's cost. `values` has an array for each input."""
        input_addresses, output_addresses = np.split(self._addresses[1:], [len(self.inputs)])
        for address, array in zip(input_addresses.tolist(), values, strict=True):
            self.machine.write_memory(address, array.tobytes())
        call = self.machine.call_function(
            "net_invoke", *self._addresses, stack_top=self._stack_top, limit_instructions=_MAX_INSTRUCTIONS
        )
        results = tuple(np.empty(tensor.shape, tensor.dtype) for tensor in self.outputs)
        for address, result in zip(output_addresses.tolist(), results, strict=True):
            result.flat = np.frombuffer(self.machine.read_memory(address, result.nbytes), result.dtype)
        return results[0] if len(results) == 1 else results, call

    def measure_worst_case(self) -> tuple[int, int]:
        """The maximum cycles and stack bytes of four calls, each with cold caches: noise twice, minimum and maximum."""
        random = np.random.default_rng(0)
        stimuli = [
            [*random.integers(*tensor.limits, (2, tensor.size)), *(np.full(tensor.size, n) for n in tensor.limits)]
            for tensor in self.inputs
        ]
        calls = []
        for values in zip(*stimuli, strict=True):
            self.machine.flush_caches()
            calls.append(self.invoke(*(x.astype(t.dtype) for x, t in zip(values, self.inputs, strict=True)))[1])
        return max(call.cycles for call in calls), max(call.stack_bytes for call in calls)


@dataclass(frozen=True)
class MemoryUse:
    """The bytes that an image occupies in one memory region, and the parts that it holds."""

    name: str
    kind: str
    used_bytes: int
    size_bytes: int
    holds: tuple[str, ...]


@dataclass(frozen=True)
class ModelTiming:
    """A network on a board. Cycles and stack are None if it does not fit, or if the core is not modelled.

    `reasons` says why the verdict is not "pass". `ram_bytes` includes the signals, the stack and any copied code or
    tables; `flash_bytes` includes the start-up code.
    """

    verdict: Literal["pass", "fail", "not checked"]
    reasons: tuple[str, ...]
    board: str
    core: str
    clock_mhz: float
    worst_cycles: int | None
    worst_ms: float | None
    flash_bytes: int
    ram_bytes: int
    stack_bytes: int | None
    memory: tuple[MemoryUse, ...]


def link_model(tflite: bytes, board: Board, cc: str | None = None, binding: BindingOptions | None = None) -> Image:
    """The file content `tflite`, tuned to `board`, compiled by `cc` and linked with a minimal application."""
    application, _ = generate_application(bind_model(load_model(tflite), binding))
    port = choose_port(board.model_copy(update={"port": None}), _STUB_SAMPLE_RATE_HZ, 1, 1)
    library = compile_model(tflite, binding=binding, board=board)
    return link_image(application, port, _apply_default_placement(board), _STUB_SAMPLE_RATE_HZ, library, cc)


def _apply_default_placement(board: Board) -> Board:
    """`board` with code and tables in flash, where a link without section attributes leaves an exported library.

    A role whose placement does not list the flash is unchanged.
    """
    if board.sdk == "teensy-audio":  # Teensyduino's linker script copies .text and .rodata to RAM.
        return board
    flash_roles = [role for role in ("code", "tables") if board.flash in board.get_role_regions(role)]
    placement = board.placement.model_copy(update=dict.fromkeys(flash_roles, (board.flash.name,)))
    return board.model_copy(update={"placement": placement})


def time_model(
    tflite: bytes, board: Board, cc: str | None = None, binding: BindingOptions | None = None
) -> ModelTiming:
    """Link the file content `tflite` for `board` with the compiler `cc`, and measure one call of net_invoke."""
    image = link_model(tflite, board, cc, binding)
    section_bytes = estimate_section_bytes(image.elf, board)
    cycles = stack_bytes = None
    uses = place_sections(image.board, section_bytes, STACK_RESERVE_BYTES)
    if board.is_core_modelled and not any(use.shortfall_bytes for use in uses):
        cycles, stack_bytes = DeviceModel.load_image(
            image, bind_model(load_model(tflite), binding)
        ).measure_worst_case()
        uses = place_sections(image.board, section_bytes, stack_bytes)
    failures = [_describe_shortfall(use, board) for use in uses if use.shortfall_bytes]
    reasons = failures if board.is_core_modelled else [*failures, _describe_unmodelled_core(board)]
    return ModelTiming(
        verdict="fail" if failures else "pass" if board.is_core_modelled else "not checked",
        reasons=tuple(reasons),
        board=board.name,
        core=board.core,
        clock_mhz=board.clock_mhz,
        worst_cycles=cycles,
        worst_ms=None if cycles is None else round(cycles / board.clock_mhz / 1000, 6),
        flash_bytes=sum(use.used_bytes for use in uses if use.region.kind == "flash"),
        ram_bytes=sum(use.used_bytes for use in uses if use.region.kind == "ram"),
        stack_bytes=stack_bytes,
        memory=tuple(
            MemoryUse(use.region.name, use.region.kind, use.used_bytes, use.region.size_bytes, use.roles)
            for use in uses
        ),
    )


def _describe_shortfall(use: RegionUse, board: Board) -> str:
    remedy = "fewer weights" if use.region.kind == "flash" else "smaller activations"
    return (
        f"The model does not fit {board.name}: it needs {use.used_bytes:,} bytes of {use.region.name}, which has "
        f"{use.region.size_bytes:,}. Use a model with {remedy}, or a board with more memory."
    )


def _describe_unmodelled_core(board: Board) -> str:
    return (
        f"hw_sim has no model of the core {board.core}, so cycles and stack depth are not checked, and the code size "
        "is an estimate. Time net_invoke on the board."
    )
