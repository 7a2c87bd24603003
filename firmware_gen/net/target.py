"""The properties of a board's memory for which the kernels are tuned. They never change a result."""

from dataclasses import dataclass

from boards import Board

# Beyond this size, unrolling gains under 1% and only costs flash.
_MAX_LOOP_BYTES = 2048
# For a loop's branches, and for the cache lines that it fills only in part.
_MARGIN_BYTES = 64


@dataclass(frozen=True)
class Target:
    """The defaults are those of a typical microcontroller's flash, an STM32F4's."""

    loop_bytes: int = 1024
    """The code size up to which a loop runs without instruction cache misses."""
    line_bytes: int = 16
    """The size of one read from the memory of the constants."""
    wait_states: int = 5
    """The cycles by which that read stalls the core, if it misses the data cache."""
    data_cache_bytes: int = 128

    def count_steps(self, step_instruction_count: float, other_instruction_count: float) -> int:
        """How many steps of a loop fit the instruction cache beside its other instructions, all of 32 bits."""
        return int(((self.loop_bytes - _MARGIN_BYTES) / 4 - other_instruction_count) // step_instruction_count)

    def estimate_wait_cycles(self, size_bytes: float, pass_count: float) -> float:
        """The stall cycles of `pass_count` sequential passes over `size_bytes` of constants."""
        miss_count = 1 if size_bytes + self.line_bytes <= self.data_cache_bytes else pass_count
        return miss_count * size_bytes / self.line_bytes * self.wait_states

    def estimate_fetch_cycles(self, size_bytes: float, pass_count: float) -> float:
        """The stall cycles of `pass_count` passes over `size_bytes` of code, in the same memory as the constants."""
        return (1 if size_bytes <= self.loop_bytes else pass_count) * size_bytes / self.line_bytes * self.wait_states


def make_target(board: Board | None) -> Target:
    """The target for the slowest regions in which `board` may place code and tables, or the default for None."""
    if board is None:
        return Target()
    code, tables = (
        max(board.get_role_regions(role), key=lambda region: region.wait_states) for role in ("code", "tables")
    )
    # Without an instruction cache, a loop's size does not change the cost of its instructions.
    code_cache = (code.unified_cache or code.code_cache) if code.wait_states else None
    data_cache = tables.unified_cache or tables.data_cache
    return Target(
        min(code_cache.size_bytes, _MAX_LOOP_BYTES) if code_cache else _MAX_LOOP_BYTES,
        tables.line_bytes,
        tables.wait_states,
        data_cache.size_bytes if data_cache else 0,
    )
