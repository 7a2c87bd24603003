"""The library on cores that hw_sim does not model, compiled by GCC and run in QEMU."""

import re

import pytest

from firmware_gen.sources import write_sources
from firmware_gen.toolchain import WARNINGS
from tests.firmware_gen.integration.libraries import run_program
from tests.images.designed import build_full_qemu_image, design_full_controller
from tests.images.qemu import MACHINES, boot_image
from tests.tools import require_program

# CCR.UNALIGN_TRP. QEMU's only Armv6-M machine has 16 KB of RAM, so a Cortex-M3 runs that code, and faults as it would.
TRAP_UNALIGNED_ACCESS = "*(volatile uint32_t *)0xE000ED14u |= 8;"


@pytest.mark.parametrize(
    ("core", "machine", "setup"),
    [("cortex-m0plus", "mps2-an385", TRAP_UNALIGNED_ACCESS), ("cortex-m55", "mps3-an547", "")],
    ids=["cortex-m0plus", "cortex-m55"],
)
def test_the_library_compiles_without_warnings_and_gives_the_hosts_samples(core, machine, setup, tmp_path, monkeypatch):
    files = design_full_controller().sources | build_full_qemu_image("cortex-m4")[0].port_files
    files["port_qemu.c"], count = re.subn(r"void port_init\(void\)\n\{", rf"\g<0>{setup}", files["port_qemu.c"])
    assert count == 1
    files["link.ld"] = files["link.ld"].replace("LENGTH = 1048576", "LENGTH = 524288")  # the AN547's DTCM
    write_sources(files, tmp_path)
    compiler = [require_program("arm-none-eabi-gcc"), "-mthumb", f"-mcpu={core}", "-std=c99", "-O2", *WARNINGS]
    options = ["-ffreestanding", "-nostartfiles", "-I.", "-include", "port_sections.h", "-T", "link.ld"]
    run_program(*compiler, *options, *tmp_path.glob("*.c"), "-o", "other.elf", cwd=tmp_path)
    monkeypatch.setitem(MACHINES, core, (f"qemu-system-arm -M {machine}", 0, 0x2000_0000))
    lines = boot_image((tmp_path / "other.elf").read_bytes(), core, tmp_path)
    assert lines[1].startswith("replay: ok")
    assert lines[3].startswith("cancelling")
