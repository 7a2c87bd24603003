"""A user's preprocessing in fixed point, against the definitions of torchaudio and librosa in float."""

import subprocess

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import signal

from firmware_gen.errors import GenerateError
from firmware_gen.selector.classifier_input import Quantization, resolve_input
from firmware_gen.selector.input_settings import InputSettings
from firmware_gen.sources import write_sources
from firmware_gen.toolchain import WARNINGS
from tests.tools import require_program

RATE = 16000
LIBROSA = {"mel_scale": "slaney", "norm": "slaney", "n_fft": 2048, "hop_length": 512}


def convert_hz_to_mel(hz, scale):
    if scale == "htk":
        return 2595 * np.log10(1 + hz / 700)
    return hz * 3 / 200 if hz < 1000 else 15 + np.log(hz / 1000) * 27 / np.log(6.4)


def convert_mel_to_hz(mel, scale):
    if scale == "htk":
        return 700 * (10 ** (mel / 2595) - 1)
    return mel * 200 / 3 if mel < 15 else 1000 * 6.4 ** ((mel - 15) / 27)


def compute_log_mel(clip, keys, mel_count):
    """Return [mel band][frame], with no padding."""
    size, power, scale = keys.get("n_fft", 400), keys.get("power", 2), keys.get("mel_scale", "htk")
    length = keys.get("win_length", size)
    frames = np.lib.stride_tricks.sliding_window_view(clip / 32768 * keys.get("scale", 1), length)
    windowed = frames[:: keys.get("hop_length", length // 2)] * signal.get_window(keys.get("window", "hann"), length)
    limits = [convert_hz_to_mel(hz, scale) for hz in (keys.get("f_min", 0), keys.get("f_max", RATE / 2))]
    corners = [convert_mel_to_hz(mel, scale) for mel in np.linspace(*limits, mel_count + 2)]
    frequencies = np.arange(size // 2 + 1) * RATE / size
    weights = np.array([np.interp(frequencies, corners[m : m + 3], [0, 1, 0]) for m in range(mel_count)])
    if keys.get("norm") == "slaney":
        weights *= 2 / np.subtract(corners[2:], corners[:-2])[:, None]
    mel = np.maximum(weights @ np.abs(np.fft.rfft(windowed, size)).T ** power, keys.get("floor", 1e-10))
    decibels = 20 / power * np.log10(mel + keys.get("offset", 0))
    decibels = np.maximum(decibels, decibels.max() - keys.get("top_db", np.inf))
    return decibels * {"db": 1, "log10": power / 20, "ln": power / 20 * np.log(10)}[keys.get("log", "db")]


def normalize_values(values, keys):
    normalized = {
        "none": values,
        "max": values - values.max(),
        "peak": values / np.abs(values).max(),
        "rms": values / np.sqrt(np.mean(values**2)),
        "range": values / np.ptp(values),
        "minmax": (values - values.min()) / np.ptp(values),
        "standard": (values - values.mean()) / values.std(),
    }[keys.get("normalize", "none")]
    return (normalized - np.reshape(keys.get("mean", 0), (-1, 1))) / np.reshape(keys.get("std", 1), (-1, 1))


def generate_clips(sample_count):
    """Return quiet noise, a loud tone 60 dB above noise, steep low-pass noise, and full-scale noise."""
    white = np.random.default_rng(0).standard_normal(sample_count)
    tone = 20000 * np.sin(0.1234 * np.arange(sample_count)) + 14 * white
    low_pass = 9000 * signal.lfilter(*signal.butter(2, 0.05), white)
    return np.rint([30 * white + 3, tone, low_pass, 32767 * np.sign(white)]).astype(np.int16)


@pytest.mark.parametrize(
    ("keys", "mel_count", "tolerance"),
    [
        ({}, 128, 0.15),  # torchaudio's defaults, which leave four bands empty
        (LIBROSA | {"top_db": 80, "normalize": "max"}, 128, 0.15),
        ({"n_fft": 512, "win_length": 400, "hop_length": 160, "f_min": 125, "f_max": 7500, "power": 1,
          "log": "ln", "offset": 0.001}, 64, 0.02),
        ({"n_fft": 630, "window": "hamming", "mel_scale": "slaney", "f_min": 1200, "scale": 32768, "log": "log10",
          "offset": 1, "mean": list(range(10)), "std": list(range(1, 11)), "layout": "time_mel"}, 10, 0.01),
        ({"n_fft": 256, "hop_length": 300, "top_db": 40, "normalize": "standard"}, 20, 0.03),
        ({"n_fft": 551, "hop_length": 220}, 40, 0.15),
        ({"n_fft": 62, "floor": 1e-5, "normalize": "minmax"}, 8, 0.01),
    ],
)  # fmt: skip
def test_log_mel_features_match_the_float_definition(keys, mel_count, tolerance):
    is_time_major = "layout" in keys
    shape = (1, 12, mel_count) if is_time_major else (1, 1, mel_count, 12)
    features = resolve_input(InputSettings(input="log_mel", **keys), RATE, shape)
    clips = generate_clips(features.sample_count)
    for clip, tensor in zip(clips, features.compute_tensors(clips), strict=True):
        expected = normalize_values(compute_log_mel(clip, keys, mel_count), keys)
        np.testing.assert_allclose(tensor.squeeze(), expected.T if is_time_major else expected, atol=tolerance)


@pytest.mark.parametrize(
    "keys",
    [{"scale": 32768, "mean": 2, "std": 5}, *({"normalize": name} for name in ("peak", "rms", "range", "standard"))],
)
def test_waveform_features_match_the_float_definition(keys):
    features = resolve_input(InputSettings(input="waveform", **keys), RATE, (1, 1, 1000))
    clips = generate_clips(1000)
    for clip, tensor in zip(clips, features.compute_tensors(clips), strict=True):
        expected = normalize_values(clip[None] / 32768 * keys.get("scale", 1), keys)
        np.testing.assert_allclose(tensor[0], expected, atol=5e-4 * np.abs(expected).max())


@pytest.mark.parametrize(("rate", "model_rate"), [(16000, 8000), (48000, 16000), (44100, 16000), (16000, 22050)])
def test_a_waveform_is_converted_to_the_models_rate(rate, model_rate):
    features = resolve_input(InputSettings(input="waveform", sample_rate=model_rate), rate, (1, 1000))
    passband_hz = np.array([0.01, 0.2, 0.41]) * min(rate, model_rate)
    stopband_hz = [0.6 * model_rate] if model_rate < rate else []
    tones = np.sin(2 * np.pi * np.outer([*passband_hz, *stopband_hz], np.arange(features.sample_count) / rate))
    (tensor,) = features.compute_tensors([np.rint(0.2 * 32768 * tones.sum(axis=0)).astype(np.int16)])[0]
    phasors = np.exp(2j * np.pi * np.outer(np.arange(1000) / model_rate, passband_hz))
    weights, (residual_energy,), *_ = np.linalg.lstsq(np.hstack([phasors.real, phasors.imag]), tensor)
    np.testing.assert_allclose(np.hypot(*weights.reshape(2, -1)), 0.2, rtol=2e-3)
    assert np.sqrt(residual_energy / 1000) < 2e-4


def test_log_mel_features_are_those_of_the_models_rate():
    keys, shape = {"f_max": 6500}, (1, 20, 12)
    features = resolve_input(InputSettings(input="log_mel", sample_rate=RATE, **keys), 3 * RATE, shape)
    clip = generate_clips(features.sample_count)[0] * 30
    # The first output is at the centre of the filter's 96 taps: 47.5 samples, or 5 + 6 * 15 at twice the rate.
    decimated = signal.resample_poly(signal.resample_poly(clip.astype(float), 2, 1)[5:], 1, 6)[15:]
    expected = compute_log_mel(decimated, keys, 20)[:, :12]
    np.testing.assert_allclose(features.compute_tensors([clip])[0, 0], expected, atol=0.15)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"n_fft": 1024}, LIBROSA | {"n_fft": 1024, "top_db": 80}),
        ({"power": 1}, LIBROSA | {"power": 1, "top_db": 80, "floor": 1e-5}),
        ({"log": "ln"}, LIBROSA | {"log": "ln"}),
    ],
)
def test_library_supplies_the_defaults_of_librosa(keys, expected):
    settings = InputSettings(input="log_mel", library="librosa", **keys)
    assert settings.model_dump(exclude_defaults=True) == {"input": "log_mel", "library": "librosa"} | expected


