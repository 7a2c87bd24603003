from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

from edge_anc.controllers.design_problem import make_filter_problem
from edge_anc.evaluation.prediction.noises import NoiseSet
from edge_anc.evaluation.prediction.side_effects import measure_side_effects
from edge_anc.evaluation.prediction.simulator import Simulator
from edge_anc.rig import load_rig
from edge_anc.simulation.loop import IDEAL_CONVERTERS, Firmware
from firmware_gen.fir import export_bank
from tests.rigs import SAMPLE_RATE, make_impulse, write_project


def test_the_nmse_near_the_microphone_matches_free_field_geometry(tmp_path):
    room = {
        "size_m": [4, 4, 4],
        "t60_s": 0,
        "reference_mic_m": [0.5, 1, 1],
        "speaker_m": [1.5, 0.7, 1],
        "error_mic_m": [1.5, 1, 1],
        "feedback": False,
    }
    rig = load_rig(write_project(tmp_path, paths=[], room=room))
    problem = make_filter_problem(rig, 128)
    simulator = Simulator.from_rig(
        rig, Firmware(export_bank(problem.solve(problem.generic_psd)[None], "anc", SAMPLE_RATE))
    )
    tone = np.sin(2 * np.pi * 1000 * np.arange(SAMPLE_RATE) / SAMPLE_RATE)
    nearby_db = measure_side_effects(
        rig, simulator, NoiseSet("generated noise", {"tone": tone}), [simulator.run(tone)]
    ).nearby_nmse_db
    assert nearby_db["0"] < -25
    for distance_cm in (2, 5):
        # In free field, each source's gain and phase differ from those at the microphone only by the path length.
        microphone = np.array(room["error_mic_m"])
        listener = microphone + distance_cm / 100 / np.sqrt(3)
        noise, drive = (
            (before := np.linalg.norm(microphone - source))
            / (after := np.linalg.norm(listener - source))
            * np.exp(-2j * np.pi * 1000 * (after - before) / 343)
            for source in (room["reference_mic_m"], room["speaker_m"])
        )
        assert nearby_db[str(distance_cm)] == pytest.approx(20 * np.log10(abs(1 - drive / noise)), abs=1.5)


def test_images_match_a_zero_order_hold_and_idle_noise_matches_the_adc(tmp_path):
    rig = load_rig(
        write_project(tmp_path, make_impulse(12, 0.5), make_impulse(6, 0.25), paths={"includes_board": True})
    )
    simulator = Simulator.from_rig(rig, Firmware(export_bank(make_impulse(6, -2.0, 8)[None, None], "anc", SAMPLE_RATE)))
    tone = np.sin(2 * np.pi * 2000 * np.arange(SAMPLE_RATE) / SAMPLE_RATE)
    run = replace(simulator, converters=IDEAL_CONVERTERS).run(tone)  # The ADC's noise has images too.
    effects = measure_side_effects(rig, simulator, NoiseSet("generated noise", {"tone": tone}), [run])
    staircase = np.abs(np.fft.rfft(np.repeat(tone, 64))) ** 2
    assert effects.images_db == pytest.approx(10 * np.log10(staircase[8000:72_000].sum() / staircase[2000]), abs=0.2)
    lowpass = np.abs(signal.freqs(*signal.butter(2, 4960, analog=True), np.arange(72_000))[1]) ** 2
    filtered = staircase[:72_000] * lowpass
    assert effects.filtered_images_db == pytest.approx(10 * np.log10(filtered[8000:].sum() / filtered[2000]), abs=0.2)
    adc_power, dac_power = 4 ** (1 - 10.3) / 12, (4 ** (1 - 11.4) - 4 ** (1 - 12)) / 12  # From the effective bits.
    assert effects.idle_hiss_dbfs == pytest.approx(10 * np.log10(0.5**2 * adc_power + 0.25**2 * dac_power), abs=0.3)
