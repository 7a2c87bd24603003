"""A marginal loop, whose howl grows more slowly than the ceiling's means follow."""

from functools import cache

from benchmarks.closed_loop import PEAK_LIMIT_DB, Sensor, Simulation, compute_peak_db, design_filters, make_spec
from edge_anc.acoustics import noise
from edge_anc.acoustics.plant import Plant, compute_delay_ratio
from edge_anc.acoustics.room import SPEED_OF_SOUND_M_S, Room
from tests.scenarios.rig import SAMPLE_RATE, compile_firmware, generate_noise, make_time_s


def make_room_plant(warming_c):
    room = Room((3, 4, 2), 0.2, speed_of_sound_m_s=SPEED_OF_SOUND_M_S / compute_delay_ratio(warming_c))
    reference, speaker, error = ((1.5, y, 1) for y in (1, 2.5, 3))
    primary, secondary, feedback = (
        room.simulate_responses(source, [microphone], SAMPLE_RATE, 512)
        for source, microphone in ((reference, error), (speaker, error), (speaker, reference))
    )
    return Plant(SAMPLE_RATE, primary, secondary[None], feedback, latency_samples=1.5)


@cache
def build_room_firmware():
    return compile_firmware(make_spec(design_filters(make_room_plant(0)), adapt=False))


def test_the_ceiling_alone_bounds_a_howl_in_a_room_that_is_far_colder_or_warmer():
    firmware = build_room_firmware()
    peaks_db = [
        compute_peak_db(Simulation(firmware, generate_noise(4, generator), background=False).advance(plant))
        for plant in map(make_room_plant, (-18, -15, -12, 15, 18))
        for generator in (noise.generate_broadband, noise.generate_fan)
    ]
    assert 3 < max(peaks_db) <= PEAK_LIMIT_DB


def test_the_guard_keeps_loud_speech_at_the_error_microphone_from_being_taken_for_one():
    plant, samples, time_s = make_room_plant(0), generate_noise(8), make_time_s(8)
    quiet = Simulation(build_room_firmware(), samples).advance(plant)
    speech = generate_noise(8, noise.generate_speech_shaped, level_dbfs=0, seed=3) * (time_s > 2) * (time_s % 2 > 1)
    sensor = Sensor(noise=3 * quiet.disturbance.std() * speech)
    guarded_db, unguarded_db = (
        Simulation(build_room_firmware(), samples, background=background)
        .advance(plant, error=sensor)
        .compute_nmse_db(2)
        - quiet.compute_nmse_db(2)
        for background in (True, False)
    )
    assert guarded_db < 0.5 < unguarded_db
