"""The firmware on a rig, with the board's converters, at the project's maximum level and its coherence."""

import math
from dataclasses import dataclass

from boards import Board, Converter
from edge_anc.acoustics.metrics import power_to_db, scale_to_level
from edge_anc.acoustics.plant import Plant
from edge_anc.arrays import Floats
from edge_anc.evaluation.prediction.settling import Settling, select_period, simulate_until_settled
from edge_anc.rig import Rig
from edge_anc.simulation.loop import Converters, Firmware, Run, Session

_DEFAULT_ADC_NOISE_LSB = 1.0
_MAX_BITS = 16


def add_incoherent_noise(nmse_db: float, coherence: float) -> float:
    """Return `nmse_db` in dB with the uncancellable fraction, 1 - `coherence`, of the noise power added."""
    return float(power_to_db(coherence * 10 ** (nmse_db / 10) + 1 - coherence))


def get_converters(board: Board) -> Converters:
    """Return the converters of `board`, limited to the 16 bits of the firmware's samples.

    Their noise follows `effective_bits`. Without that, the ADC has 1 LSB RMS and the DAC has none.
    """
    adc_bits, dac_bits = min(board.adc.bits, _MAX_BITS), min(board.dac.bits, _MAX_BITS)
    adc_noise_lsb = _compute_noise_lsb(board.adc, adc_bits, _DEFAULT_ADC_NOISE_LSB)
    return Converters(adc_bits, dac_bits, adc_noise_lsb, _compute_noise_lsb(board.dac, dac_bits, 0.0))


def _compute_noise_lsb(converter: Converter, step_bits: int, default_lsb: float) -> float:
    """Return the RMS error of `converter` without its own quantization, in steps of `step_bits` bits."""
    if converter.effective_bits is None:
        return default_lsb
    return 2.0**step_bits * math.sqrt((4.0**-converter.effective_bits - 4.0**-converter.bits) / 12)


@dataclass(frozen=True, eq=False)
class Trial:
    """One noise's run, and its score."""

    run: Run
    nmse_db: float
    settling_s: float
    """The time from boot to the start of `run`."""
    muted: bool
    """The firmware muted the drive at some time since boot."""


@dataclass(frozen=True, eq=False)
class Simulator:
    """A firmware with the plant, converters, noise level and coherence to simulate it in."""

    firmware: Firmware
    plant: Plant
    converters: Converters
    level_dbfs: float
    coherence: float
    has_error_mic: bool = True

    @property
    def is_adapting(self) -> bool:
        return self.firmware.adapts and self.has_error_mic

    @staticmethod
    def from_rig(rig: Rig, firmware: Firmware) -> Simulator:
        """Return the simulator for `firmware` on the nominal plant of `rig`, at the project's maximum level."""
        noise = rig.project.noise
        return Simulator(firmware, rig.nominal, get_converters(rig.board), noise.level_dbfs[1], noise.coherence)

    def boot(self) -> Session:
        """Return a newly initialized controller."""
        return self.firmware.boot(self.converters, error_mic=self.has_error_mic)

    def simulate_trial(self, noise: Floats, pinned_filter: int | None = None) -> Trial:
        """Boot, and simulate `noise` [sample], scaled to `level_dbfs`. `pinned_filter` overrides the selector.

        A firmware that adapts first settles on a part of `noise`, so that the run is that of a locked controller.
        """
        session, noise = self.boot(), scale_to_level(noise, self.level_dbfs)
        if pinned_filter is not None:
            session.set_filter(pinned_filter)
        settling = Settling(())
        if self.is_adapting:
            settling = simulate_until_settled(session, self.plant, select_period(noise, self.plant.sample_rate))
        run = session.simulate(self.plant, noise)
        return Trial(run, self.score_run(run), settling.duration_s, settling.muted_s + run.muted_s > 0)

    def run(self, noise: Floats, pinned_filter: int | None = None) -> Run:
        """Return the run of `simulate_trial` for `noise` and `pinned_filter`."""
        return self.simulate_trial(noise, pinned_filter).run

    def score_run(self, run: Run, *span_s: float) -> float:
        """Return the NMSE of `run` in dB, with the incoherent noise. `span_s` is the optional start and stop time."""
        return add_incoherent_noise(run.compute_nmse_db(*span_s), self.coherence)

    def score_noise(self, noise: Floats, pinned_filter: int | None = None) -> float:
        """Return the NMSE in dB of `simulate_trial` for `noise` and `pinned_filter`."""
        return self.simulate_trial(noise, pinned_filter).nmse_db
