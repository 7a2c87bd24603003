"""The headline, the audio and the manifest of a build whose overall figure hides bad news."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scipy import signal

from edge_anc import build as build_module
from edge_anc.report.page import render_report
from edge_anc.report.summary import format_build_summary
from tests.rigs import SAMPLE_RATE, make_impulse, write_project

PRIMARY = np.convolve(make_impulse(40, 0.3), [0.25, 0.5, 0.25])
"""It has a double zero at the Nyquist frequency, where the converters' noise remains."""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The package, and the arguments that its report was rendered from."""
    directory, calls = tmp_path_factory.mktemp("rig"), []
    noise = signal.lfilter([1], [1, -0.5], np.random.default_rng(0).normal(0, 0.05, 3 * SAMPLE_RATE))
    soundfile.write(directory / "noise.wav", noise, SAMPLE_RATE)
    project = write_project(
        directory, PRIMARY, make_impulse(6, 0.5), paths={"includes_board": True}, noise={"recordings": ["noise.wav"]}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build_module, "render_report", lambda *call: calls.append(call) or render_report(*call))
        return build_module.build(project, directory / "out"), calls[0]


def decode_audio_pair(package):
    encoded = re.findall(r'<audio [^>]*src="data:audio/flac;base64,([^"]+)"', package.files["report.html"].decode())
    return [soundfile.read(io.BytesIO(base64.b64decode(text)))[0] for text in encoded]


def get_badge_class(html):
    return re.search(r'<h1><span class="verdict (\w+)"', html)[1]


def test_the_audio_has_the_reduction_and_the_bands_of_the_manifest(built):
    package, _ = built
    before, after = decode_audio_pair(package)
    manifest, prediction = package.manifest, package.manifest["prediction"]
    assert manifest["predicted_nmse_db"] == pytest.approx(20 * np.log10(after.std() / before.std()), abs=0.3)
    frequencies_hz, (before_psd, after_psd) = signal.welch(np.array([before, after]), SAMPLE_RATE, nperseg=4096)

    def compute_band_nmse_db(low_hz, high_hz):
        band = (low_hz <= frequencies_hz) & (frequencies_hz <= high_hz)
        return 10 * np.log10(after_psd[band].sum() / before_psd[band].sum())

    worst = prediction["worst_band"]
    assert worst["high_hz"] == SAMPLE_RATE / 2
    assert manifest["predicted_worst_band_nmse_db"] == pytest.approx(compute_band_nmse_db(7079, 8000), abs=0.5)
    assert worst["nmse_db"] > 1
    for octave in prediction["octaves"][2:]:
        edges_hz = octave["centre_hz"] * 2 ** np.array([-0.5, 0.5])
        assert octave["nmse_db"] == pytest.approx(compute_band_nmse_db(*edges_hz), abs=0.5)


def test_the_bad_news_precedes_every_section_and_the_badge_is_not_green(built):
    package, _ = built
    manifest, html = package.manifest, package.files["report.html"].decode()
    assert (manifest["timing"]["verdict"], manifest["predicted_nmse_db"] < -25) == ("pass", True)
    assert ["is amplified" in manifest["warnings"][0], "images" in manifest["warnings"][1]] == [True, True]
    assert get_badge_class(html) == "caution"
    for top in (html.split("<h2>")[0], format_build_summary(package.result).split("\nWorst  ")[0]):
        assert "PASS (timing only), 2 acoustic warnings" in top
        for key in ("nmse_db", "a_weighted_nmse_db", "worst_band_nmse_db", "images_db"):
            assert f"{manifest[f'predicted_{key}']:.1f} dB" in top


def test_the_badge_is_green_only_without_warnings(built):
    _, (result, *arguments) = built
    band = replace(result.prediction.worst_band, nmse_db=0.0)
    effects = replace(result.prediction.side_effects, images_db=None, filtered_images_db=None)
    prediction = replace(result.prediction, worst_band=band, worst_condition_band=band, side_effects=effects)
    clean = replace(result, prediction=prediction)
    assert get_badge_class(render_report(clean, *arguments)) == "pass"
    html = render_report(replace(clean, design={"warnings": ["Filter <2> amplifies."]}), *arguments)
    assert get_badge_class(html) == "caution"
    assert "Filter &lt;2&gt; amplifies." in html.split("<table")[0]


def test_the_summarys_gap_terms_add_up_to_the_gap(built):
    package, _ = built
    line = next(line for line in format_build_summary(package.result).splitlines() if line.startswith("Gap"))
    total_db, *losses_db = map(float, re.findall(r"-?\d+\.\d", line))
    limit_db = package.manifest["prediction"]["scores"][0]["causal_limit_db"]
    assert total_db == pytest.approx(package.manifest["predicted_nmse_db"] - limit_db, abs=0.05)
    assert sum(losses_db) == pytest.approx(total_db, abs=0.05 * (len(losses_db) + 1))
