"""The selector on ideal filters: each takes 15 dB off its class's band, and adds 10 dB to all else."""

import subprocess
from functools import cache

import numpy as np
import pytest

from edge_anc.acoustics import noise
from edge_anc.selection.classes import BANDS_HZ
from edge_anc.selection.model import read_shipped_model
from firmware_gen.errors import GenerateError
from firmware_gen.selector.front_end import FrontEnd
from firmware_gen.selector.spec import SelectorSpec
from firmware_gen.sources import format_c_array, write_sources
from firmware_gen.toolchain import WARNINGS, allocate_state
from tests.tools import require_program

RATE = 16000
BAND_HZ = (650, 900)


def compute_ideal_residuals(rate):
    edges_hz = FrontEnd(rate).band_edges_hz
    inside = [(edges_hz[1:] > low) & (edges_hz[:-1] < high) for low, high in BANDS_HZ]
    return np.vstack([np.ones(len(edges_hz) - 1), np.where(inside, 0.03, 10.0)])


@cache
def make_selector(rate=RATE):
    return SelectorSpec(rate, read_shipped_model().tflite, compute_ideal_residuals(rate))


def generate_band(seconds, edges_hz=BAND_HZ, rate=RATE, seed=0):
    return 1000 * noise.generate_band(np.random.default_rng(seed), int(seconds * rate), rate, *edges_hz)


def covers_band(index, edges_hz):
    return index > 0 and BANDS_HZ[index - 1][0] <= edges_hz[0] and edges_hz[1] <= BANDS_HZ[index - 1][1]


@pytest.mark.parametrize("rate", [4000, RATE, 48000])
def test_a_band_gets_a_filter_that_covers_it_within_a_second(rate):
    for edges_hz in [(120, 170), (210, 290), (380, 520), BAND_HZ, (1050, 1400)]:
        filters = make_selector(rate).select_filters(generate_band(2, edges_hz, rate))
        assert filters[0] == 0
        assert covers_band(filters[rate], edges_hz)
        assert (filters[rate:] == filters[rate]).all()


def test_noises_that_no_filter_suits_keep_the_broadband_one():
    rng = np.random.default_rng(0)
    two_tones = 1000 * noise.generate_tones(rng, 3 * RATE, RATE, [150, 1800])
    clicks = np.where(np.arange(3 * RATE) % 3000, 0, 30000)
    for waveform in [
        generate_band(3, (20, 7000)),
        generate_band(3, (4000, 5000)),
        generate_band(3) + generate_band(3, (120, 170)),
        two_tones,
        clicks,
    ]:
        assert not make_selector().select_filters(waveform).any()


def test_the_spectrum_overrides_harmful_candidates():
    harmful = compute_ideal_residuals(RATE)
    harmful[1:] = 1.5
    assert not SelectorSpec(RATE, read_shipped_model().tflite, harmful).select_filters(generate_band(3)).any()


