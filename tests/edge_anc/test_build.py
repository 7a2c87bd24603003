"""`edge-anc build`, through the command line."""

import ctypes
import json
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
import soundfile
from scipy import signal

from boards import load_board
from edge_anc.acoustics import noise
from edge_anc.build import _list_update_notes
from edge_anc.package.bank import restore_bank
from edge_anc.package.storage import read_package
from tests.edge_anc.cli.runner import run_cli
from tests.images.stub_controller import StubController
from tests.rigs import SAMPLE_RATE, make_resonant_response, write_project
from tests.tools import require_program

SPECIAL_NAME = "$x$ <script>&\"' ??"


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """A directory with a project, input files with special characters in their names, and its package in out/."""
    directory = tmp_path_factory.mktemp("rig")
    soundfile.write(
        directory / f"{SPECIAL_NAME}.wav",
        0.1 * noise.generate_fan(np.random.default_rng(5), 2 * SAMPLE_RATE, SAMPLE_RATE),
        SAMPLE_RATE,
    )
    np.save(directory / f"{SPECIAL_NAME}.npy", make_resonant_response(1, 60))
    project = write_project(
        directory, paths={"primary": f"{SPECIAL_NAME}.npy"}, noise={"recordings": [f"{SPECIAL_NAME}.wav"]}
    )
    result = run_cli("build", project, "--out", directory / "out", "--json")
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout) == read_package(directory / "out").manifest
    return directory


def test_the_package_contains_the_documented_files(project_directory):
    package = read_package(project_directory / "out")
    assert {"src/anc.h", "port/link.ld", "firmware.elf", "timing.json", "report.html"} <= package.files.keys()
    assert package.manifest["inputs"].keys() == {"anc.toml", "S.npy", f"{SPECIAL_NAME}.npy", f"{SPECIAL_NAME}.wav"}
    assert package.manifest["timing"]["verdict"] == "pass"
    assert package.manifest["timing"]["causality_margin_us"] == pytest.approx((60 - 10 - 1.52) * 62.5, abs=30)
    assert any("uncalibrated" in note for note in package.manifest["notes"])
    assert restore_bank(package)[0].shape == (1, 1, 256)


def test_the_prediction_matches_an_independent_simulation_of_the_sources(project_directory):
    source, library = project_directory / "out/src", project_directory / "outside.so"
    subprocess.run(
        [
            require_program("cc"),
            "-std=c99",
            "-O1",
            "-shared",
            "-fPIC",
            f"-I{source}",
            *source.glob("*.c"),
            "-o",
            library,
        ],
        check=True,
    )
    manifest, firmware = read_package(project_directory / "out").manifest, ctypes.CDLL(str(library))
    samples = soundfile.read(project_directory / f"{SPECIAL_NAME}.wav")[0]
    samples = (samples - samples.mean()) / samples.std() * 10**-1.5
    reference, drive = np.round(32768 * samples).astype(np.int16), np.zeros(len(samples), np.int16)
    state = np.zeros(100_000, np.uint64)
    firmware.anc_init(state.ctypes)
    firmware.anc_process_block(state.ctypes, reference.ctypes, None, drive.ctypes, ctypes.c_size_t(len(samples)))

    delayed_secondary = np.convolve(
        make_resonant_response(2, 10), np.sinc(np.arange(-300, 300) - manifest["latency_samples"])
    )[300:590]
    before = signal.lfilter(make_resonant_response(1, 60), 1, samples)[4000:]
    after = before + signal.lfilter(delayed_secondary, 1, drive / 32768)[4000:]
    independent_db = 10 * np.log10(np.sum(after**2) / np.sum(before**2))
    assert independent_db < -20
    assert manifest["predicted_ideal_nmse_db"] == pytest.approx(independent_db, abs=0.3)
    assert manifest["predicted_nmse_db"] > manifest["predicted_ideal_nmse_db"]


