"""The simulated memory's contents, shared by every emulator that is attached to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray
from unicorn import UC_PROT_EXEC, UC_PROT_READ, UC_PROT_WRITE
from unicorn.unicorn_py3.unicorn import Uc

from boards import Region
from hw_sim.elf import Program
from hw_sim.errors import SimulationError

PAGE_BYTES = 4096
DATA = UC_PROT_READ | UC_PROT_WRITE
CODE = UC_PROT_READ | UC_PROT_EXEC

# A Cortex-M can run code and hold data anywhere in here.
_SCRATCH = range(0x6A00_0000, 0xA000_0000)
_GUARD_BYTES = 1 << 20
_HEAP_BYTES = 1 << 24
_SYSTEM_CONTROL_SPAN = (0xE000_0000, 0xE010_0000, DATA)  # every Cortex-M's NVIC, SysTick and DWT


@dataclass(frozen=True)
class _Block:
    start: int
    end: int
    data: NDArray[np.uint8]
    spans: tuple[tuple[int, int, int], ...]  # start, end, permissions


class AddressSpace:
    """The board's `regions` and the sections of `program`, loaded at both their run and load addresses."""

    def __init__(self, program: Program, regions: Sequence[Region]) -> None:
        self._blocks: list[_Block] = []
        self._emulators: list[Uc] = []
        requested = [(r.origin, r.end, UC_PROT_READ if r.kind == "flash" else DATA) for r in regions]
        for section in program.sections:
            if regions and not any(region.origin <= section.address < region.end for region in regions):
                raise SimulationError(
                    f"The ELF's section {section.name} is at {section.address:#010x}, where the board has no memory. "
                    "Link it for this board."
                )
            # Only pages with code are executable, because unicorn checks every store to those for changed code.
            permissions = (DATA if section.writable else UC_PROT_READ) | CODE * (section in program.code_sections)
            requested.append((section.address, section.address + section.size_bytes, permissions))
            requested.append((section.load_address, section.load_address + section.size_bytes, UC_PROT_READ))
        if program.architecture == "Arm":
            requested.append(_SYSTEM_CONTROL_SPAN)
        if (
            not regions
            and program.find_symbol("_sbrk", "sbrk")
            and (heap := program.find_symbol("end", "_end", "__end__"))
        ):
            requested.append((heap.address, min(heap.address + _HEAP_BYTES, 1 << 32), DATA))
        self._map_spans(requested)
        for section in program.sections:
            self.write_memory(section.load_address, section.data)
        for section in program.sections:
            self.write_memory(section.address, section.data)

    def attach_emulator(self, emulator: Uc) -> None:
        """Map all present and future memory into `emulator`."""
        self._emulators.append(emulator)
        for block in self._blocks:
            _map_into_emulator(block, emulator)

    def allocate_memory(self, size_bytes: int, permissions: int = DATA) -> int:
        """Map `size_bytes` of zeroed memory with unicorn `permissions`, and return its address.

        Unmapped guard areas surround it, so an overrun faults.
        """
        address = _SCRATCH.start
        for block in sorted(self._blocks, key=lambda block: block.start):
            if block.start - _GUARD_BYTES < address + size_bytes and address < block.end + _GUARD_BYTES:
                address = block.end + _GUARD_BYTES
        if address + size_bytes > _SCRATCH.stop:
            raise SimulationError(f"The simulated address space has no capacity for {size_bytes:,} more bytes.")
        self._map_spans([(address, address + max(size_bytes, 1), permissions)])
        return address

    def view_memory(self, address: int, size_bytes: int) -> NDArray[np.uint8]:
        """Return a writable uint8 view of `size_bytes` at `address`, or raise SimulationError if any is unmapped."""
        data = self.view_block_tail(address)[:size_bytes]
        if len(data) != size_bytes:
            raise SimulationError(f"There is no memory for {size_bytes:,} bytes at {address:#010x}.")
        return data

    def view_block_tail(self, address: int) -> NDArray[np.uint8]:
        """Return a uint8 view from `address` to the end of its block; empty if `address` is unmapped."""
        for block in self._blocks:
            if block.start <= address < block.end:
                return block.data[address - block.start :]
        return np.zeros(0, np.uint8)

    def write_memory(self, address: int, data: bytes) -> None:
        """Copy `data` to `address`, regardless of permissions."""
        self.view_memory(address, len(data))[:] = np.frombuffer(data, np.uint8)

    def _map_spans(self, requested: list[tuple[int, int, int]]) -> None:
        requested = [
            (start - start % PAGE_BYTES, end + -end % PAGE_BYTES, span_permissions)
            for start, end, span_permissions in requested
        ]
        occupied = [(block.start, block.end) for block in self._blocks]
        spans = []
        for start, end in pairwise(sorted({edge for span in (*requested, *occupied) for edge in span[:2]})):
            permissions = 0
            if not any(low <= start < high for low, high in occupied):
                for low, high, span_permissions in requested:
                    permissions |= span_permissions * (low <= start < high)
            spans.append((start, end, permissions))
        for mapped, group in groupby(spans, key=lambda span: span[2] != 0):
            if mapped:
                contiguous = tuple(group)
                start, end = contiguous[0][0], contiguous[-1][1]
                self._blocks.append(_Block(start, end, np.zeros(end - start, np.uint8), contiguous))
                for emulator in self._emulators:
                    _map_into_emulator(self._blocks[-1], emulator)


def _map_into_emulator(block: _Block, emulator: Uc) -> None:
    for start, end, permissions in block.spans:
        emulator.mem_map_ptr(start, end - start, permissions, block.data.ctypes.data + start - block.start)
