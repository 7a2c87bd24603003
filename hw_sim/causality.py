"""The causality budget: equation 2 of the ARN paper, term by term."""

from dataclasses import dataclass

from boards import Latency
from hw_sim.spec import Acoustics

SOUND_CM_PER_US = 0.0343
_MAX_COMPACT_CM = 15


@dataclass(frozen=True)
class Delay:
    """One term of the budget, in microseconds."""

    item: str
    us: float


@dataclass(frozen=True)
class CausalityBudget:
    """The `delays` add up to `primary_us - margin_us`."""

    primary_us: float
    delays: tuple[Delay, ...]
    margin_us: float


def is_compact_plant(primary_us: float) -> bool:
    """Return whether the primary path's first arrival, `primary_us`, is that of an earphone or a headset.

    Its enclosure fixes the microphones' positions, so distance is no remedy for a lack of causality margin.
    """
    return primary_us * SOUND_CM_PER_US < _MAX_COMPACT_CM


def compute_added_latency_samples(latency: Latency, extra_delay_us: float, acoustics: Acoustics | None) -> float:
    """Return `latency` plus `extra_delay_us`, in samples, less the part that the measured secondary path includes."""
    included_us = acoustics.included_us if acoustics else 0.0
    return (latency.total_us + extra_delay_us - included_us) * latency.sample_rate / 1e6


def compute_causality_budget(latency: Latency, extra_delay_us: float, acoustics: Acoustics) -> CausalityBudget:
    """Subtract `latency`, `extra_delay_us` and the delays in `acoustics` from the primary path's first arrival.

    All terms are in microseconds. A negative margin means that the system is not causal.
    """
    delays = (
        Delay("ADC", latency.adc_us),
        Delay("buffering", latency.buffering_us),
        Delay("frame", acoustics.frame_samples * 1e6 / latency.sample_rate),
        Delay("computation", latency.computation_us),
        Delay("DAC", latency.dac_us + latency.hold_us),
        Delay("analog filters", acoustics.electronics_us),
        Delay("extra delay", extra_delay_us),
        Delay("secondary path", acoustics.secondary_us - acoustics.included_us),
    )
    margin_us = acoustics.primary_us - sum(delay.us for delay in delays)
    rounded = tuple(Delay(delay.item, round(delay.us, 3)) for delay in delays)
    return CausalityBudget(round(acoustics.primary_us, 3), rounded, round(margin_us, 3))
