"""Every command, for a board whose core has no timing model."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

import boards
import hw_sim.cli
from edge_anc.build import fit_to_board
from edge_anc.controllers.sizing import describe_unchecked_sizing, list_sizings
from edge_anc.package.storage import read_package
from edge_anc.rig import load_rig
from tests.edge_anc.cli.runner import run_cli
from tests.firmware_gen.integration.libraries import run_program
from tests.rigs import SAMPLE_RATE, make_resonant_response, write_project
from tests.tools import require_program

F4_TOML = Path(boards.__file__).with_name("stm32f4-discovery.toml").read_text()


def write_unmodelled_project(directory, core="Cortex-M0+", ram_bytes=131_072, **tables):
    """The board is the STM32F4DISCOVERY, with another core and without its CCM."""
    project = write_project(directory, board="mine.toml", **tables)
    text = F4_TOML.replace("cortex-m4", core).replace('["ccm", "sram"', '["sram"').replace("131_072", str(ram_bytes))
    (directory / "mine.toml").write_text(text)
    return project


def run_hw_sim(*arguments):
    return CliRunner().invoke(hw_sim.cli.app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unmodelled")
    project = write_unmodelled_project(directory, controller={"taps": 128})
    return directory, run_cli("build", project, "--out", directory / "out")


def test_the_build_gives_the_design_and_the_report_but_no_pass_and_no_image(built):
    directory, result = built
    package = read_package(directory / "out")
    manifest, timing = package.manifest, package.manifest["timing"]
    assert (result.exit_code, timing["verdict"], timing["worst_cycles"]) == (0, "not checked", None)
    assert manifest["latency_samples"] == pytest.approx(1.524)
    assert timing["causality_margin_us"] == pytest.approx((60 - 10 - 1.524) * 62.5, abs=63)
    assert manifest["predicted_nmse_db"] < -10
    assert not manifest["flashable"]
    assert not [name for name in package.files if name.endswith(".elf") or name.startswith("port/")]
    for text in (result.stdout, package.files["report.html"].decode()):
        assert "NOT CHECKED" in text
        assert "PASS" not in text


def test_hw_sim_repeats_the_verdict_and_still_fails_a_wrong_latency(built):
    out = built[0] / "out"
    result, delayed = run_hw_sim(out, "--json"), run_hw_sim(out, "--extra-delay-us", 100)
    assert (result.exit_code, json.loads(result.stdout)) == (0, read_package(out).manifest["timing"])
    assert (delayed.exit_code, delayed.stdout[:4]) == (1, "FAIL")
    assert run_hw_sim(out, "--board", "stm32f4-discovery").stdout.startswith("NOT CHECKED")


def test_flash_refuses_the_package(built):
    result = run_cli("flash", built[0] / "out")
    assert result.exit_code == 2
    assert "has no firmware.elf, since no image is built for the core cortex-m0+" in result.stderr


def test_evaluate_scores_the_package(built):
    directory = built[0]
    soundfile.write(directory / "noise.wav", np.random.default_rng(0).normal(0, 0.05, SAMPLE_RATE), SAMPLE_RATE)
    options = "--method", f"package={directory / 'out'}", "--noise", directory / "noise.wav"
    assert run_cli("evaluate", directory / "anc.toml", *options).exit_code == 0


def test_the_library_builds_without_dsp_instructions_and_without_a_diagnostic(built, tmp_path):
    flags = "-mthumb -mcpu=cortex-m0plus -O2 -DEA_CHECK_FLAGS -fsyntax-only".split()  # noqa: SIM905
    assert run_program(require_program("arm-none-eabi-gcc"), *flags, *(built[0] / "out" / "src").glob("*.c")) == ""


def test_the_comparison_reads_not_checked(built, monkeypatch):
    monkeypatch.setattr("edge_anc.compare.boards.list_board_names", list)
    row = run_cli("boards", built[0] / "anc.toml").stdout.splitlines()[1].split()
    assert row[:6] == ["mine", "not", "checked", "128", "not", "checked"]


def test_the_measuring_firmware_is_delivered_as_sources(built, tmp_path):
    result = run_cli("measure", "firmware", "--board", built[0] / "mine.toml", "--out", tmp_path / "out")
    files = read_package(tmp_path / "out").files
    assert ("port/port.h" in files, "firmware.elf" in files) == (True, False)
    assert "It cannot be flashed: no image is built for the core cortex-m0+" in result.stdout
    assert run_cli("flash", tmp_path / "out").exit_code == 2


def test_causality_and_memory_still_fail(tmp_path):
    project = write_unmodelled_project(tmp_path, "Xtensa LX7", ram_bytes=4096, primary=make_resonant_response(1, 8))
    verdict = fit_to_board(load_rig(project), cc="xtensa-esp32s3-elf-gcc").timed.verdict
    assert (verdict.verdict, len(verdict.reasons)) == ("fail", 2)
    assert verdict.causality_margin_us < 0
    assert verdict.reasons[1].startswith("RAM is")


def test_a_slower_core_gets_a_smaller_controller_and_a_warning_if_the_project_overrides_it(tmp_path):
    def load_core(core, **settings):
        return load_rig(write_unmodelled_project(tmp_path, core, controller=settings))

    slow, unknown, fast = (list_sizings(load_core(core, taps=None))[0].tap_count for core in ("M0+", "C28x", "M55"))
    assert slow == unknown < fast
    rig = load_core("M0+", taps=4096)
    assert "mine lacks the interrupt time" in describe_unchecked_sizing(rig, list_sizings(rig)[0])
