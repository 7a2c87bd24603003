"""Effects that the error microphone's NMSE excludes: DAC images, the idle noise floor, and nearby positions."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from edge_anc.acoustics.metrics import (
    compute_level_dbfs,
    compute_nmse_db,
    compute_power_spectrum,
    power_to_db,
    scale_to_level,
)
from edge_anc.acoustics.plant import Electronics
from edge_anc.acoustics.responses import compute_spectrum
from edge_anc.arrays import Floats
from edge_anc.evaluation.prediction.noises import NoiseSet
from edge_anc.evaluation.prediction.settling import Settling, select_period, simulate_until_settled
from edge_anc.evaluation.prediction.simulator import Simulator, add_incoherent_noise
from edge_anc.project import RoomGeometry
from edge_anc.rig import Rig
from edge_anc.rig.load import make_plant
from edge_anc.rig.paths import simulate_paths
from edge_anc.simulation.loop import START_UP_S, Run

RECONSTRUCTION_CORNER = 0.31
"""The corner of the documented circuit's low-pass, as a fraction of the sample rate."""
_IMAGE_COUNT = 4
_IDLE_S = 1.0
_DECAY_S = 2.0  # For the filters' response to the noise to end.
_NEARBY_CM = (0, 2, 5)
_NEARBY_S = 3


@dataclass(frozen=True)
class SideEffects:
    """The manifest's `prediction.side_effects`."""

    images_db: float | None
    """The power of the DAC's images relative to the noise, if reproduced. None if the DAC interpolates."""
    filtered_images_db: float | None
    """`images_db` with one more second-order low-pass after the DAC, at RECONSTRUCTION_CORNER times the sample rate."""
    idle_hiss_dbfs: float
    """At the error microphone, in silence. A firmware that adapts has locked before the silence."""
    nearby_nmse_db: dict[str, float]
    """For a simulated room: by the distance from the error microphone in cm, from 0, on all the noises at once."""


def measure_side_effects(rig: Rig, simulator: Simulator, noises: NoiseSet, runs: list[Run]) -> SideEffects:
    """Return the side effects of the firmware in `simulator` on `rig`. `runs` has one run for each of `noises`."""
    session, idle_start_s = simulator.boot(), START_UP_S
    noise = scale_to_level(noises.mix_clips(_NEARBY_S * rig.sample_rate), simulator.level_dbfs)
    history = Settling(())
    period = select_period(noise, rig.sample_rate)
    if simulator.is_adapting:
        history = simulate_until_settled(session, simulator.plant, period)
        idle_start_s = _DECAY_S + simulator.plant.primary.shape[-1] / rig.sample_rate
    with session.roll_back():
        idle = session.simulate(simulator.plant, np.zeros(int((idle_start_s + _IDLE_S) * rig.sample_rate)))
    nearby_db = {}
    if rig.project.room is not None:
        drives = [run.drive for run in (*history.runs, session.simulate(simulator.plant, noise))]
        noise = np.concatenate([np.tile(period, len(history.runs)), noise])
        nearby_db = _score_nearby_positions(
            rig, rig.project.room, simulator, noise, np.hstack(drives), history.duration_s + START_UP_S
        )
    images_db = filtered_images_db = None
    if rig.board.audio.dac_holds:
        images_db, filtered_images_db = power_to_db(
            np.mean([_compute_image_power(rig, r) for r in runs], axis=0)
        ).tolist()
    return SideEffects(
        images_db,
        filtered_images_db,
        compute_level_dbfs(idle.error[:, int(idle_start_s * rig.sample_rate) :]),
        nearby_db,
    )


def _compute_image_power(rig: Rig, run: Run) -> Floats:
    """Return the images' power in `run` relative to the disturbance's, without and with one more low-pass.

    A zero-order hold images a tone at f around each multiple of the rate, at f / (k rate +- f) of its amplitude.

    The paths are unknown above half the rate, so the loudspeaker is assumed to keep its mean gain there. Half of the
    low-passes under [electronics], in decibels, count as the reconstruction filter.
    """
    plant, size = rig.nominal, 2048
    frequencies_hz = fft.rfftfreq(size, 1 / rig.sample_rate)
    lowpass = Electronics(lowpass_hz=plant.electronics.lowpass_hz)
    added_lowpass = Electronics(lowpass_hz=(RECONSTRUCTION_CORNER * rig.sample_rate,))
    fractions: Floats = np.zeros((2, len(frequencies_hz)))
    for multiple in range(1, _IMAGE_COUNT + 1):
        for image_hz in (multiple * rig.sample_rate - frequencies_hz, multiple * rig.sample_rate + frequencies_hz):
            fraction = (frequencies_hz / image_hz) ** 2 * np.abs(lowpass.compute_response(image_hz))
            # The filter would compensate for the added low-pass at the tone's own frequency.
            attenuation = added_lowpass.compute_response(image_hz) / added_lowpass.compute_response(frequencies_hz)
            fractions += [fraction, fraction * np.abs(attenuation) ** 2]
    gains = (np.abs(compute_spectrum(plant.secondary, size)) ** 2).mean(axis=-1).sum(axis=1)
    power = sum(
        gain * (fractions @ compute_power_spectrum(drive, size)) for gain, drive in zip(gains, run.drive, strict=True)
    )
    return np.asarray(power * 10 ** (plant.electronics.gain_db / 10) / np.mean(run.disturbance**2, axis=1).sum())


def _score_nearby_positions(
    rig: Rig, room: RoomGeometry, simulator: Simulator, noise: Floats, drive: Floats, start_s: float
) -> dict[str, float]:
    """Return the NMSE from `start_s` on, by distance in cm. One `drive` serves all, since the microphones stay."""

    def score_position(distance_cm: float) -> float:
        plant = simulator.plant
        if distance_cm:
            paths = simulate_paths(_move_error_mics(room, distance_cm), rig.sample_rate)
            plant = replace(make_plant(rig.project, rig.board, paths), latency_samples=plant.latency_samples)
        span = np.s_[:, int(start_s * rig.sample_rate) :]
        nmse_db = compute_nmse_db(plant.simulate_error(noise, drive)[span], plant.simulate_disturbance(noise)[span])
        return add_incoherent_noise(nmse_db, simulator.coherence)

    return {str(distance_cm): score_position(distance_cm) for distance_cm in _NEARBY_CM}


def _move_error_mics(room: RoomGeometry, distance_cm: float) -> RoomGeometry:
    """Each error microphone is moved along the diagonal, away from the nearest walls."""
    step_m = distance_cm / 100 / math.sqrt(3)
    moved = tuple(
        tuple(
            coordinate + math.copysign(step_m, side / 2 - coordinate)
            for coordinate, side in zip(point, room.size_m, strict=True)
        )
        for point in room.error_mic_m
    )
    return room.model_copy(update={"error_mic_m": moved, "feedback": False})
