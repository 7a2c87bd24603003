import pytest

from boards import load_board
from hw_sim.elf import read_elf
from hw_sim.judge import Overrides, check_image
from hw_sim.reserve import choose_reserve
from tests.hw_sim.assembly import assemble_functions
from tests.images.stub_controller import build_stub_image


@pytest.mark.parametrize(
    ("core", "code_address", "underestimate"),
    [("cortex-m4", 0x0800_0000, 0.078), ("cortex-m4", 0x2000_0000, 0.228), ("cortex-m7", 0x2000_0000, 0.129)],
)
def test_reserve_covers_the_measured_underestimate(core, code_address, underestimate):
    """The figures are those of docs/results/timing-accuracy.md."""
    script = (
        f"SECTIONS {{ . = {code_address}; .text : {{ KEEP(*(.text)) }} /DISCARD/ : {{ *(.ARM.exidx* .debug_*) }} }}"
    )
    reserve = choose_reserve(core, read_elf(assemble_functions(core, {"f": "bx lr"}, script)))
    assert underestimate < reserve < underestimate + 0.05


def test_package_gets_the_reserve_of_the_core_that_it_is_timed_on():
    image, spec = build_stub_image("stm32f4-discovery")
    assert check_image(spec, image.elf).reserve == 0.1
    assert check_image(spec, image.elf, Overrides(load_board("teensy4"))).reserve == 0.15
