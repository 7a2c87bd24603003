"""anc_get_telemetry against the simulated plant's own signals."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import signal

from edge_anc.acoustics import noise as noises
from edge_anc.simulation.loop import Firmware
from firmware_gen.controller import ControllerSpec, generate_controller
from tests.firmware_gen.controller.synthetic import (
    BY_USER,
    RUNNING,
    call_firmware,
    generate_disturbance,
    invert_secondary,
    make_plant_and_firmware,
)
from tests.firmware_gen.controller.test_generate import run_program, write_units
from tests.rigs import SAMPLE_RATE
from tests.tools import require_program

UNKNOWN = -(2**31)


def read_telemetry(session):
    speaker_count, mic_count = session.firmware.channel_counts
    sizes = {"reference": 1, "error": mic_count, "drive": speaker_count}
    fields = [("update_count", "u4"), ("nmse", "i4"), ("octaves", "i4", 10)]
    fields += [(f"{name}_level", "i4", (size,)) for name, size in sizes.items()]
    fields += [(f"{name}_count", "u4", (size,)) for name, size in sizes.items()]
    fields += [(name, "i4") for name in ("filter", "status", "channel", "warming", "missed", "fallbacks", "crc")]
    telemetry = np.zeros(1, fields)
    call_firmware(session, "get_telemetry", telemetry.ctypes)
    return telemetry[0]


def simulate_seconds(session, plant, noise, local_noise=None):
    """Yield the run and the telemetry of each second. A record is published in the sample after its segment."""
    session.simulate(plant, np.zeros(1))
    for start in range(0, len(noise), SAMPLE_RATE):
        span = slice(start, start + SAMPLE_RATE)
        run = session.simulate(plant, noise[span], None if local_noise is None else local_noise[:, span])
        yield run, read_telemetry(session)


def generate_tones(rng, sample_count, rate):
    phases = 2 * np.pi * np.outer([97, 194, 433], np.arange(sample_count)) / rate
    return np.sin(phases).sum(axis=0) + 0.1 * rng.standard_normal(sample_count)


@pytest.mark.parametrize("generate", [noises.generate_broadband, noises.generate_engine, generate_tones])
@pytest.mark.parametrize("gain", [1, 0.9, 0.7])
@pytest.mark.parametrize(
    "shape", [{}, {"feedback": True}, {"speakers": 2, "mics": 2}, {"adapt": True, "feedback": True}], ids=str
)
def test_the_nmse_is_within_2_db_with_a_weak_loudspeaker(shape, gain, generate):
    plant, firmware = make_plant_and_firmware(**shape)
    feedback = None if plant.feedback is None else gain * plant.feedback
    plant = replace(plant, secondary=gain * plant.secondary, feedback=feedback)
    seconds = list(simulate_seconds(firmware.boot(), plant, generate_disturbance(5, generate)))
    for run, telemetry in seconds:
        assert telemetry["nmse"] / 100 == pytest.approx(run.compute_nmse_db(0), abs=2)


def test_bursts_count_by_their_energy_where_the_primary_path_favours_them():
    plant, firmware = make_plant_and_firmware()
    plant = replace(plant, secondary=0.7 * plant.secondary)
    time_s = np.arange(8 * SAMPLE_RATE) / SAMPLE_RATE
    hum = 0.02 * np.sin(2 * np.pi * 60 * time_s)
    bursts = generate_disturbance(8, level_dbfs=-28) * (time_s % 1 < 0.5)
    for run, telemetry in simulate_seconds(firmware.boot(), plant, hum + bursts):
        assert telemetry["nmse"] / 100 == pytest.approx(run.compute_nmse_db(0), abs=2)


@pytest.mark.parametrize("adapt", [False, True])
def test_the_nmse_stays_known_after_the_noise_falls_by_30_db(adapt):
    plant, firmware = make_plant_and_firmware(**({"adapt": True, "feedback": True} if adapt else {}))
    noise = np.append(generate_disturbance(2, level_dbfs=-20), generate_disturbance(4, level_dbfs=-50, seed=1))
    for run, telemetry in list(simulate_seconds(firmware.boot(), plant, noise))[3:]:
        assert telemetry["nmse"] / 100 == pytest.approx(run.compute_nmse_db(0), abs=2)


def test_each_octave_is_within_2_db_and_those_above_nyquist_are_unknown():
    plant, firmware = make_plant_and_firmware()
    low_pass = signal.firwin(9, 1500, fs=SAMPLE_RATE)
    plant = replace(plant, secondary=0.8 * signal.convolve(plant.secondary, low_pass[None, None])[..., 4:])
    *_, (run, telemetry) = simulate_seconds(
        firmware.boot(), plant, generate_disturbance(3, lambda r, n, _: r.normal(size=n))
    )
    powers, frequencies = np.abs(np.fft.rfft([run.error[0], run.disturbance[0]])) ** 2, np.arange(8001)
    expected = [
        10 * np.log10(np.divide(*powers[:, np.abs(np.log2((frequencies + 0.1) / centre)) < 0.5].sum(axis=1)))
        for centre in 31.25 * 2 ** np.arange(2, 9)
    ]
    assert np.ptp(expected) > 8
    np.testing.assert_allclose(telemetry["octaves"][2:9] / 100, expected, atol=2)
    assert telemetry["octaves"][9] == UNKNOWN


@pytest.mark.parametrize("local_db", [-10, 0, 10])
def test_sound_that_the_reference_does_not_hear_counts_as_uncancelled_disturbance(local_db):
    plant, firmware = make_plant_and_firmware()
    noise = generate_disturbance(4)
    local = 10 ** (local_db / 20) * plant.simulate_disturbance(generate_disturbance(4, seed=5))
    for run, telemetry in list(simulate_seconds(firmware.boot(), plant, noise, local))[1:]:
        assert telemetry["nmse"] / 100 == pytest.approx(run.compute_nmse_db(0), abs=2)


def test_a_reversed_loudspeaker_reads_as_louder_until_the_guard_mutes_it():
    plant, firmware = make_plant_and_firmware()
    seconds = list(simulate_seconds(firmware.boot(), invert_secondary(plant), generate_disturbance(4)))
    for run, telemetry in seconds:
        assert telemetry["nmse"] / 100 == pytest.approx(run.compute_nmse_db(0), abs=2)
    assert seconds[0][1]["nmse"] > 0
    assert seconds[-1][1]["status"] != RUNNING


def test_levels_leave_out_the_microphones_dc_and_are_those_of_each_channel():
    plant, firmware = make_plant_and_firmware(speakers=2, mics=2)
    noise, offsets = generate_disturbance(2), np.array([[0.01], [-0.02]]) * np.ones(2 * SAMPLE_RATE)
    _, (run, telemetry) = simulate_seconds(firmware.boot(), plant, noise, offsets)
    for name, samples in (("reference", noise[None, SAMPLE_RATE:]), ("error", run.error), ("drive", run.drive)):
        np.testing.assert_allclose(telemetry[f"{name}_level"] / 100, 10 * np.log10(samples.var(axis=1)), atol=0.2)
    assert telemetry["nmse"] / 100 == pytest.approx(
        10 * np.log10(run.error.var(1).sum() / run.disturbance.var(1).sum()), abs=2
    )
    assert telemetry["update_count"] == 8


def test_clipped_and_limited_samples_are_counted():
    plant, _ = make_plant_and_firmware()
    firmware = Firmware(generate_controller(ControllerSpec("anc", SAMPLE_RATE, np.ones((1, 1, 1)))))
    noise, local = 0.5 * np.resize([1.0, -1.0], SAMPLE_RATE), np.zeros((1, SAMPLE_RATE))
    noise[4000:4700:100], noise[5001:5301:100], local[0, 8000:8005] = 1, -0.8, 2
    plant = replace(plant, primary=0 * plant.primary, secondary=0 * plant.secondary)
    ((_, telemetry),) = simulate_seconds(firmware.boot(), plant, noise, local)
    assert [telemetry[f"{name}_count"][0] for name in ("reference", "error", "drive")] == [7, 5, 10]


def test_what_cannot_be_estimated_is_unknown_and_a_mute_reads_0_db():
    plant, firmware = make_plant_and_firmware()
    noise = generate_disturbance(2)
    assert read_telemetry(firmware.boot())["nmse"] == UNKNOWN
    *_, (_, without_mic) = simulate_seconds(firmware.boot(error_mic=False), plant, noise)
    assert (without_mic["nmse"], without_mic["error_level"][0], without_mic["octaves"].max()) == (UNKNOWN,) * 3
    *_, (_, without_background) = simulate_seconds(firmware.boot(background=False), plant, noise)
    assert without_background["nmse"] == UNKNOWN
    assert without_background["missed"] > 0
    *_, (_, quiet) = simulate_seconds(firmware.boot(), plant, np.append(noise, generate_disturbance(4, level_dbfs=-80)))
    assert quiet["nmse"] == UNKNOWN
    session = firmware.boot()
    session.simulate(plant, noise)
    call_firmware(session, "set_muted", True)
    *_, (_, muted) = simulate_seconds(session, plant, noise)
    assert (muted["nmse"], muted["status"], muted["drive_level"][0]) == (0, BY_USER, UNKNOWN)


def test_no_read_is_torn_from_another_thread_or_from_a_context_that_pre_empts_the_interrupt(tmp_path):
    names = write_units(tmp_path, generate_controller(ControllerSpec("anc", 4000, np.ones((1, 1, 3)))))
    main = Path(__file__).with_name("torn_reads.c")
    run_program(tmp_path, require_program("gcc"), "-O2", "-I.", "-pthread", *names, main, "-o", "main")
    thread_count, handler_count, torn_count = map(int, run_program(tmp_path, tmp_path / "main").split())
    assert min(thread_count, handler_count) > 100
    assert torn_count == 0
