"""The estimate, against hw_sim and the linker."""

import io

import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from benchmarks.fir_timing import time_bank
from firmware_gen.errors import GenerateError
from firmware_gen.fir import estimate, export_bank
from firmware_gen.fir.cost import choose_layout
from firmware_gen.fir.schedule import build_schedule
from firmware_gen.toolchain import cross_compile
from tests.firmware_gen.fir.harness import generate_bank
from tests.tools import require_program

NO_LOADER = "void anc_fir_load(void) {}"
SIZES = '#include "anc.h"\nchar state[sizeof(anc_t)], filter[sizeof(anc_fir_filter_t)];'


@pytest.mark.parametrize("cc", [None, "arm-none-eabi-gcc"])
@pytest.mark.parametrize(
    ("taps", "outputs", "budget"), [(256, 1, 360), (1024, 1, 600), (4096, 1, 800), (700, 3, 1500), (16_384, 1, 1100)]
)
def test_the_estimate_holds_and_is_within_budget(taps, outputs, budget, cc):
    if cc:
        require_program(cc)
    sources = export_bank(generate_bank(2, outputs, taps), "anc", 16000) | {"sizes.c": SIZES}
    sources["anc_fir_load.c"] = NO_LOADER  # which a linker drops unless it is called
    elf = cross_compile(sources, "cortex-m4", cc)
    timing, expected = time_bank(elf, "cortex-m4"), estimate(taps, outputs, 2)
    assert timing.mean <= budget
    assert timing.worst <= 1.5 * budget
    assert timing.mean == pytest.approx(expected.mean_cycles, rel=0.06)
    assert timing.worst == pytest.approx(expected.worst_cycles, rel=0.06)
    assert timing.switch == pytest.approx(expected.switch_cycles, rel=0.08)

    image = ELFFile(io.BytesIO(elf))
    size = {symbol.name: symbol["st_size"] for symbol in image.get_section_by_name(".symtab").iter_symbols()}
    assert size["state"] == 8 + expected.ram_bytes
    assert size["filter"] == expected.filter_bytes
    stored = (s for s in image.iter_sections("SHT_PROGBITS") if s["sh_flags"] & SH_FLAGS.SHF_ALLOC)
    assert sum(section["sh_size"] for section in stored) == pytest.approx(expected.flash_bytes, abs=1000)


@pytest.mark.parametrize("outputs", [1, 4])
def test_every_length_has_a_layout_that_covers_it_and_no_peak_of_twice_the_mean(outputs):
    for taps in [1, 2, 128, 129, 512, 513, 2048, 2049, *range(333, 65_536, 4111), 65_536]:
        layout = choose_layout(taps, outputs)
        covered = layout.head_taps
        for level in layout.levels:
            assert level.first_tap == covered
            covered += level.partition_count * level.block_size
        assert taps <= covered < taps + layout.period
        assert len(build_schedule(layout, outputs)) == layout.period
        cost = estimate(taps, outputs, 1)
        assert cost.worst_cycles < 1.6 * cost.mean_cycles


def test_fifteen_long_filters_take_under_half_of_a_512_kb_flash():
    assert estimate(4096, 1, 15).flash_bytes < 256 * 1024


def test_a_size_past_the_limit_is_rejected():
    with pytest.raises(GenerateError, match="65,537 taps in a filter"):
        estimate(65_537, 1, 1)
