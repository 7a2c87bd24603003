"""A network that is linked for a board computes what TFLite Micro computes, in the board's memory."""

import numpy as np
import pytest

from boards import load_board
from edge_anc.simulation.device_model import DeviceModel, link_model, time_model
from firmware_gen.net.binding import bind_model
from firmware_gen.net.loading import load_model
from tests.firmware_gen.net.graphs import ModelBuilder, make_stimulus, run_micro
from tests.firmware_gen.net.test_variables import make_streaming_model


@pytest.mark.parametrize("board", ["nucleo-g474re", "cv32e40p"])
def test_linked_image_matches_micro(board):
    tflite, sequence = make_streaming_model("int8"), make_stimulus((1, 1, 1, 4), "int8", 10)
    device = DeviceModel.load_image(link_model(tflite, load_board(board)), bind_model(load_model(tflite)))
    np.testing.assert_array_equal([device.invoke(x)[0] for x in sequence], run_micro(tflite, sequence))


@pytest.mark.parametrize(
    ("board", "code_region", "tables_region"), [("pico2", "flash", "flash"), ("teensy4", "itcm", "dtcm")]
)
def test_library_is_placed_as_by_the_default_linker_script(board, code_region, tables_region):
    placement = link_model(make_streaming_model("int8"), load_board(board)).board.placement
    assert (placement.code, placement.tables) == ((code_region,), (tables_region,))


def test_weights_in_flash_cost_its_wait_states():
    builder, weight_bytes = ModelBuilder("int8"), 256 * 128
    tflite = builder.write_tflite(builder.add_dense(builder.add_input((1, 256)), 128))
    board = load_board("stm32f4-discovery")
    in_ram = board.model_copy(update={"placement": board.placement.model_copy(update={"tables": ("sram",)})})
    fast, slow = time_model(tflite, in_ram), time_model(tflite, board)
    assert fast.worst_cycles > weight_bytes / 2  # SMLAD does two products in a cycle
    stall_cycles = weight_bytes / board.flash.line_bytes * board.flash.wait_states
    assert slow.worst_cycles - fast.worst_cycles == pytest.approx(stall_cycles, rel=0.3)
    assert fast.ram_bytes - slow.ram_bytes == pytest.approx(weight_bytes, rel=0.1)
    assert weight_bytes < slow.flash_bytes < weight_bytes + 8000
