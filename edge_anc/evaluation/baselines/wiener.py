"""The Wiener limit: the best causal filter for one noise, with no cap on its gain and an ideal loudspeaker."""

from collections.abc import Callable

import numpy as np
from scipy import fft

from edge_anc.acoustics.metrics import compute_power_spectrum
from edge_anc.acoustics.plant import Plant
from edge_anc.acoustics.responses import compute_spectrum
from edge_anc.arrays import Floats
from edge_anc.design.toeplitz import solve_least_squares

_REGULARIZATION_WEIGHT = 1e-9  # only to keep the equations solvable where the noise or the loudspeaker is silent


def design_wiener_filter(plant: Plant, noise: Floats, tap_count: int) -> Floats:
    """The optimal filter, [loudspeaker][tap_count], on `plant` for the spectrum of `noise`, [sample]."""
    # The padding makes the first and last samples count like the others.
    return design_for_spectrum(plant, lambda size: compute_power_spectrum(np.pad(noise, size), size), tap_count)


def design_for_spectrum(plant: Plant, compute_density: Callable[[int], Floats], tap_count: int) -> Floats:
    """Return the optimal filter, [loudspeaker][tap_count], on `plant`.

    `compute_density` returns the noise's power density on the bins of a real FFT of the given size.
    """
    secondary_path = plant.compute_loop_paths()[0]
    fft_size = 2 * fft.next_fast_len(tap_count + max(plant.primary.shape[-1], secondary_path.shape[-1]), real=True)
    primary, secondary = compute_spectrum(plant.primary, fft_size), compute_spectrum(secondary_path, fft_size)
    density = compute_density(fft_size)
    quadratic = density * np.einsum("smf,tmf->stf", secondary.conj(), secondary)
    quadratic += _REGULARIZATION_WEIGHT * np.abs(quadratic).mean() * np.eye(plant.speaker_count)[..., None]
    linear = density * np.einsum("smf,mf->sf", secondary.conj(), primary)
    uncontrolled = float(np.mean(density * np.sum(np.abs(primary) ** 2, axis=0)))
    return solve_least_squares(quadratic, linear, uncontrolled, np.zeros((plant.speaker_count, tap_count)))
