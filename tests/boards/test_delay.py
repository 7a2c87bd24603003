from dataclasses import astuple
from pathlib import Path

import pytest

import boards
from boards import BoardError, compute_latency, load_board


def test_stm32_latency_is_one_period_plus_hold_and_dac_settling():
    delays = compute_latency(load_board("stm32f4-discovery"), 16000)
    assert delays.total_us == pytest.approx(62.5 + 31.25 + 1.5)
    assert delays.total_samples == pytest.approx(1.524)


def test_total_latency_is_independent_of_channel_count_and_clock():
    board = load_board("pico2")
    one, many = (
        compute_latency(board, 16000),
        compute_latency(board.model_copy(update={"clock_mhz": 1}), 16000, input_count=3, output_count=2),
    )
    assert many.total_samples == one.total_samples
    assert many.computation_us == pytest.approx(62.5 - 3 * 2 - 2 * 1)


def test_teensy_latency_matches_the_stock_library_measurement():
    board = load_board("teensy4")
    stock = board.model_copy(update={"audio": board.audio.model_copy(update={"block_samples": 128})})
    assert compute_latency(stock, 44100).total_us == pytest.approx(6500, abs=25)


def test_the_teensys_update_has_14_of_its_16_sample_periods():
    delays = compute_latency(load_board("teensy4"), 48_000)
    assert delays.computation_us == pytest.approx(14e6 / 48_000)
    assert delays.total_samples == pytest.approx(2 * 16 - 1 + 10 + 22)


@pytest.mark.parametrize("reported_samples", [1.6, -1.5, -23.4])
def test_the_probes_delay_can_be_added_to_fifo_samples_for_a_slower_or_a_faster_codec(tmp_path, reported_samples):
    text = Path(boards.__file__).with_name("daisy-seed.toml").read_text()
    (tmp_path / "mine.toml").write_text(text.replace("fifo_samples = 2", f"fifo_samples = {2 + reported_samples}"))
    stock, corrected = (compute_latency(load_board(name), 16_000) for name in ("daisy-seed", tmp_path / "mine.toml"))
    assert corrected.total_samples - stock.total_samples == pytest.approx(reported_samples)
    assert min(astuple(corrected)) >= 0


def test_sample_rate_must_be_positive():
    with pytest.raises(BoardError, match=r"^sample_rate is 0 Hz; expected a value above 0\.$"):
        compute_latency(load_board("pico2"), 0)