@pytest.mark.parametrize("step_db", [-20, 0, 15])
def test_broadband_noise_brings_the_broadband_filter_back_in_a_fifth_of_a_second(step_db):
    for change in 2 * RATE + np.arange(0, 512, 100):
        filters = make_selector().select_filters(
            np.append(generate_band(3)[:change], generate_band(2, (20, 4000)) * 10 ** (step_db / 20))
        )
        assert filters[change] > 0
        assert not filters[change + RATE // 5 :].any()


@pytest.mark.parametrize("gain", [0, 0.001, 0.04, 0.3, 8])
def test_silence_and_level_changes_switch_nothing(gain):
    for seed, start in enumerate(2 * RATE + np.arange(0, 4096, 450)):
        waveform = generate_band(7, seed=seed)
        waveform[start : start + 2 * RATE + 77 * seed] *= gain
        filters = make_selector().select_filters(np.clip(waveform, -32768, 32767))
        assert filters[RATE] > 0
        assert (filters[RATE:] == filters[RATE]).all()


def test_a_new_band_is_followed_within_the_stated_reaction_time():
    filters = make_selector().select_filters(np.append(generate_band(2), generate_band(3, (210, 290))))
    assert covers_band(filters[2 * RATE + make_selector().background_tasks[0].reaction_samples], (210, 290))


def test_the_network_is_idle_on_steady_noise_and_runs_after_a_change():
    for steady in (generate_band(6, (20, 7000)), generate_band(6)):
        trace = make_selector().run_on_host(np.append(steady, generate_band(2, (210, 290))))
        assert trace.is_inferring[:RATE].any()
        assert trace.is_inferring[2 * RATE : 6 * RATE].mean() < 0.1
        assert trace.is_inferring[6 * RATE : 6 * RATE + RATE // 2].any()
        assert covers_band(trace.filters[-1], (210, 290))


def test_a_slow_drift_is_followed():
    # The broadband part fades by 1 dB a second, so no block differs from the one before by a threshold's worth.
    fade = 10 ** (np.linspace(5, -35, 40 * RATE) / 20)
    filters = make_selector().select_filters(generate_band(40) + fade * generate_band(40, (20, 7000), seed=1))
    assert not filters[: 10 * RATE].any()
    # The filter is better from -10 dB of broadband noise down: 0.03 + 10 * 0.1 * 0.96 < 1.1.
    assert covers_band(filters[20 * RATE], BAND_HZ)


def test_forcing_the_worst_case_changes_no_choice():
    parts = [generate_band(3, (20, 7000)), generate_band(3), np.zeros(5000), generate_band(3, (210, 290))]
    waveform = np.concatenate([*parts, generate_band(3, (20, 7000)), np.zeros(5000), generate_band(2)])
    plain, forced = (make_selector().run_on_host(waveform, forces_worst_case=flag) for flag in (False, True))
    assert len(set(plain.filters)) >= 3
    assert np.array_equal(plain.filters, forced.filters)
    assert np.array_equal(plain.is_inferring, forced.is_inferring)


def test_a_stalled_co_processor_means_the_broadband_filter_until_it_returns():
    library = make_selector()._library
    state, gains = allocate_state(library).ctypes, make_selector().quantize_gains()
    library.anc_selector_init(state)
    filters = []
    for n, sample in enumerate(generate_band(2.5).astype(int).tolist()):
        filters.append(library.host_process_sample(state, sample))
        if n % 64 == 0 and not RATE < n < 1.5 * RATE:
            library.anc_selector_background(state, gains.ctypes)
    assert filters[RATE] > 0
    assert not any(filters[RATE + RATE // 5 : RATE + RATE // 2])
    assert filters[-1] == filters[RATE]
    assert library.anc_selector_get_missed_count(state) >= 14


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_no_warnings(compiler, tmp_path):
    write_sources(make_selector().generate_sources(), tmp_path)
    units = ["anc_choice.c", "anc_logmel.c", "anc_logmel_fft.c", "anc_selector.c"]
    subprocess.run([require_program(compiler), "-std=c99", "-O2", *WARNINGS, "-c", *units], cwd=tmp_path, check=True)


def test_no_undefined_behaviour_at_the_extremes(tmp_path):
    main = """#include "anc_selector.h"
        static anc_selector_t selector;
        static const anc_choice_gains_t gains[] = {GAINS};
        int main(void) {
            uint32_t random = 1;
            anc_selector_init(&selector);
            selector.forces_worst_case = 1;
            for (int n = 0; n < 100000; n++) {
                random = random * 1664525u + 1013904223u;
                const int high[] = {0, n & 1, n & 8, (int)(random >> 31)};
                const int16_t loud = high[n / 20000 % 4] ? 32767 : -32768;
                anc_selector_process(&selector, n < 80000 ? loud : (int16_t)(loud / 1300));
                anc_selector_background(&selector, gains);
            }
            return 0;
        }"""
    main = main.replace("GAINS", format_c_array(make_selector().quantize_gains()))
    write_sources(make_selector().generate_sources() | {"main.c": main}, tmp_path)
    checks = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run([require_program("gcc"), *checks, *tmp_path.glob("*.c")], cwd=tmp_path, check=True)
    subprocess.run(tmp_path / "a.out", check=True)


def test_residuals_must_suit_the_model():
    residuals = compute_ideal_residuals(RATE)
    with pytest.raises(GenerateError, match="expected 2 to 65 filters by 188 bands"):
        SelectorSpec(RATE, read_shipped_model().tflite, residuals[:, 1:])
    with pytest.raises(GenerateError, match="finite values"):
        SelectorSpec(RATE, read_shipped_model().tflite, residuals * np.nan)
    with pytest.raises(GenerateError, match="and 7 int8 scores"):
        SelectorSpec(RATE, read_shipped_model().tflite, residuals[:7])