def test_quantization_rounds_and_saturates():
    features = resolve_input(InputSettings(input="waveform"), RATE, (1, 5))
    clip = np.array([-32768, -149, 151, 5000, 32767], np.int16)
    tensor = features.compute_tensors([clip], Quantization("uint8", 100 / 32768, 100))
    assert np.rint(tensor * 32768).ravel().tolist() == [-10000, -100, 200, 5000, 15500]


@pytest.mark.parametrize(
    ("keys", "shape"),
    [
        ({"input": "log_mel", "n_fft": 4096, "offset": 1e-6}, (2, 2)),
        ({"input": "waveform"}, (1, 65536)),
        ({"input": "log_mel", "n_fft": 63, "sample_rate": 11025}, (2, 2)),
    ],
)
def test_no_warnings_or_undefined_behaviour_at_the_extremes(keys, shape, tmp_path):
    main = """#include "anc_input.h"
        static anc_input_t input;
        static anc_input_element_t tensor[ANC_INPUT_SIZE];
        int main(void) {
            for (int kind = 0; kind < 5; kind++) {
                anc_input_init(&input);
                for (int n = 0; n < 70000; n++) {
                    const int values[] = {0, -32768, n & 1 ? 32767 : -32768, n % 4096 ? 0 : 32767, n ? -32768 : 32767};
                    const int16_t sample = (int16_t)values[kind];
                    anc_input_push(&input, &sample, 1, 0, 1, false);
                }
                anc_input_compute_tensor(&input, tensor);
            }
            return 0;
        }"""
    features = resolve_input(InputSettings(normalize="standard", **keys), RATE, shape)
    write_sources(features.generate_sources(Quantization("int8", 0.01, -3)) | {"main.c": main}, tmp_path)
    flags = ["-std=c99", "-O1", *WARNINGS, "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run([require_program("gcc"), *flags, *tmp_path.glob("*.c")], cwd=tmp_path, check=True)
    subprocess.run(tmp_path / "a.out", check=True)


@pytest.mark.parametrize(
    ("keys", "shape", "expected"),
    [
        ({}, (1, 1, 40, 30), (40, 30, False)),
        ({"n_mels": 30}, (1, 40, 30, 1), (30, 40, True)),
        ({"frames": 9}, (1, "time", 30), (30, 9, True)),
        ({"n_mels": 30}, (1, 30), (30, 1, True)),
    ],
)
def test_the_axes_follow_from_the_shape(keys, shape, expected):
    features = resolve_input(InputSettings(input="log_mel", **keys), RATE, shape)
    assert (features.band_count, features.frame_count, features.is_time_major) == expected


@pytest.mark.parametrize(
    ("keys", "shape", "message"),
    [
        ({"input": "waveform"}, (1, 40, 30), 'set input = "log_mel"'),
        ({"input": "waveform"}, (1, "time"), "Set samples to its length"),
        ({"input": "waveform"}, (1, 70000), "limits are 65,536 values"),
        ({"input": "waveform", "n_fft": 512}, (1, 100), 'n_fft applies only to input = "log_mel"'),
        ({"input": "log_mel"}, (1, 3, 40, 30), "one channel"),
        ({"input": "log_mel", "n_mels": 64}, (1, 40, 30), "n_mels is 64; expected 40"),
        ({"input": "log_mel", "f_max": 11025}, (1, 40, 30), "up to 8000 Hz"),
        ({"input": "log_mel", "mean": [1, 2]}, (1, 40, 30), "mean has 2 values; expected 1, or 40"),
        ({"input": "log_mel", "hop_length": 8000}, (1, 40, 30), "the limit is 10 s"),
        ({"input": "log_mel", "n_fft": 74}, (1, 40, 30), "no prime factor above 31"),
        ({"input": "waveform", "sample_rate": 8001}, (1, 100), "Use rates of a simpler ratio"),
        ({"input": "log_mel", "win_length": 512}, (1, 40, 30), "expected at most n_fft"),
        ({"input": "log_mel", "normalize": "rms"}, (1, 40, 30), "expected one of none, max"),
    ],
)
def test_settings_that_do_not_suit_the_model_are_rejected(keys, shape, message):
    with pytest.raises((GenerateError, ValidationError), match=message):
        resolve_input(InputSettings(**keys), RATE, shape)
