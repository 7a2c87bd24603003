"""`edge-anc build --compatible-with`."""

import json

import numpy as np
import pytest

from edge_anc.build import build
from edge_anc.controllers.design_problem import make_filter_problem
from edge_anc.controllers.sfanc import design_sfanc, redesign_sfanc
from edge_anc.package.storage import make_package, read_package, write_package
from edge_anc.progress import SILENT
from edge_anc.rig import load_rig
from edge_anc.simulation.loop import Firmware
from tests.edge_anc.cli.runner import run_cli
from tests.firmware_gen.controller.synthetic import generate_disturbance
from tests.firmware_gen.controller.test_parameters import load_block
from tests.rigs import make_resonant_response, write_project


def write_feedback_project(directory, **tables):
    return write_project(directory, feedback=make_resonant_response(3, 30, gain=0.1), **tables)


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("deployed")
    build(write_feedback_project(directory), directory / "out")
    return directory / "out"


def test_the_deployed_firmware_runs_another_plant_as_that_plants_own_firmware_does(deployed, tmp_path):
    paths = (
        make_resonant_response(11, 140),
        make_resonant_response(12, 25),
        make_resonant_response(13, 9, gain=0.1)[:60],
    )
    project = write_project(tmp_path, *paths, controller={"taps": None, "adapt": None})
    result = run_cli("build", project, "--compatible-with", deployed, "--out", tmp_path / "out", "--json")
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["parameters"]["layout"] == read_package(deployed).manifest["parameters"]["layout"]
    assert "canceller" not in "".join(json.loads(result.stdout)["warnings"])

    plant, noise = load_rig(project).nominal, generate_disturbance(4)
    session = Firmware(read_package(deployed).sources).boot()
    assert session.simulate(plant, noise).compute_nmse_db() > -3
    assert load_block(session, block := np.fromfile(tmp_path / "out/parameters.bin", np.uint8))
    expected = Firmware(build(write_project(tmp_path, *paths), tmp_path / "own").sources).run(plant, noise)
    assert session.simulate(plant, noise).compute_nmse_db(2) == pytest.approx(expected.compute_nmse_db(2), abs=0.5)
    assert len(block) == json.loads(result.stdout)["parameters"]["size_bytes"]


def test_a_feedback_path_that_outlasts_the_deployed_canceller_gives_a_warning(deployed, tmp_path):
    feedback = np.zeros(400)
    feedback[[30, 390]] = 0.3, 0.1  # The echo has a tenth of the energy.
    package = build(write_project(tmp_path, feedback=feedback), tmp_path / "out", compatible_with=deployed)
    assert "-10.0 dB of the feedback stays uncancelled" in package.manifest["warnings"][0]


def test_firmware_with_a_corrector_is_rejected_before_the_design(deployed, tmp_path):
    package = read_package(deployed)
    package.manifest["parameters"]["settings"]["CORRECTS"] = 1
    write_package(make_package(package.manifest, package.files), tmp_path / "arn")
    project = write_feedback_project(tmp_path)
    result = run_cli("build", project, "--compatible-with", tmp_path / "arn", "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert "was trained for the deployed plant" in result.stderr
    assert "Designing" not in result.stderr


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"controller": {"taps": 512}}, "controller.taps is 512, and the firmware has 256"),
        ({"controller": {"adapt": True}}, "controller.adapt is true, and the firmware has false"),
        ({"controller": {"kind": "sfanc"}}, "controller.kind is sfanc, and the firmware has fixed"),
        ({"sample_rate": 8000}, "sample_rate is 8000, and the firmware has 16000"),
        ({"board": "nucleo-g474re"}, "board is nucleo-g474re, and the firmware has stm32f4-discovery"),
        ({"paths": {"feedback": "none"}}, "paths.feedback is none, and the firmware has a path"),
        ({"loudspeaker": {"eta2": 0.5}}, "the firmware was built with another loudspeaker.eta2"),
    ],
)
def test_the_setting_that_prevents_it_is_named(deployed, tmp_path, tables, cause):
    project = write_feedback_project(tmp_path, **tables)
    result = run_cli("build", project, "--compatible-with", deployed, "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert f"The parameters cannot load into the firmware of {deployed}: {cause}." in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("key", "message"), [("parameters", "cannot load parameters"), ("board", "is an export")])
def test_a_package_that_loads_no_parameters_is_rejected(deployed, tmp_path, key, message):
    package = read_package(deployed)
    manifest = {name: value for name, value in package.manifest.items() if name != key}
    write_package(make_package(manifest, package.files), tmp_path / "old")
    project = write_feedback_project(tmp_path)
    result = run_cli("build", project, "--compatible-with", tmp_path / "old", "--out", tmp_path / "out")
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_trained_selector_is_kept_and_its_classes_are_designed_for_the_new_plant(tmp_path):
    """The shipped network stands in for a trained one, so its classes' own design is the oracle."""
    rigs = [
        load_rig(write_project(tmp_path, make_resonant_response(seed, 8), controller={"kind": "sfanc", "taps": taps}))
        for seed, taps in ((1, 128), (11, 256))
    ]
    problems = [make_filter_problem(rig, rig.project.controller.taps) for rig in rigs]
    deployed, expected = (design_sfanc(rig, problem, SILENT) for rig, problem in zip(rigs, problems, strict=True))
    package = make_package({"design": {"selector": "trained"}}, deployed.files)
    controller = redesign_sfanc(package, rigs[1], problems[1], SILENT)
    assert controller.selector.model == deployed.selector.model
    for index in range(1, len(expected.bank)):
        psd = expected.spectra[index].psd
        residual, best, stale = (
            psd @ problems[1].compute_residual(each.bank[index]) for each in (controller, expected, deployed)
        )
        assert 10 * np.log10(residual / best) < 0.5 < 10 * np.log10(stale / best)
