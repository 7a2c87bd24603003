"""The polyphase filter that converts the reference to the sample rate of a user's classifier."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from firmware_gen.controller.constants import round_to_int64

MAX_TABLE_SIZE = 2**15
_TAP_BITS = 15  # as in anc_input.c
# Flat to 0.42 of the lower rate, and 70 dB down from 0.56 of it.
_LENGTH_PERIODS, _CUTOFF, _KAISER_BETA = 32, 0.49, 7.0
_CYCLES_PER_TAP = 10


@dataclass(frozen=True)
class RateConversion:
    """Multiplies the sample rate by `ratio`. A ratio of 1 passes the samples unchanged."""

    ratio: Fraction

    @property
    def tap_count(self) -> int:
        """The input samples that one output depends on."""
        return 1 if self.ratio == 1 else math.ceil(_LENGTH_PERIODS / min(self.ratio, Fraction(1)))

    @property
    def table_size(self) -> int:
        """The taps of all phases."""
        return self.ratio.numerator * self.tap_count

    @property
    def cycles_per_output(self) -> int:
        """On a Cortex-M4, about."""
        return 0 if self.ratio == 1 else _CYCLES_PER_TAP * self.tap_count

    def count_input_samples(self, output_count: int) -> int:
        """Return the number of samples that yield the first `output_count` outputs."""
        return self.tap_count + math.floor((output_count - 1) / self.ratio)

    def list_macros(self) -> dict[str, int]:
        """Return the ANC_INPUT_ macros of the conversion, without that prefix."""
        return {
            "RESAMPLES": int(self.ratio != 1),
            "INTERPOLATION": self.ratio.numerator,
            "DECIMATION": self.ratio.denominator,
            "PHASE_TAPS": self.tap_count,
        }

    def compute_taps(self) -> NDArray[np.int64]:
        """Return [phase][tap] of a Kaiser-windowed sinc in Q15, with the oldest sample's tap first."""
        bandwidth = 2 * _CUTOFF * min(float(self.ratio), 1)
        times = (np.arange(self.table_size) - (self.table_size - 1) / 2) / self.ratio.numerator
        response = bandwidth * np.sinc(bandwidth * times) * np.kaiser(self.table_size, _KAISER_BETA)
        return round_to_int64(2**_TAP_BITS * response.reshape(self.tap_count, -1).T[:, ::-1])
