"""The commands on packages of a user's bank, with and without a classifier."""

import json

import numpy as np
import pytest
import soundfile

from edge_anc.acoustics import noise
from edge_anc.build import build
from edge_anc.errors import InputError
from edge_anc.learn import learn
from edge_anc.package.bank import restore_bank
from edge_anc.package.freshness import check
from tests.classifiers import write_linear_classifier
from tests.edge_anc.cli.runner import run_cli
from tests.rigs import SAMPLE_RATE, write_project


def write_bank_project(directory, **tables):
    np.save(directory / "W.npy", np.random.default_rng(0).normal(0, 0.1, (2, 64)))
    return write_project(
        directory,
        bank={"file": "W.npy"},
        controller={"kind": "sfanc", "taps": 128},
        timing={"extra_delay_us": 4000, "allow_prediction": True},
        **tables,
    )


def test_a_bank_is_built_checked_extended_and_evaluated(tmp_path):
    project = write_bank_project(tmp_path)
    package = build(project, tmp_path / "package")
    assert package.manifest["timing"]["verdict"] == "pass"
    assert list(package.manifest["filters"]) == ["broadband", "user 1", "user 2"]
    assert not any("selector_net" in name for name in package.files)
    assert b"the bank amplifies noise with filters 1 and 2" in package.files["report.html"]
    assert check(project, tmp_path / "package") == []

    rng = np.random.default_rng(0)
    soundfile.write(
        tmp_path / "hum.wav", 0.03 * noise.generate_tones(rng, 11 * SAMPLE_RATE, SAMPLE_RATE, [900]), SAMPLE_RATE
    )
    learnt = learn(tmp_path / "package", [tmp_path / "hum.wav"], tmp_path / "learnt", most_new_filters=1)
    assert np.array_equal(restore_bank(learnt)[0][:-1], restore_bank(package)[0])
    methods = ("--method", tmp_path / "learnt", "--method", tmp_path / "package")
    result = run_cli("evaluate", project, *methods, "--noise", tmp_path / "hum.wav", "--json")
    after_db, before_db, *_ = (method["nmse_db"] for method in json.loads(result.stdout)["methods"])
    assert after_db < before_db - 6

    np.save(tmp_path / "W.npy", np.random.default_rng(1).normal(0, 0.1, (2, 64)))
    assert check(project, tmp_path / "package") == ["W.npy has changed."]


def test_a_log_mel_classifier_is_timed_and_cannot_be_retrained(tmp_path):
    weights = np.random.default_rng(0).normal(0, 0.1, (2, 16 * 20))
    write_linear_classifier(tmp_path / "model.onnx", (1, 16, 20), weights)
    project = write_bank_project(tmp_path, selector={"model": "model.onnx", "input": "log_mel"})
    package = build(project, tmp_path / "package", name="fan")
    assert package.manifest["timing"]["verdict"] == "pass"
    assert {"models/selector.tflite", "src/fan_spectrogram.c"} <= package.files.keys()
    with pytest.raises(InputError, match="has your own classifier"):
        learn(tmp_path / "package", [tmp_path], tmp_path / "learnt")
