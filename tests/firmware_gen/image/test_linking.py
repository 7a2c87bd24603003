import pytest

from boards import load_board
from firmware_gen.image.linking import Slots
from hw_sim.elf import read_elf
from hw_sim.judge import check_image
from tests.images.stub_controller import StubController, build_stub_image, resize_regions
from tests.tools import require_program


@pytest.mark.parametrize(
    ("board", "stub", "memories"),
    [
        ("stm32f4-discovery", StubController(), ("flash", "sram", "ccm")),
        ("stm32f4-discovery", StubController(table_bytes=100_000, state_bytes=70_000), ("flash", "flash", "sram")),
        ("nucleo-g474re", StubController(), ("ccm", "sram", "sram")),
        ("teensy4", StubController(), ("itcm", "dtcm", "dtcm")),
    ],
)
def test_code_tables_and_state_go_to_the_fastest_memory_that_holds_them(board, stub, memories):
    image, _ = build_stub_image(board, stub)
    program = read_elf(image.elf)
    for symbol, memory in zip(("anc_process", "anc_table", "app_memory"), memories, strict=True):
        assert (
            image.board.get_region(memory).origin
            <= program.get_symbol(symbol).address
            < image.board.get_region(memory).end
        )
    flash = image.board.flash
    assert all(flash.origin <= section.load_address < flash.end for section in program.sections if section.stored)


def test_an_image_that_is_too_large_is_still_timed_and_names_each_shortfall():
    board, stub = (
        resize_regions(load_board("cv32e40p"), ram=65_536),
        StubController(table_bytes=2_100_000, state_bytes=70_000),
    )
    built = stub.build(board)  # its flash would reach into its RAM
    verdict = check_image(stub.make_spec(built), built.image.elf)
    flash, ram = verdict.flash_bytes, verdict.ram_bytes
    assert 2_100_000 < flash < 2_115_000
    assert 70_000 < ram < 72_000
    assert verdict.reasons == (
        f"Flash is {flash - 1_048_576:,} bytes short: rom has 1,048,576 and must hold {flash:,}. "
        "It needs a larger memory.",
        f"RAM is {ram - 65_536:,} bytes short: ram has 65,536 and must hold {ram:,}. It needs a larger memory.",
    )
    assert built.image.port.why_not_flashable == "it does not fit the memory of cv32e40p"
    assert verdict.worst_cycles > 1200


def test_the_same_inputs_give_the_same_bytes_with_no_paths():
    image, _ = build_stub_image("stm32f4-discovery")
    assert StubController().build(load_board("stm32f4-discovery")).image == image
    assert b"/tmp" not in image.elf
    assert b"site-packages" not in image.elf


@pytest.mark.parametrize(
    ("board", "table_bytes", "cc", "expected"),
    [
        ("stm32f4-discovery", 8, None, Slots(0x080C_0000, 0x2_0000)),
        ("stm32f4-discovery", 700_000, "arm-none-eabi-gcc", Slots(0x080C_0000, 0x2_0000)),
        ("stm32f4-discovery", 790_000, None, None),
        ("nucleo-g474re", 8, "arm-none-eabi-gcc", Slots(0x0807_E000, 4096)),
    ],
)
def test_the_parameters_are_stored_in_the_first_of_two_slots_if_those_fit(board, table_bytes, cc, expected):
    image = StubController(table_bytes=table_bytes).build(load_board(board), cc=cc and require_program(cc)).image
    sections = {section.name: section for section in read_elf(image.elf).sections if section.stored}
    assert (image.slots, image.flashable) == (expected, True)
    slot, parameters = sections.pop(".slot"), sections.pop(".parameters")
    assert parameters.load_address == slot.load_address + slot.size_bytes
    assert slot.load_address >= max(section.load_address + section.size_bytes for section in sections.values())
    assert expected is None or slot.load_address == expected.origin
