"""`monitor` and `update` against the STM32F407's image in Renode, over a line that drops and corrupts bytes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from boards import load_board
from edge_anc.monitor import monitor
from edge_anc.rig import load_rig
from edge_anc.update import update
from firmware_gen.image import patch_cycle_counts
from tests.firmware_gen.link.host_board import get_crc, write_test_package
from tests.images.designed import design_for_rig
from tests.images.renode import run_in_renode, wait_until, write_rig
from tests.images.serial_line import LossyLine

RATE = 4000
MIPS = 6
F4 = load_board("stm32f4-discovery")
# As in a default build, whose tables do not fit the RAM.
F4_TABLES_IN_FLASH = F4.model_copy(update={"placement": F4.placement.model_copy(update={"tables": ("flash",)})})
LONG_TIMEOUT = {"timeout_s": 30}


@cache
def design_controller(primary_delay, adapt, secondary_gain=1):
    return design_for_rig(
        RATE,
        primary_delay,
        controller={"taps": 96, "adapt": adapt},
        electronics={"loop_gain_db": 20 * np.log10(secondary_gain)},
    )


def write_image_package(designed, board, directory):
    elf = patch_cycle_counts(designed.build_image(board)[0], 0, 2000).elf
    return write_test_package(designed, directory, elf), elf


def read_settled_row(port, crc, package=None):
    """Return a reading of at least 1.5 s after the board reported `crc`."""

    def read_row(min_update_count):
        row = monitor(port, package, count=1, **LONG_TIMEOUT).last_reading.to_row()
        return (
            row["parameters_crc"] == crc
            and row["status"] == "running"
            and row["update_count"] >= min_update_count
            and row
        )

    first = wait_until(lambda: read_row(0))
    return wait_until(lambda: read_row(first["update_count"] + 6))


def measure_nmse_db(board, disturbance):
    return 20 * np.log10(board.read_pins()["pb0"][-2048:].std() / disturbance.std())


def test_updates_alternate_between_the_slots_and_survive_a_reset(tmp_path):
    designs = design_controller(30, False), design_controller(40, False, 2)
    (first, elf), (second, _) = (
        write_image_package(d, F4_TABLES_IN_FLASH, tmp_path / str(i)) for i, d in enumerate(designs)
    )
    line, disturbance = LossyLine(1e-3), write_rig(tmp_path, designs[0].rig.nominal)
    with run_in_renode(elf, tmp_path, line, MIPS) as (board, port):
        assert board.wait_for_line("cancelling")[1].startswith("replay: ok")
        row = read_settled_row(port, get_crc(designs[0]), first)
        assert row["nmse_db"] == pytest.approx(measure_nmse_db(board, disturbance), abs=2)

        assert update(second, port, **LONG_TIMEOUT).is_running
        disturbance = board.change_plant(designs[1].rig.nominal)
        board.reset()
        # The second loudspeaker has twice the gain, so only the second package's self-test passes.
        assert [line.split(":")[0] for line in board.wait_for_line("cancelling")[1:]] == [
            "replay",
            "parameters",
            "probe",
            "cancelling",
        ]
        read_settled_row(port, get_crc(designs[1]))
        assert measure_nmse_db(board, disturbance) < -20

        # This erases the image's own block.
        line.cut_after_bytes = line.sent_count + 2500
        assert "keeps its previous parameters" in update(first, port, timeout_s=1).reason
        line.cut_after_bytes = None
        read_settled_row(port, get_crc(designs[1]))
        assert measure_nmse_db(board, disturbance) < -20
        board.reset()
        assert board.wait_for_line("cancelling")[1].startswith("replay: skipped")
        read_settled_row(port, get_crc(designs[1]))

        assert update(first, port, **LONG_TIMEOUT).is_running
        disturbance = board.change_plant(designs[0].rig.nominal)
        board.reset()
        board.wait_for_line("cancelling")
        row = read_settled_row(port, get_crc(designs[0]))
        assert (measure_nmse_db(board, disturbance) < -20, row["missed_deadlines"]) == (True, 0)
        assert update(second, port, **LONG_TIMEOUT).is_running
        assert len(board.wait_for_line("cancelling")) == 5  # No corrupt byte has acted as a key.

        board.reset(reflash=True)
        assert [line.split(":")[0] for line in board.wait_for_line("cancelling")[1:]] == [
            "replay",
            "probe",
            "cancelling",
        ]
        pins = board.read_pins()
    assert min(line.dropped_count, line.corrupted_count) > 10
    assert pins["erases"][:, 1].tolist() == [11, 10, 10, 11]
    for sample_index, _ in pins["erases"].astype(
        int
    ):  # A real erase stalls the interrupt, and the DAC holds its value.
        assert not pins["pa4"][sample_index - 8 : sample_index + RATE // 4].any()
        assert pins["pa4"][sample_index - 200 : sample_index].any()


def test_an_adapting_image_with_its_tables_in_ram_saves_its_plant_and_takes_an_update(tmp_path):
    designs = design_controller(30, True), design_controller(40, True)
    (first, elf), (second, _) = (write_image_package(d, F4, tmp_path / str(i)) for i, d in enumerate(designs))
    plant = designs[0].rig.nominal
    plant = replace(plant, primary=0.8 * plant.primary)
    write_rig(tmp_path, plant)
    with run_in_renode(elf, tmp_path, LossyLine(1e-3), MIPS) as (board, port):
        board.wait_for_line("cancelling")
        wait_until(lambda: (read_settled_row(port, get_crc(designs[0]))["nmse_db"] or 0) < -22)
        saved = load_rig(monitor(port, first, save_project=tmp_path / "rig", **LONG_TIMEOUT).project).nominal
        error = saved.primary[0, : plant.primary.shape[-1]] - plant.primary[0]
        assert np.sum(error**2) < 0.02 * np.sum(plant.primary**2)  # The design's error is 0.0625.

        assert update(second, port, **LONG_TIMEOUT).is_running
        disturbance = board.change_plant(designs[1].rig.nominal)
        board.reset()
        board.wait_for_line("cancelling")
        read_settled_row(port, get_crc(designs[1]))
        assert measure_nmse_db(board, disturbance) < -20
