import numpy as np
import pytest

from boards import load_board
from edge_anc.acoustics.plant import Plant
from edge_anc.evaluation.prediction.simulator import get_converters
from edge_anc.simulation.loop import Converters, Firmware
from firmware_gen.fir import export_bank
from tests.rigs import SAMPLE_RATE, make_impulse

PLANT = Plant(SAMPLE_RATE, make_impulse(12, 0.5)[None], make_impulse(6, 0.5)[None, None], latency_samples=1)
NOISE_RMS = 0.03


def compute_noise_power(effective_bits):
    """The definition of ENOB: a full-scale sine, of power 1/2, over this noise is 6.02 ENOB + 1.76 dB."""
    return 0.5 * 10 ** (-(6.02 * effective_bits + 1.76) / 10)


@pytest.mark.parametrize(("name", "adc_bits", "dac_bits"), [("pico2", 9.2, 11.7), ("nucleo-g474re", 10.6, 11.4)])
def test_an_exact_filter_leaves_the_noise_of_the_effective_bits(name, adc_bits, dac_bits):
    firmware = Firmware(export_bank(make_impulse(5, -1.0, 8)[None, None], "anc", SAMPLE_RATE))
    converters = get_converters(load_board(name))
    noise = np.random.default_rng(0).normal(0, NOISE_RMS, SAMPLE_RATE)
    # At a gain of 1 the drive is already on the DAC's steps, so the DAC adds no quantization noise.
    expected = (compute_noise_power(adc_bits) + compute_noise_power(dac_bits) - compute_noise_power(12)) / NOISE_RMS**2
    assert firmware.run(PLANT, noise, converters).compute_nmse_db() == pytest.approx(10 * np.log10(expected), abs=0.15)
    assert converters.noise_powers == pytest.approx(tuple(map(compute_noise_power, (adc_bits, dac_bits))), rel=0.01)


def test_a_codec_adds_its_own_noise_to_the_rounding_to_16_bits():
    adc_power, _ = get_converters(load_board("daisy-seed")).noise_powers
    assert adc_power == pytest.approx(compute_noise_power(16.2) + compute_noise_power(16), rel=0.01)


def test_a_board_file_without_effective_bits_keeps_one_lsb_of_adc_noise():
    board = load_board("pico2")
    unstated = {name: getattr(board, name).model_copy(update={"effective_bits": None}) for name in ("adc", "dac")}
    assert get_converters(board.model_copy(update=unstated)) == Converters(12, 12, 1.0, 0.0)
