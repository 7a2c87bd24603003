from pathlib import Path

import pytest

import boards
from boards import Assumption, Board, BoardError, list_board_names, load_board

F4_TOML = Path(boards.__file__).with_name("stm32f4-discovery.toml").read_text()


def test_six_boards_are_shipped():
    assert list_board_names() == ["cv32e40p", "daisy-seed", "nucleo-g474re", "pico2", "stm32f4-discovery", "teensy4"]


@pytest.mark.parametrize("name", list_board_names())
def test_board_round_trips_through_json_and_sources_every_parameter(name):
    board = load_board(name)
    assert Board.model_validate_json(board.model_dump_json()) == board
    assert board.adc.effective_bits
    assert board.dac.effective_bits
    for table in (board, board.adc, board.dac, board.audio, *board.memory):
        assert [assumption for assumption in table.list_assumptions() if assumption.reason == "no source given"] == []


def test_relative_file_with_bom_and_crlf_loads(tmp_path):
    (tmp_path / "mine.toml").write_bytes(
        b"\xef\xbb\xbf" + F4_TOML.replace("\n", "\r\n").replace("cortex-m4", "Cortex-M4").encode()
    )
    board = load_board("mine.toml", relative_to=tmp_path)
    assert board == load_board("stm32f4-discovery").model_copy(update={"name": "mine"})


def test_parameters_without_a_source_are_assumptions(tmp_path):
    (tmp_path / "mine.toml").write_text(F4_TOML.replace('source = "RM0090, DAC"\n', ""))
    assert load_board(tmp_path / "mine.toml").dac.list_assumptions("dac.")[:3:2] == [
        Assumption("dac.bits", "12", "no source given"),
        Assumption("dac.channels", "2", "no source given"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("clock_mhz", "clock_mz", ": unknown key clock_mz. Did you mean clock_mhz?"),
        ("wait_states = 5", "waitstates = 5", ": unknown key memory[0].waitstates. Did you mean wait_states?"),
        (
            "ways = 64",
            "ways = 64, zzz = 1",
            ": unknown key memory[0].code_cache.zzz. The valid keys are size_bytes, ways.",
        ),
        ("clock_mhz = 168", "", ": clock_mhz is missing."),
        ("clock_mhz = 168", "clock_mhz = nan", ": clock_mhz is nan. Input should be a finite number."),
        ("channels = 2", "channels = 0", ": dac.channels is 0. Input should be greater than or equal to 1."),
        (
            '"cortex-m4"',
            '"cortx-m4"',
            ": core: 'cortx-m4' is not a known core. Did you mean 'cortex-m4'? Timing is checked on cortex-m4, "
            "cortex-m33, cortex-m7, cv32e40p. For another core, you can name its architecture, such as 'armv8-m'.",
        ),
        ("0x1000_0000", "0x1FFF_F000", ": ccm ends at 0x2000f000, inside sram, which starts at 0x20000000."),
        ('state = ["ccm", "sram"]', 'state = ["flash"]', ": placement.state names 'flash'. Choose from ccm, sram."),
        ("ways = 8", "ways = 3", ": memory[0]: a cache of 128 bytes does not divide into 3 ways of 16-byte lines."),
        (
            "assumed.delay_us",
            "assumed.delay",
            ": dac: assumed lists 'delay', but the table's parameters are "
            "bits, effective_bits, channels, delay_us, delay_samples, transfer_us.",
        ),
        ("bits = 11.4", "bits = 13", ": dac: effective_bits is 13; expected at most bits, which is 12."),
        (
            "[dac]",
            "[audio]\nreserved_samples = 1\n[dac]",
            ": audio: reserved_samples is 1; expected less than block_samples, which is 1.",
        ),
        (
            "[dac]",
            "[audio]\nfifo_samples = -1\n[dac]",
            ": audio.fifo_samples is -1; expected at least 0, which cancels adc.delay_samples and dac.delay_samples.",
        ),
        ("format = 1", "format = 2", " has format = 2, but this version reads format 1. Upgrade edge-anc."),
        (
            "format = 1",
            "format",
            " is not TOML in UTF-8: Expected '=' after a key in a key/value pair (at line 1, column 7).",
        ),
    ],
)
def test_invalid_file_message_names_the_key(tmp_path, old, new, message):
    file = tmp_path / "mine.toml"
    file.write_text(F4_TOML.replace(old, new))
    with pytest.raises(BoardError) as error:
        load_board(file)
    assert str(error.value) == f"{file}{message}"


def test_unknown_board_message_suggests_the_nearest_name():
    with pytest.raises(BoardError) as error:
        load_board("teensy")
    assert str(error.value) == (
        "There is no board named 'teensy'. Did you mean 'teensy4'? Choose from cv32e40p, daisy-seed, nucleo-g474re, "
        "pico2, stm32f4-discovery, teensy4, or give a TOML file's path."
    )
    with pytest.raises(BoardError, match=r"^The board file missing\.toml does not exist\.$"):
        load_board("missing.toml")
