import json

import numpy as np
import pytest
from typer.testing import CliRunner

from edge_anc.cli import app
from edge_anc.errors import InputError
from edge_anc.package.storage import PARAMETERS, make_package, read_package, write_package
from edge_anc.update import update
from tests.firmware_gen.link.host_board import HostBoard, design_controller, get_crc, write_test_package
from tests.images.serial_line import LossyLine, open_serial_port


def test_repeated_updates_over_a_lossy_line_each_cancel_on_their_plant_without_a_mute(tmp_path):
    line = LossyLine(3e-4)
    board = HostBoard(design_controller(), step_s=0.005)
    board.session._error_mic = False  # So that only the update can change the filter.
    with open_serial_port(line.connect(board.exchange_bytes)) as port:
        for index, delay in enumerate((50, 40, 50)):
            designed = design_controller(delay)
            board.change_plant(primary=designed.rig.nominal.primary)
            assert board.measure_nmse_db() > -3
            package = write_test_package(designed, tmp_path / str(index))
            result = CliRunner().invoke(app, ["update", str(package), "--port", port, "--json"])
            summary = json.loads(result.stdout)
            assert (result.exit_code, summary["is_running"], summary["parameters_crc"]) == (0, True, get_crc(designed))
            board.advance(0.3)
            assert board.measure_nmse_db() < -20
    assert min(line.dropped_count, line.corrupted_count) > 10
    assert not any(run.muted_s for run in board.runs)


def test_a_transfer_that_breaks_off_changes_no_sample_and_can_be_repeated(tmp_path):
    line, board = LossyLine(), HostBoard(design_controller())
    line.cut_after_bytes = 5000
    package = write_test_package(design_controller(50), tmp_path)
    with open_serial_port(line.connect(board.exchange_bytes)) as port:
        result = CliRunner().invoke(app, ["update", str(package), "--port", port, "--timeout-s", "0.3"])
        assert result.exit_code == 1
        assert "The board keeps its previous parameters." in result.stderr
        board.advance(1)
        drive = np.hstack([run.drive for run in board.runs])
        line.cut_after_bytes = None
        assert update(package, port, timeout_s=30).is_running
    assert np.array_equal(drive, HostBoard(design_controller()).advance(drive.shape[-1] / 8000).drive)


@pytest.mark.parametrize(
    ("design", "changes", "has_store", "message"),
    [
        ({"taps": 128}, {}, True, r"has version 1 and layout 0x\w+; the firmware on .* --compatible-with"),
        ({}, {"board": "pico2"}, True, "designed for the latency of pico2, and the board on .* is stm32f4-discovery"),
        ({}, {}, False, "has no memory for a second block"),
    ],
)
def test_a_package_that_does_not_suit_the_board_is_not_sent(tmp_path, design, changes, has_store, message):
    line, board = LossyLine(), HostBoard(design_controller(), has_store=has_store)
    package = write_test_package(design_controller(**design), tmp_path, **changes)
    with open_serial_port(line.connect(board.exchange_bytes)) as port, pytest.raises(InputError, match=message):
        update(package, port, timeout_s=30)
    assert line.sent_count < 100


def test_a_failed_corrupt_or_missing_block_is_refused_before_the_port_opens(tmp_path):
    port = str(tmp_path / "absent")
    failed = write_test_package(design_controller(), tmp_path / "a", timing={"verdict": "fail", "reasons": ["Late."]})
    assert update(failed, port).reason == "Its verdict is fail. Late."
    block = read_package(failed).files[PARAMETERS]
    for files, message in [
        ({PARAMETERS: block[:-4]}, "is corrupt or cut short"),
        ({PARAMETERS: b""}, "is corrupt or cut short"),
        ({}, "has no parameters.bin"),
    ]:
        write_package(make_package({}, files), tmp_path / "b")
        with pytest.raises(InputError, match=message):
            update(tmp_path / "b", port)
