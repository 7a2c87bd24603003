"""The real measuring image, over a serial line, on a simulated rig."""

import json
import tomllib
import zlib

import numpy as np
import pytest
import tomli_w
from typer.testing import CliRunner

from edge_anc.build import build
from edge_anc.cli import app
from edge_anc.errors import InputError
from edge_anc.measurement.board import build_firmware, listen, play
from edge_anc.measurement.identify import identify
from edge_anc.package.storage import read_package
from firmware_gen.errors import GenerateError
from tests.edge_anc.measurement.simulated_board import BOARD, SimulatedBoard
from tests.edge_anc.measurement.sound_card import compute_error_db, make_coloured_noise, record_noise, save_capture
from tests.images.serial_line import LossyLine, open_serial_port
from tests.rigs import make_resonant_response

RATE = 4000
P, S, F = (
    make_resonant_response(1, 30, 128),
    -make_resonant_response(2, 6, 96, 0.6),
    make_resonant_response(3, 16, 96, 0.1),
)
LONG_TIMEOUT = {"timeout_s": 120}


def run_measure(*arguments):
    result = CliRunner().invoke(app, ["measure", *map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def elf(tmp_path_factory):
    out = tmp_path_factory.mktemp("firmware")
    run_measure("firmware", "--board", BOARD.name, "--out", out, "--sample-rate", RATE, "--period-s", 0.25)
    package = read_package(out)
    assert [package.manifest[key] for key in ("kind", "board", "flashable")] == ["measuring", BOARD.name, True]
    return package.files["firmware.elf"]


def test_a_controller_built_from_the_boards_own_measurement_cancels_on_its_rig(elf, tmp_path):
    board, ambient = SimulatedBoard(elf, [[F, S]], eta2=0.2), record_noise(make_coloured_noise(5, rate=RATE), [P], 60)
    with open_serial_port(board.handle_request) as port:
        run_measure("play", "--port", port, "--out", tmp_path / "s.wav", "--periods", 2, "--timeout-s", 120)
        board.ambient = ambient
        run_measure("listen", "--port", port, "--out", tmp_path / "n.wav", "--seconds", 4, "--timeout-s", 120)
    result = run_measure("paths", "--speaker", tmp_path / "s.wav", "--noise", tmp_path / "n.wav", "--out", tmp_path)

    # The tick for which the drive waits in the DAC is in both files, once.
    assert compute_error_db(tmp_path / "secondary_1_1.wav", np.append(0, S)) < -45
    assert compute_error_db(tmp_path / "feedback_1.wav", np.append(0, F)) < -35
    assert result["eta2"] == pytest.approx(0.2, rel=0.1)
    assert result["noise_dbfs"] == pytest.approx(-30, abs=0.3)
    assert board.worst_cycles < 400

    project = tomllib.loads((tmp_path / "anc.toml").read_text())
    assert (project["board"], project["sample_rate"], project["paths"]["includes_board"]) == (BOARD.name, RATE, True)
    project["controller"] = {"kind": "fixed", "taps": 128, "temperature_swing_c": 0}
    (tmp_path / "anc.toml").write_text(tomli_w.dumps(project))
    package = build(tmp_path / "anc.toml", tmp_path / "out")
    assert (package.manifest["timing"]["verdict"], package.manifest["latency_samples"]) == ("pass", 0)

    def measure_nmse_db(late_samples):
        rig = SimulatedBoard(
            package.files["firmware.elf"], [[np.roll(path, late_samples) for path in (F, S)]], 0.2, False
        )
        rig.ambient = ambient
        rig.machine.call_function("app_cancel")
        return 20 * np.log10(rig.run_samples(4000)[1, 1500:].std() / ambient[1, 1500:4000].std())

    assert measure_nmse_db(0) < -22
    assert min(measure_nmse_db(1), measure_nmse_db(-1)) > -10

    with pytest.raises(InputError, match=r"holds the latency of stm32f4-discovery at 4,000 Hz, so it cannot describe"):
        identify(tmp_path / "other", [str(tmp_path / "s.wav")], noise=[str(tmp_path / "n.wav")], board="pico2")
    with pytest.raises(InputError, match=r"n\.wav is a recording of the noise\. Give it to --noise"):
        identify(tmp_path / "other", [str(tmp_path / "n.wav")], noise=[str(tmp_path / "s.wav")])


def test_a_small_custom_board_captures_inputs_in_groups_and_retries_corrupt_frames(tmp_path):
    small = BOARD.model_dump(mode="json", exclude_none=True) | {"name": "small"}
    for region in small["memory"][1:3]:
        region["size_bytes"] = 16384
    (tmp_path / "small.toml").write_text(tomli_w.dumps(small))
    board_file = str(tmp_path / "small.toml")
    package = build_firmware(board_file, tmp_path / "fw", sample_rate=RATE, speakers=2, error_mics=2, period_s=0.25)
    paths = [[make_resonant_response(10 * speaker + n, 5 + n, 64, 0.5) for n in range(3)] for speaker in range(2)]
    board = SimulatedBoard(package.files["firmware.elf"], paths)
    with open_serial_port(LossyLine(2e-4).connect(board.handle_request)) as port:
        assert play(port, tmp_path / "s.wav", periods=1, **LONG_TIMEOUT)["repeated_requests"] > 5
    noise = save_capture(
        tmp_path / "n.wav", record_noise(make_coloured_noise(4, rate=RATE), [P, -P]), "reference,error1,error2", RATE
    )
    with pytest.raises(InputError, match="measured on your own board, small"):
        identify(tmp_path / "rig", [str(tmp_path / "s.wav")], noise=[noise])
    identify(tmp_path / "rig", [str(tmp_path / "s.wav")], noise=[noise], board=board_file)
    assert 'board = "../small.toml"' in (tmp_path / "rig/anc.toml").read_text()
    for speaker, row in enumerate(paths, 1):
        for name, path in zip(["feedback_{}", "secondary_{}_1", "secondary_{}_2"], row, strict=True):
            assert compute_error_db(tmp_path / f"rig/{name.format(speaker)}.wav", np.append(0, path)) < -38


def test_a_clipping_microphone_stops_playback(elf, tmp_path):
    board = SimulatedBoard(elf, [[F, 200 * S]])
    with (
        open_serial_port(board.handle_request) as port,
        pytest.raises(InputError, match="The input error1 clips, so loudspeaker 1"),
    ):
        play(port, tmp_path / "s.wav", **LONG_TIMEOUT)
    assert np.abs(board.drive_history).max() < 0.02
    assert not (tmp_path / "s.wav").exists()


def test_an_interrupted_host_silences_the_board(elf, tmp_path):
    board = SimulatedBoard(elf, [[F, S]])

    def raise_interrupt(_seconds):
        raise KeyboardInterrupt

    with open_serial_port(board.handle_request) as port, pytest.MonkeyPatch.context() as patch:
        patch.setattr("edge_anc.measurement.link.time.sleep", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            play(port, tmp_path / "s.wav", periods=255, **LONG_TIMEOUT)
    assert np.any(board.drive_history[2000:2100])
    assert not np.any(board.drive_history[2048 + 1030 : 4096])


@pytest.mark.parametrize(
    ("reply", "message"),
    [(b"", r"does not respond within 0\.01 s\. Check the cable"), (b"muted\r\n", "sends corrupt data")],
)
def test_a_board_without_the_firmware_fails_after_retries(tmp_path, reply, message):
    with open_serial_port(lambda _: reply) as port, pytest.raises(InputError, match=message):
        listen(port, tmp_path / "n.wav", timeout_s=0.01)


def test_firmware_of_release_0_1_0_is_named(tmp_path):
    def reply_as_version_1(received):
        """That firmware answers only if the latest 16 bytes are a request with its CRC."""
        request = received[-16:]
        is_valid = request[:3] == b"EAI" and zlib.crc32(request[:12]).to_bytes(4, "little") == request[12:]
        return request[:4] + b"\2\0{}" if is_valid else b""

    with open_serial_port(reply_as_version_1) as port, pytest.raises(InputError, match=r"0\.1\.0.* Build it again"):
        listen(port, tmp_path / "n.wav", timeout_s=0.5)


def test_a_rate_that_the_driver_rejects_is_an_input_error(tmp_path, monkeypatch):
    def reject_baud(*_, **__):
        raise ValueError("Failed to set custom baud rate (250000)")

    monkeypatch.setattr("serial.Serial", reject_baud)
    with pytest.raises(InputError, match=r"cannot be set up: .*250000.* Check --port and --baud"):
        listen(str(tmp_path / "port"), tmp_path / "n.wav", baud=250_000)


def test_a_reset_and_late_samples_are_detected(elf, tmp_path):
    def reset_board(machine):
        machine.call_function("app_init")

    def add_late_samples(machine):
        machine.write_memory(machine.get_symbol_address("late_sample_count"), (200).to_bytes(4, "little"))

    for cause_fault, message in [(reset_board, "was reset during"), (add_late_samples, "was late for 200 sample")]:
        board = SimulatedBoard(elf, [[F, S]])

        def inject_fault(received, board=board, cause_fault=cause_fault):
            if board.ticks:
                cause_fault(board.machine)
            return board.handle_request(received)

        with open_serial_port(inject_fault) as port, pytest.raises(InputError, match=message):
            play(port, tmp_path / "s.wav", periods=1, **LONG_TIMEOUT)


def test_invalid_settings_are_rejected(elf, tmp_path):
    with pytest.raises(InputError, match=r"The serial port .*absent cannot be used"):
        play(str(tmp_path / "absent"), tmp_path / "s.wav")
    with pytest.raises(GenerateError, match="A period of 32,768 samples does not fit stm32f4-discovery"):
        build_firmware(BOARD.name, tmp_path / "fw", period_s=2)
    with open_serial_port(SimulatedBoard(elf, [[F, S]]).handle_request) as port:  # noqa: SIM117
        with pytest.raises(InputError, match=r"--level-dbfs is -6\. It must be from -60 to -1\d\."):
            play(port, tmp_path / "s.wav", level_dbfs=-6, **LONG_TIMEOUT)
