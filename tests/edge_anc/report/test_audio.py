import base64
import io

import numpy as np
import pytest
import soundfile

from edge_anc.report.audio import make_audio_comparison
from edge_anc.simulation.loop import Run


def make_run(sample_rate, gains, duration_s=5):
    """Return white noise that control multiplies by one of `gains` at each microphone."""
    disturbance = 1e-3 * np.random.default_rng(0).standard_normal((len(gains), int(duration_s * sample_rate)))
    return Run(sample_rate, disturbance, np.array(gains)[:, None] * disturbance, None, None, None)


def decode_audio(uri):
    return soundfile.read(io.BytesIO(base64.b64decode(uri.removeprefix("data:audio/flac;base64,"))))


@pytest.mark.parametrize(
    ("sample_rate", "file_rate", "gains", "coherence", "expected_db"),
    [
        (16_000, 16_000, [0.01], 1, -40),
        (4000, 8000, [0.01, 0.1], 1, -20),
        (12_345, 16_000, [100], 1, 40),
        (48_000, 48_000, [0.5], 0.8, 10 * np.log10(0.8 * 0.25 + 0.2)),
    ],
)
def test_the_files_differ_by_the_true_reduction(sample_rate, file_rate, gains, coherence, expected_db):
    runs = [make_run(sample_rate, gains), make_run(sample_rate, gains, duration_s=0.5)]
    audio = make_audio_comparison(runs, coherence)
    (before, before_rate), (after, after_rate) = decode_audio(audio.before_uri), decode_audio(audio.after_uri)
    assert before_rate == after_rate == file_rate
    assert [20 * np.log10(after.std() / before.std()), audio.nmse_db] == pytest.approx([expected_db] * 2, abs=0.05)
    assert 0.1 < np.abs([before, after]).max() < 0.9
    assert audio.error_mic == len(gains)
    assert len(audio.before_uri) + len(audio.after_uri) < 400_000
    assert make_audio_comparison(runs, coherence) == audio


def test_an_excerpt_is_not_taken_from_a_pause():
    run = make_run(16_000, [0.1], duration_s=13)
    run.disturbance[:, :68_000] = 0
    run.error[:, :68_000] = 1e-5
    assert make_audio_comparison([run], 1).nmse_db == pytest.approx(-20, abs=0.1)
