"""On a healthy plant, protection and adaptation cost nothing."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.closed_loop import (
    RECOVERED_LIMIT_DB,
    Sensor,
    Simulation,
    Status,
    compute_peak_db,
    generate_speech,
    scale_speakers,
)
from edge_anc.acoustics import noise
from edge_anc.acoustics.plant import Plant
from edge_anc.simulation.loop import Converters
from tests.firmware_gen.controller.synthetic import make_spec
from tests.rigs import make_impulse
from tests.scenarios.rig import (
    NO_PROBE_LIMIT_DB,
    PLANT,
    SAMPLE_RATE,
    build_firmware,
    compile_firmware,
    generate_bursts,
    generate_noise,
    generate_noise_floor,
    make_changed_plant,
    make_time_s,
    measure_probe_db,
)

DURATION_S = 8
TIME_S = make_time_s(DURATION_S)
NOISES = {
    "broadband": generate_noise(DURATION_S),
    "quiet": generate_noise(DURATION_S, level_dbfs=-55),
    "engine": generate_noise(DURATION_S, noise.generate_engine),
    "tone": generate_noise(DURATION_S, noise.generate_tones, [315]),
    "beats": generate_noise(DURATION_S, noise.generate_tones, [200, 202]),
    "steps": generate_noise(DURATION_S, noise.generate_fan, level_dbfs=-22) * np.where(TIME_S // 1.3 % 2, 1, 0.01),
    "bursts": generate_bursts(DURATION_S),
}
LOCAL_NOISES = {
    "speech": generate_noise(DURATION_S, generate_speech, level_dbfs=-28, seed=1),
    "impacts": 0.5 * np.sin(2 * np.pi * 150 * TIME_S) * np.exp(-40 * (TIME_S % 0.31)),
    "whistle": generate_noise(DURATION_S, noise.generate_tones, [1000], 0.003, level_dbfs=-22),
}


@pytest.mark.parametrize("noise_name", NOISES)
def test_a_steady_plant_is_cancelled_with_no_mute_and_no_probe(noise_name):
    simulation = Simulation(build_firmware(), NOISES[noise_name])
    run = simulation.advance(PLANT)
    assert not run.status.any()
    assert run.compute_nmse_db() < RECOVERED_LIMIT_DB
    assert simulation.call_function("missed_deadlines") == simulation.call_function("fallbacks") == 0
    assert measure_probe_db(lambda x: build_firmware().run(PLANT, x), NOISES[noise_name]) < NO_PROBE_LIMIT_DB


@pytest.mark.parametrize("noise_name", NOISES)
def test_adaptation_is_no_worse_than_the_boot_filter(noise_name):
    boot_run = Simulation(build_firmware(), NOISES[noise_name], background=False).advance(PLANT)
    run = build_firmware().run(PLANT, NOISES[noise_name])
    assert run.compute_nmse_db(4) < max(-30, boot_run.compute_nmse_db(4) + 0.5)


def test_adaptation_recovers_the_allowance_for_temperature():
    assert build_firmware().run(PLANT, generate_noise(12)).compute_nmse_db(10) < -20


@pytest.mark.parametrize("noise_name", ["broadband", "tone", "steps"])
@pytest.mark.parametrize("change", ["none", "gain", "warm", "saturating"])
def test_without_adaptation_a_plant_within_tolerance_is_never_muted(noise_name, change):
    plant = {
        "none": PLANT,
        "gain": replace(PLANT, secondary=1.4 * PLANT.secondary),
        "warm": make_changed_plant(temperature_c=23),
        "saturating": replace(PLANT, eta2=0.1),
    }[change]
    assert not build_firmware(adapt=False).run(plant, NOISES[noise_name]).status.any()


def test_without_adaptation_a_louder_primary_path_costs_one_muted_test_and_is_no_fault():
    run = build_firmware(adapt=False).run(replace(PLANT, primary=3 * PLANT.primary), generate_noise(20))
    assert set(run.status) == {Status.RUNNING, Status.IDENTIFYING}
    assert not run.status[2 * SAMPLE_RATE :].any()
    assert run.compute_nmse_db(2) < 20 * np.log10(2 / 3) + 0.5


@pytest.mark.parametrize("noise_name", ["broadband", "tone"])
@pytest.mark.parametrize("local_name", LOCAL_NOISES)
@pytest.mark.parametrize("settings", [{}, {"adapt": False}], ids=["default", "fixed"])
def test_sound_at_the_error_microphone_does_not_interrupt_cancellation(noise_name, local_name, settings):
    simulation = Simulation(build_firmware(**settings), NOISES[noise_name])
    run = simulation.advance(PLANT, error=Sensor(noise=LOCAL_NOISES[local_name]))
    assert not run.status.any()
    assert run.compute_nmse_db() < RECOVERED_LIMIT_DB


def generate_loud_onset(kind):
    """Noise at -50 dBFS, and from 4 s on the louder noise `kind`."""
    quiet, elapsed_s = generate_noise(DURATION_S, level_dbfs=-50), np.maximum(0, TIME_S - 4)
    loud = {
        "step_20_db": 9 * quiet,
        "step_30_db": 30.6 * quiet,
        "low_tone": 0.1 * np.sin(2 * np.pi * 120 * elapsed_s),
        "high_tone": 0.1 * np.sin(2 * np.pi * 630 * elapsed_s),
        "impacts": generate_noise(DURATION_S, level_dbfs=-18, seed=1) * np.exp(-25 * (elapsed_s % 0.7)),
    }[kind]
    return quiet + loud * (TIME_S >= 4)


@pytest.mark.parametrize("kind", ["step_20_db", "step_30_db", "low_tone", "high_tone", "impacts"])
@pytest.mark.parametrize("options", [{}, {"error_mic": False}, {"background": False}], ids=str)
def test_loud_noise_is_cancelled_from_its_onset(kind, options):
    run = Simulation(build_firmware(), generate_loud_onset(kind), **options).advance(PLANT)
    assert not run.status.any()
    assert run.compute_nmse_db(4, 4.25) < -10
    assert run.compute_nmse_db(4) < RECOVERED_LIMIT_DB


@pytest.mark.parametrize("noise_name", NOISES)
def test_without_an_error_microphone_the_boot_filter_runs_and_loud_noise_is_not_muted(noise_name):
    run = Simulation(build_firmware(), 2 * NOISES[noise_name], error_mic=False).advance(PLANT)
    assert not run.status.any()
    assert run.compute_nmse_db() < RECOVERED_LIMIT_DB


@pytest.mark.parametrize("settings", [{}, {"adapt": False}], ids=["default", "fixed"])
def test_silence_and_the_noise_of_12_bit_converters_are_not_faults(settings):
    silence = np.zeros(DURATION_S * SAMPLE_RATE)
    run = build_firmware(**settings).run(PLANT, silence)
    assert not run.drive.any()
    assert not run.status.any()
    assert not build_firmware(**settings).run(PLANT, silence, Converters(12, 12, 1.0)).status.any()


def test_cancellation_survives_silence_and_full_scale_noise():
    samples = [generate_noise(3), generate_noise_floor(5), generate_noise(3, level_dbfs=-6), generate_noise(12)]
    simulation = Simulation(build_firmware(), np.concatenate(samples))
    simulation.advance(PLANT, 8)
    assert simulation.advance(PLANT, 3).compute_nmse_db(0) < 1
    run = simulation.advance(PLANT)
    assert run.compute_nmse_db(1, 3) < RECOVERED_LIMIT_DB
    assert run.compute_nmse_db(10) < -20


def test_without_the_background_task_deadlines_are_missed_and_the_boot_filter_runs():
    simulation = Simulation(build_firmware(), generate_noise(3), background=False)
    fixed_run = build_firmware(adapt=False).run(PLANT, generate_noise(3))
    assert np.array_equal(simulation.advance(PLANT).drive, fixed_run.drive)
    assert simulation.call_function("missed_deadlines") >= 5


def test_a_user_mute_silences_the_drive_and_is_not_taken_for_a_fault():
    simulation = Simulation(build_firmware(), generate_noise(16))
    simulation.advance(PLANT, 3)
    simulation.call_function("set_muted", True)
    muted = simulation.advance(PLANT, 10)
    assert (muted.status == Status.BY_USER).all()
    assert not muted.drive[:, SAMPLE_RATE // 10 :].any()
    simulation.call_function("set_muted", False)
    resumed = simulation.advance(PLANT)
    assert not resumed.status.any()
    assert resumed.compute_nmse_db(0.2, 1) < RECOVERED_LIMIT_DB
    assert compute_peak_db(resumed) < 1


def test_a_user_mute_also_silences_the_probe():
    simulation, reversed_plant = Simulation(build_firmware(), generate_noise(10)), scale_speakers(PLANT, -1)
    assert simulation.advance(reversed_plant, 2).status.any()
    simulation.call_function("set_muted", True)
    assert not simulation.advance(reversed_plant).drive[:, SAMPLE_RATE // 10 :].any()


def test_anc_init_does_not_depend_on_the_previous_contents_of_the_state():
    simulation, plant = Simulation(build_firmware(), generate_noise(8)), make_changed_plant(flow_m_s=10)
    state = simulation.session.state
    state[:] = np.random.default_rng(0).integers(0, 2**63, len(state))
    simulation.call_function("init")
    expected = Simulation(build_firmware(), generate_noise(8)).advance(plant)
    assert np.array_equal(simulation.advance(plant).drive, expected.drive)


def test_a_residual_that_rounds_to_zero_is_not_taken_for_a_dead_error_microphone():
    plant = Plant(SAMPLE_RATE, make_impulse(200, 0.3, 256)[None], make_impulse(6, 0.5, 256)[None, None])
    firmware = compile_firmware(make_spec(plant, taps=256))
    run = firmware.run(plant, generate_noise(4, level_dbfs=-55))
    assert run.error[:, SAMPLE_RATE:].std() < 2**-16
    assert run.muted_s == 0
