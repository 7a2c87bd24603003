import csv
import json
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from edge_anc.acoustics import noise
from edge_anc.acoustics.metrics import power_to_db
from edge_anc.acoustics.responses import stack_responses
from edge_anc.build import build
from edge_anc.cli import app
from edge_anc.errors import InputError
from edge_anc.monitor import monitor
from edge_anc.rig import load_rig
from edge_anc.simulation.loop import Firmware
from tests.firmware_gen.controller.synthetic import generate_disturbance
from tests.firmware_gen.link.host_board import (
    PREDICTED_DB,
    RATE,
    HostBoard,
    design_controller,
    get_crc,
    write_test_package,
)
from tests.images.designed import make_damped_cosine
from tests.images.serial_line import LossyLine, open_serial_port

FAST = {"interval_s": 0.01, "timeout_s": 30}


def run_monitor(port, *arguments):
    result = CliRunner().invoke(app, ["monitor", "--port", port, "--interval-s", "0.01", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return result


def compute_errors_db(plant, expected):
    """Return the error of P, S and F relative to those of `expected`, with the latency, for the generic noise."""
    weights = noise.compute_generic_spectrum(np.fft.rfftfreq(4096, 1 / RATE))
    saved, true = (
        np.array([np.fft.rfft(path.ravel(), 4096) for path in (each.primary, *each.compute_loop_paths())])
        for each in (plant, expected)
    )
    return power_to_db(abs(saved - true) ** 2 @ weights / (abs(true) ** 2 @ weights))


def test_the_log_holds_the_true_levels_beside_the_prediction(tmp_path):
    board, line = HostBoard(design_controller(), step_s=0.05), LossyLine(0.004)
    board.advance(2)
    package = write_test_package(design_controller(), tmp_path / "package")
    with open_serial_port(line.connect(board.exchange_bytes)) as port:
        text = run_monitor(port, package, "--count", 20, "--log", tmp_path / "log.csv").stdout
        printed = run_monitor(port, "--count", 2, "--log", tmp_path / "log.jsonl", "--json").stdout
    run = board.advance(1)
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert (len(rows), text.count("running, filter 0"), text.count("(predicted -31.5)")) == (20, 20, 20)
    assert line.dropped_count + line.corrupted_count > 10
    last = {key: float(value) for key, value in rows[-1].items() if value and key not in ("time", "status")}
    assert (last["predicted_nmse_db"], last["predicted_nmse_500hz_db"]) == (PREDICTED_DB, -33)
    assert last["nmse_db"] == pytest.approx(run.compute_nmse_db(0), abs=2)
    assert last["error1_dbfs"] == pytest.approx(20 * np.log10(run.error.std()), abs=2)
    assert last["drive1_dbfs"] == pytest.approx(20 * np.log10(run.drive.std()), abs=1)
    assert (last["parameters_crc"], last["drive1_limiter_count"]) == (get_crc(design_controller()), 0)
    assert ("nmse_4000hz_db" in rows[0], "nmse_8000hz_db" in rows[0]) == (True, False)
    assert printed == (tmp_path / "log.jsonl").read_text()
    assert [(list(row), row["predicted_nmse_db"]) for row in map(json.loads, printed.splitlines())] == [
        (list(rows[0]), None)
    ] * 2


def test_it_stops_after_a_duration_or_an_interrupt_and_reports_a_stopped_controller(tmp_path):
    def raise_interrupt(_reading):
        raise KeyboardInterrupt

    board = HostBoard(design_controller(), step_s=0)
    board.is_running = False
    with open_serial_port(board.exchange_bytes) as port:
        result = monitor(port, seconds=0.5, interval_s=0.25, timeout_s=30)
        assert (result.reading_count <= 3, result.last_reading.status) == (True, "stopped")
        assert monitor(port, log=tmp_path / "log.csv", report_reading=raise_interrupt, **FAST).reading_count == 1
        assert "stopped: the rig test" in run_monitor(port, "--count", 1).stdout
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 2


def test_no_prediction_is_shown_for_other_parameters(tmp_path):
    board = HostBoard(design_controller(), step_s=0.5)
    with open_serial_port(board.exchange_bytes) as port:
        result = monitor(port, write_test_package(design_controller(50), tmp_path / "other"), count=2, **FAST)
        with pytest.raises(InputError, match=r"has the layout 0x\w+, and the firmware on"):
            monitor(port, write_test_package(design_controller(taps=128), tmp_path / "short"), count=1, **FAST)
    assert result.last_reading.to_row()["predicted_nmse_db"] is None
    assert [note[:31] for note in result.notes] == ["The board runs other parameters"]


def make_changed_plant():
    """Warmer air, a quieter loudspeaker with a new reflection, and another in the primary path."""
    plant = design_controller().rig.nominal.apply_warming(12)

    def add_reflection(path, delay, gain):
        return stack_responses(
            [path, np.broadcast_to(make_damped_cosine(delay, gain, 0.5), (*path.shape[:-1], delay + 30))]
        ).sum(axis=0)

    return replace(
        plant,
        primary=add_reflection(plant.primary, 70, 0.15),
        secondary=0.7 * add_reflection(plant.secondary, 20, 0.08),
        feedback=0.7 * plant.feedback,
    )


def test_the_saved_project_has_the_present_plant_and_builds(tmp_path):
    designed, plant = design_controller(), make_changed_plant()
    board = HostBoard(designed, plant)
    board.advance(40)
    package = write_test_package(designed, tmp_path / "package")
    with open_serial_port(LossyLine(1e-3).connect(board.exchange_bytes)) as port:
        start = len(board.runs)
        run_monitor(port, package, "--save-project", tmp_path / "rig", "--timeout-s", 30)
    assert not any(run.muted_s for run in board.runs[start:])

    saved = load_rig(tmp_path / "rig/anc.toml")
    assert min(compute_errors_db(designed.rig.nominal, plant)) > -8
    assert all(compute_errors_db(saved.nominal, plant) < [-15, -15, -8])
    feedback_power = saved.nominal.feedback[0] ** 2
    assert power_to_db(feedback_power[160:].sum() / feedback_power.sum()) < -35  # The true path has 54 taps.
    assert (saved.project.controller.max_gain_db, saved.nominal.latency_samples) == (18, 0)

    rebuilt = build(tmp_path / "rig/anc.toml", tmp_path / "out")
    assert rebuilt.manifest["timing"]["verdict"] == "pass"
    # With no error microphone, each firmware stays on its stored filter.
    old_db, new_db = (
        firmware.boot(error_mic=False).simulate(plant, generate_disturbance(2, rate=RATE)).compute_nmse_db()
        for firmware in (board.session.firmware, Firmware(rebuilt.sources))
    )
    assert (old_db > -8, new_db < -15) == (True, True)


def test_the_estimate_of_an_unchanged_plant_is_the_measurement(tmp_path):
    board = HostBoard(design_controller())
    with open_serial_port(board.exchange_bytes) as port:  # It waits for the first frame.
        result = monitor(port, save_project=tmp_path, **FAST)
    assert max(compute_errors_db(load_rig(result.project).nominal, board.plant)) < -30


def test_bands_that_the_noise_does_not_reach_keep_the_models_primary_path(tmp_path):
    designed = design_controller()
    # The identification that this causes discards the estimate of P in every band.
    plant = replace(
        designed.rig.nominal, secondary=-designed.rig.nominal.secondary, feedback=-designed.rig.nominal.feedback
    )
    board = HostBoard(designed, plant, noise=generate_disturbance(60, noise.generate_band, 100, 1500, rate=RATE))
    board.advance(30)
    with open_serial_port(board.exchange_bytes) as port:
        result = monitor(port, save_project=tmp_path, **FAST)
    project = tomllib.loads(result.project.read_text())
    assert project["controller"] == {"kind": "fixed", "taps": 256, "adapt": True, "probe": True}
    assert project["noise"]["level_dbfs"] == pytest.approx(-30, abs=1.5)
    assert compute_errors_db(load_rig(result.project).nominal, plant)[0] < -20


def test_invalid_requests_are_rejected(tmp_path):
    (tmp_path / "log.csv").touch()
    absent = str(tmp_path / "absent")
    for options, message in [
        ({"log": tmp_path / "log.csv"}, "exists, and would be overwritten"),
        ({"log": tmp_path / "log.txt"}, r"expected a name that ends in \.csv or \.jsonl"),
        ({"count": 0}, "--count is 0"),
        ({"seconds": float("nan")}, "--seconds is nan"),
        ({"package": tmp_path}, "is not a package"),
        ({}, "cannot be used"),
    ]:
        with pytest.raises(InputError, match=message):
            monitor(absent, **options)
    for design, options, message in [
        ({"adapt": False}, {}, "does not adapt, so it has no plant estimate"),
        ({}, {"has_name": False}, "Give its package, or --board"),
    ]:
        board = HostBoard(design_controller(**design), **options)
        with open_serial_port(board.exchange_bytes) as port, pytest.raises(InputError, match=message):
            monitor(port, save_project=tmp_path / "rig", **FAST)
    assert not (tmp_path / "rig").exists()


def test_a_line_that_loses_one_byte_in_fifty_still_gives_readings():
    board = HostBoard(design_controller(), step_s=0)
    with open_serial_port(LossyLine(0.01).connect(board.exchange_bytes)) as port:
        result = monitor(port, count=2, interval_s=0.01)
    assert (result.reading_count, result.last_reading.status) == (2, "running")
    assert result.repeated_requests > 10
