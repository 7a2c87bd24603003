"""A board's latency from microphone to loudspeaker.

The DAC is latched at a fixed phase, one block after the block's last sample was taken, however early the drive is
ready. So the latency depends on the board and the rate alone, and never on the clock or the firmware.
"""

from dataclasses import dataclass

from boards.errors import BoardError
from boards.schema import Board


@dataclass(frozen=True)
class Latency:
    """The components of a board's latency, in microseconds. They add up to `total_us`."""

    sample_rate: float
    adc_us: float  # decimation filter and conversion
    buffering_us: float  # filling a block, serial FIFOs, and the driver's part of the block's period
    computation_us: float  # the window in which the interrupt must finish; zero or less if the converters fill it
    dac_us: float  # transfer, then settling or interpolation filter
    hold_us: float  # a zero-order hold delays the signal by half a period

    @property
    def total_us(self) -> float:
        return self.adc_us + self.buffering_us + self.computation_us + self.dac_us + self.hold_us

    @property
    def total_samples(self) -> float:
        return round(self.total_us * self.sample_rate / 1e6, 9)


def compute_latency(board: Board, sample_rate: float, input_count: int = 1, output_count: int = 1) -> Latency:
    """Return the latency of `board` at `sample_rate` Hz, by component.

    `input_count` and `output_count` are ADC and DAC channels. More channels shorten `computation_us`, and leave the
    total unchanged.
    """
    if not sample_rate > 0:
        raise BoardError(f"sample_rate is {sample_rate} Hz; expected a value above 0.")
    period_us = 1e6 / sample_rate
    conversion_us, transfer_us = input_count * board.adc.transfer_us, output_count * board.dac.transfer_us
    audio, filter_samples = board.audio, board.adc.delay_samples + board.dac.delay_samples
    # A negative fifo_samples shortens both converters' filters in proportion, so that no component is negative.
    filter_scale = 1 + audio.fifo_samples / filter_samples if audio.fifo_samples < 0 else 1
    return Latency(
        sample_rate=sample_rate,
        adc_us=board.adc.delay_us + filter_scale * board.adc.delay_samples * period_us + conversion_us,
        buffering_us=(audio.block_samples - 1 + max(0, audio.fifo_samples) + audio.reserved_samples) * period_us,
        computation_us=(audio.block_samples - audio.reserved_samples) * period_us - conversion_us - transfer_us,
        dac_us=board.dac.delay_us + filter_scale * board.dac.delay_samples * period_us + transfer_us,
        hold_us=period_us / 2 if audio.dac_holds else 0.0,
    )
