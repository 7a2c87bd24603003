"""Selects an image's drivers, and gives the addresses of its input and output samples."""

from dataclasses import dataclass
from pathlib import Path

from boards import Board, compute_latency
from firmware_gen.sources import Sources, read_sources, render_template

PORTS_DIRECTORY = Path(__file__).with_name("ports")
CONSOLE_BAUD = 115_200
# The timer divides its clock by a whole number. A rate 50 ppm off is harmless; 1% off loses most of the reduction.
_RATE_TOLERANCE = 300e-6


@dataclass(frozen=True)
class SampleChannels:
    """Consecutive channels of 16-bit words, `stride_bytes` apart, from an address or a symbol."""

    address: int | str
    channel_count: int
    stride_bytes: int = 2
    bits: int = 16
    unsigned: bool = False


@dataclass(frozen=True)
class FlashDriver:
    """The addresses that a port can erase and program, and the units in which it does."""

    addresses: range
    erase_bytes: int
    program_bytes: int
    program_stall_us: int | None = None
    """The typical time to program one unit, if that is short enough to play audio meanwhile."""


@dataclass(frozen=True)
class Port:
    """A board's drivers: their sources, the audio interrupt's number, and the sample registers."""

    sources: Sources  # all that port.h declares, but for app_sample
    irq: int
    inputs: SampleChannels
    outputs: SampleChannels
    why_not_flashable: str | None = None
    console_irq: int | None = None
    flash: FlashDriver | None = None


@dataclass(frozen=True)
class _Chip:
    clock_mhz: int
    timer_mhz: int
    crystals_mhz: range
    irq: int
    adc_data: int
    dac_data: int
    flash: FlashDriver
    prefetch: bool = True  # whether the port enables the flash's prefetch


_CHIPS = {
    "stm32f407": _Chip(
        168,
        84,
        range(4, 27),
        irq=18,
        adc_data=0x4001_203C,
        dac_data=0x4000_7408,
        flash=FlashDriver(range(0x0802_0000, 0x0810_0000), 128 * 1024, 4, program_stall_us=16),
        prefetch=False,
    ),
    "stm32g474": _Chip(
        170,
        170,
        range(4, 49, 4),
        irq=18,
        adc_data=0x5000_0080,
        dac_data=0x5000_0808,
        flash=FlashDriver(range(0x0800_0000, 0x0808_0000), 2048, 8),
    ),
}
_STM32_INPUTS, _STM32_OUTPUTS = 4, 2
_STM32_TIMER = 0x4000_0000
_STM32_CONSOLE_IRQ = 38


def choose_port(board: Board, sample_rate: int, input_count: int, output_count: int) -> Port:
    """Return the board's port if it supports `sample_rate` Hz and the channel counts, or else the timing stub."""
    limitation = _find_limitation(board, sample_rate, input_count, output_count)
    if limitation or not board.port:
        sources = read_sources(PORTS_DIRECTORY, "port_memory.c")
        return Port(
            sources, 0, SampleChannels("port_adc", input_count), SampleChannels("port_dac", output_count), limitation
        )
    chip = _CHIPS[board.port]
    return Port(
        read_sources(
            PORTS_DIRECTORY, "port_stm32.c", "port_stm32_flash.c", "stm32.h", f"{board.port}.c", f"{board.port}.h"
        ),
        chip.irq,
        SampleChannels(chip.adc_data, input_count, stride_bytes=4, bits=12, unsigned=True),
        SampleChannels(chip.dac_data, output_count, stride_bytes=12, bits=12, unsigned=True),
        console_irq=_STM32_CONSOLE_IRQ,
        flash=chip.flash,
    )


def apply_port_settings(board: Board) -> Board:
    """Return `board` without flash prefetch if its port leaves that off, so that the image is timed as it runs."""
    if board.port is None or _CHIPS[board.port].prefetch:
        return board
    memory = tuple(region.model_copy(update={"prefetch": False}) for region in board.memory)
    return board.model_copy(update={"memory": memory})


def generate_port_sources(port: Port, board: Board, sample_rate: int, baud: int) -> Sources:
    """Return the port's sources, port.h, the start-up code, and a header for `sample_rate` Hz and `baud`."""
    config = render_template(
        PORTS_DIRECTORY / "port_config.h.j2", port=port, board=board, sample_rate=sample_rate, baud=baud
    )
    return (
        read_sources(PORTS_DIRECTORY, "port.h", "port_sections.h", "startup.c")
        | port.sources
        | {"port_config.h": config}
    )


def can_timer_generate_rate(timer_mhz: float, sample_rate: int, bits: int = 32) -> bool:
    """Return whether a counter of `bits` bits at `timer_mhz` can generate `sample_rate` Hz within 300 ppm."""
    ticks = timer_mhz * 1e6 / sample_rate
    return round(ticks) <= 1 << bits and abs(round(ticks) / ticks - 1) <= _RATE_TOLERANCE


def _find_limitation(board: Board, sample_rate: int, input_count: int, output_count: int) -> str | None:
    if not board.is_core_modelled:
        return f"no image is built for the core {board.core}: use the library in src/ from its SDK"
    if board.port is None:
        return f"{board.name} has no port: use the library in src/ from its SDK"
    chip = _CHIPS[board.port]
    max_inputs, max_outputs = min(board.adc.channels, _STM32_INPUTS), min(board.dac.channels, _STM32_OUTPUTS)
    if input_count > max_inputs or output_count > max_outputs:
        return (
            f"the rig has {input_count} microphones and {output_count} loudspeakers, "
            f"and {board.name} has {max_inputs} ADC and {max_outputs} DAC channels"
        )
    if board.core != "cortex-m4" or board.clock_mhz != chip.clock_mhz:
        return f"the {board.port} port is only for a cortex-m4 at {chip.clock_mhz} MHz"
    if board.crystal_mhz not in chip.crystals_mhz:
        return f"the {board.port} port needs crystal_mhz to be one of {', '.join(map(str, chip.crystals_mhz))}"
    devices = [range(region.origin, region.end) for region in board.memory if region.kind == "peripheral"]
    for address in (_STM32_TIMER, chip.adc_data, chip.dac_data):
        if not any(address in device for device in devices):
            return f'the {board.port} port needs a memory of kind "peripheral" that holds {address:#010x}'
    if board.audio.block_samples != 1 or board.audio.fifo_samples or not board.audio.dac_holds:
        return f"the {board.port} port takes one sample at a time, which is not what [audio] describes"
    window_us = compute_latency(board, sample_rate, input_count, output_count).computation_us
    if not can_timer_generate_rate(chip.timer_mhz, sample_rate) or window_us <= 0:
        return f"the {board.port} port cannot sample at {sample_rate} Hz"
    return None
