"""Tuning for a board changes the cycles on that board, and never the results."""

import numpy as np
import pytest

from boards import Cache, load_board
from edge_anc.simulation.device_model import DeviceModel
from firmware_gen.image import choose_port, link_image
from firmware_gen.net import compile_model
from firmware_gen.net.application import generate_application
from firmware_gen.net.binding import bind_model
from firmware_gen.net.loading import load_model
from firmware_gen.net.target import Target, make_target
from tests.firmware_gen.net.graphs import RELU, ModelBuilder, make_stimulus, run_micro


@pytest.fixture(scope="module")
def tflite():
    builder = ModelBuilder("int8")
    x = builder.add_convolution(builder.add_input((1, 6, 20, 32)), 32, activation=RELU)
    x = builder.add_convolution(x, 32, depthwise=True, activation=RELU)
    return builder.write_tflite(builder.add_convolution(x, 64, size=(1, 1)))


def make_board(cache_bytes):
    """An STM32F4 with an instruction cache of `cache_bytes`, whose weights are in RAM, so that only code can stall."""
    board = load_board("stm32f4-discovery")
    flash = board.flash.model_copy(update={"code_cache": Cache(size_bytes=cache_bytes, ways=cache_bytes // 16)})
    return board.model_copy(update={"memory": (flash, *board.memory[1:]), "port": None})


def count_cycles(tflite, board, tuned_for):
    """The cycles on `board` of the code for the board `tuned_for`, whose result must equal TFLite Micro's."""
    roles = bind_model(load_model(tflite))
    library = compile_model(tflite, board=tuned_for)
    image = link_image(generate_application(roles)[0], choose_port(board, 16_000, 1, 1), board, 16_000, library)
    device = DeviceModel.load_image(image, roles)
    inputs = make_stimulus(device.input.shape, "int8", 4)[-1]
    result, call = device.invoke(inputs)
    np.testing.assert_array_equal(result, run_micro(tflite, inputs[None])[0])
    return call.cycles


def test_code_for_no_board_fits_a_cache_of_1_kb(tflite):
    assert count_cycles(tflite, make_board(1024), None) < 1.01 * count_cycles(tflite, make_board(4096), None)


def test_code_for_a_board_fits_its_smaller_cache(tflite):
    board = make_board(512)
    cycles = count_cycles(tflite, board, board)
    assert cycles < 1.05 * count_cycles(tflite, make_board(4096), board)
    assert cycles < 0.95 * count_cycles(tflite, board, None)


def test_the_target_is_the_slowest_memory_that_a_board_may_use():
    assert make_target(load_board("nucleo-g474re")) == Target(1024, 8, 4, 256)
    assert make_target(load_board("pico2")) == Target(2048, 8, 84, 16_384)