def test_the_sensitivity_to_gain_is_the_closed_form(project_directory):
    points = read_package(project_directory / "out").manifest["prediction"]["sensitivity"]["gain_error_db"]
    by_gain = {point["value"]: point for point in points}
    for gain_db in (-6, 3):
        assert by_gain[gain_db]["nmse_db"] == pytest.approx(20 * np.log10(abs(1 - 10 ** (gain_db / 20))), abs=0.3)
    assert by_gain[10]["muted"]


def test_the_report_is_self_contained_and_escapes_file_names(project_directory):
    tags, links, texts = [], [], []

    class ReportParser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            links.extend(value for name, value in attributes if name.endswith(("href", "src")))

        def handle_data(self, text):
            texts.append(text)

    ReportParser().feed((project_directory / "out/report.html").read_text())
    assert tags.count("svg") == 6
    assert tags.count("audio") == 2
    assert not {"script", "link", "img"} & set(tags)
    assert all(link.startswith(("#", "data:audio/flac;base64,")) for link in links)
    assert {f"{SPECIAL_NAME}.npy", f"{SPECIAL_NAME}.wav"} <= set(texts)


def test_check_detects_each_change_and_writes_nothing(project_directory, tmp_path):
    moved = shutil.copytree(project_directory, tmp_path / "moved")

    def list_changes(*options):
        result = run_cli("build", moved / "anc.toml", "--out", moved / "out", "--check", "--json", *options)
        changes = json.loads(result.stdout)["changes"]
        assert result.exit_code == bool(changes)
        return " ".join(changes)

    assert list_changes() == ""
    assert "board has changed" in list_changes("--board", "pico2")
    np.save(moved / "S.npy", -make_resonant_response(2, 10))
    assert list_changes() == "S.npy has changed."
    assert read_package(moved / "out") == read_package(project_directory / "out")


def test_a_noncausal_design_exits_1_and_reports_its_cause(tmp_path):
    project = write_project(tmp_path, timing={"extra_delay_us": 6000}, noise={"coherence": 0.9})
    result = run_cli("build", project, "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert "FAIL" in result.stdout
    assert "Limited by  causality" in result.stdout
    assert "us after the noise" in (tmp_path / "out/report.html").read_text()
    # With enough causality margin, the incoherent tenth of the noise remains.
    prediction = read_package(tmp_path / "out").manifest["prediction"]
    assert 6 < prediction["limits"][0]["gain_db"] < 10
    assert "coherence" in [limit["cause"] for limit in prediction["limits"]]


@pytest.mark.parametrize(
    ("change", "options", "exit_code", "message"),
    [
        ({"secondary": np.zeros(9)}, [], 2, "S.npy is silent"),
        ({"paths": {"primary": "gone.npy"}}, [], 2, "gone.npy does not exist"),
        ({"controller": {"tapz": 9}}, [], 2, "taps"),
        ({}, ["--board", "stm32f4-discovry"], 2, "stm32f4-discovery"),
        ({}, ["--name", "a b"], 2, "cannot prefix C identifiers"),
        ({}, ["--cc", "no-such-gcc"], 3, "no-such-gcc was not found"),
    ],
)
def test_bad_input_prints_a_message_and_writes_no_directory(tmp_path, change, options, exit_code, message):
    result = run_cli("build", write_project(tmp_path, **change), "--out", tmp_path / "out", *options)
    assert (result.exit_code, result.stdout) == (exit_code, "")
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("board", "table_bytes", "note_count"),
    [("stm32f4-discovery", 8, 0), ("stm32f4-discovery", 790_000, 1), ("pico2", 8, 0)],
)
def test_a_flashable_image_with_no_second_slot_has_a_note(board, table_bytes, note_count):
    notes = _list_update_notes(StubController(table_bytes=table_bytes).build(load_board(board)).image)
    assert [note.startswith("`edge-anc update` cannot replace") for note in notes] == [True] * note_count
