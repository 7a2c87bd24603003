"""pyOCD's own session and loader, on a mock probe and chip."""

import io
import json
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
from elftools.elf.elffile import ELFFile

from boards import load_board
from edge_anc.package.storage import make_package, write_package
from tests.edge_anc.cli.runner import run_cli
from tests.images.stub_controller import build_stub_image
from tests.tools import require_module

ORIGIN, SECTOR_BYTES = 0x0800_0000, 2048
DEMCR, TRCENA = 0xE000_EDFC, 1 << 24


@pytest.fixture
def hardware(monkeypatch, tmp_path):
    """The mock probes and chip. `fault` is raised at the second page, and the byte at offset `stuck` stays 0xFF."""
    pyocd = require_module("pyocd")
    from pyocd.core.memory_map import FlashRegion, MemoryMap
    from pyocd.coresight.cortex_m import CortexM
    from pyocd.flash.builder import FlashBuilder
    from pyocd.flash.flash import Flash
    from pyocd.probe.aggregator import DebugProbeAggregator
    from pyocd.target import TARGET

    hardware = SimpleNamespace(probes=[make_probe("AB12")], device_id=0x1007_6413, fault=None, stuck=None, running=True)
    hardware.memory, hardware.errors, hardware.targets = bytearray(b"\xa5" * 2**20), pyocd.core.exceptions, []
    hardware.registers = {}

    class MockFlash(Flash):
        def get_flash_builder(self):
            return FlashBuilder(self)

        def get_flash_info(self):
            return SimpleNamespace(erase_weight=1, crc_supported=False)

        init = uninit = cleanup = lambda *_, **__: None
        is_erase_all_supported = is_double_buffering_supported = False

        def erase_sector(self, address):
            hardware.memory[address - ORIGIN : address - ORIGIN + SECTOR_BYTES] = b"\xff" * SECTOR_BYTES

        def program_page(self, address, data):
            if hardware.fault and address > ORIGIN:
                raise hardware.fault
            for offset, byte in enumerate(data, address - ORIGIN):
                hardware.memory[offset] &= 0xFF if offset == hardware.stuck else byte

    def make_chip(session):
        hardware.targets.append(session.options["target_override"])
        region = FlashRegion(ORIGIN, length=len(hardware.memory), blocksize=SECTOR_BYTES, is_boot_memory=True)
        device = mock.Mock(session=session, memory_map=MemoryMap(region), debug_sequence_delegate=None)
        device.selected_core.node_name = None
        region.flash = MockFlash(device, None)
        region.flash.region = region
        device.read32 = lambda address: {0xE004_2000: hardware.device_id}[address]
        device.read_memory_block8 = lambda address, size: list(hardware.memory[address - ORIGIN :][:size])
        device.init = device.reset_and_halt = lambda: setattr(hardware, "running", False)
        device.reset = boot_firmware
        core = mock.Mock(write32=hardware.registers.__setitem__, stop_debug_core_hook=lambda: False)
        device.resume = core.resume = lambda: setattr(hardware, "running", True)
        device.disconnect = lambda resume: CortexM.disconnect(core, resume)
        return device

    def boot_firmware():
        hardware.running, hardware.registers[DEMCR] = True, TRCENA

    for name in ("stm32f407vgtx", "stm32g474retx", "stm32f407zetx"):
        monkeypatch.setitem(TARGET, name, make_chip)
    monkeypatch.setattr(DebugProbeAggregator, "get_all_connected_probes", lambda unique_id: hardware.probes)
    monkeypatch.setattr("pyocd.core.helpers.sleep", lambda _: pytest.fail("It waited for a probe"))
    monkeypatch.chdir(tmp_path)
    return hardware


def make_probe(unique_id):
    return mock.Mock(unique_id=unique_id, description="ST-LINK", create_associated_board=lambda: None)


def write_image_package(directory, board="stm32f4-discovery", **fields):
    files = {"firmware.elf": build_stub_image(board)[0].elf}
    if fields.get("kind") != "measuring":
        fields = {"kind": "fixed", "timing": {"verdict": "pass", "reasons": []}, "board": "my own"} | fields
    write_package(
        make_package({"board": board, "port": load_board(board).port, "flashable": True} | fields, files),
        directory / "out",
    )
    return files["firmware.elf"]


def run_flash(*options):
    return run_cli("flash", "out", *options)


def is_unmodified(hardware):
    return set(hardware.memory) == {0xA5} and hardware.running


@pytest.mark.parametrize(
    ("board", "fields", "options", "device_id", "target"),
    [
        ("stm32f4-discovery", {}, [], 0x1007_6413, "stm32f407vgtx"),
        ("stm32f4-discovery", {}, ["--target", "stm32f407zetx"], 0x1007_6413, "stm32f407zetx"),
        ("nucleo-g474re", {}, [], 0x2003_6469, "stm32g474retx"),
        ("nucleo-g474re", {"kind": "measuring", "port": "stm32g474"}, [], 0x2003_6469, "stm32g474retx"),
    ],
)
def test_the_image_is_written_and_started(hardware, tmp_path, board, fields, options, device_id, target):
    elf, hardware.device_id = write_image_package(tmp_path, board, **fields), device_id
    result = run_flash("--json", *options)
    report = json.loads(result.stdout)
    assert (result.exit_code, report["flashed"], report["probe"]) == (0, True, "AB12")
    assert (hardware.targets, hardware.running) == ([target], True)
    stored = [s for s in ELFFile(io.BytesIO(elf)).iter_segments("PT_LOAD") if s["p_filesz"]]
    for segment in stored:
        assert hardware.memory[segment["p_paddr"] - ORIGIN :][: segment["p_filesz"]] == segment.data()
    assert report["verified_bytes"] == sum(segment["p_filesz"] for segment in stored)
    assert set(hardware.memory[-SECTOR_BYTES:]) == {0xA5}


def test_the_cycle_counter_still_runs_after_pyocd_disconnects(hardware, tmp_path):
    write_image_package(tmp_path)
    assert (run_flash().exit_code, hardware.running, hardware.registers[DEMCR]) == (0, True, TRCENA)


@pytest.mark.parametrize(
    ("fields", "exit_code", "message"),
    [
        ({"timing": {"verdict": "fail", "reasons": ["RAM is short."]}}, 1, "Its verdict is fail. RAM is short."),
        ({"flashable": False, "why_not_flashable": "pico2 has no port"}, 2, "timing only, since pico2 has no port."),
        ({"kind": "measuring", "flashable": False}, 2, "is for timing only"),
        ({"kind": "measuring", "port": None}, 2, "does not say which of stm32f407, stm32g474 it is for"),
    ],
)
def test_an_unflashable_package_is_rejected_before_connecting(hardware, tmp_path, fields, exit_code, message):
    write_image_package(tmp_path, **fields)
    result = run_flash()
    assert (result.exit_code, result.stdout, hardware.targets) == (exit_code, "", [])
    assert message in result.stderr


def test_an_export_a_modified_file_and_a_non_package_are_rejected(hardware, tmp_path):
    assert "is not a package" in run_flash().stderr
    write_package(make_package({"kind": "filters"}, {"src/anc.h": b""}), tmp_path / "out")
    exported = run_flash()
    elf = write_image_package(tmp_path)
    (tmp_path / "out" / "firmware.elf").write_bytes(elf + b"\0")
    changed = run_flash()
    assert (exported.exit_code, changed.exit_code, hardware.targets) == (2, 2, [])
    assert "is an export" in exported.stderr
    assert "firmware.elf has changed" in changed.stderr


@pytest.mark.parametrize(
    ("ids", "options", "exit_code", "message"),
    [
        ([], [], 3, "No debug probe was found"),
        (["AB12", "CD34"], [], 2, "2 probes are connected. Give --probe one of these IDs, or a part of it:\n  AB12"),
        (["AB12", "AB34"], ["--probe", "ab"], 2, "2 probes match 'ab'"),
        (["AB12"], ["--probe", "CD"], 2, "0 probes match 'CD'"),
    ],
)
def test_a_missing_or_ambiguous_probe_fails_immediately(hardware, tmp_path, ids, options, exit_code, message):
    write_image_package(tmp_path)
    hardware.probes = [make_probe(unique_id) for unique_id in ids]
    result = run_flash(*options)
    assert (result.exit_code, message in result.stderr, is_unmodified(hardware)) == (exit_code, True, True)


@pytest.mark.parametrize(("requested", "expected"), [("d3", "CD34"), ("AB12", "AB12")])
def test_a_probe_is_chosen_by_its_id(hardware, tmp_path, requested, expected):
    write_image_package(tmp_path)
    hardware.probes = [make_probe("AB123"), make_probe("AB12"), make_probe("CD34")]
    assert json.loads(run_flash("--probe", requested, "--json").stdout)["probe"] == expected
    assert [probe.unique_id for probe in hardware.probes if probe.open.called] == [expected]


def test_a_missing_pack_or_pyocd_says_what_to_install(hardware, tmp_path, monkeypatch):
    write_image_package(tmp_path)
    monkeypatch.setattr("pyocd.target.pack.pack_target.ManagedPacks.populate_target", lambda _: None)
    no_pack = run_flash("--target", "stm32f407nopack")
    monkeypatch.setattr(sys, "path", [])
    for name in [name for name in sys.modules if name.partition(".")[0] == "pyocd"]:
        monkeypatch.delitem(sys.modules, name)
    no_pyocd = run_flash()
    assert (no_pack.exit_code, no_pyocd.exit_code) == (3, 3)
    assert "Run: pyocd pack install stm32f407nopack" in no_pack.stderr
    assert "[flash]" in no_pyocd.stderr


def test_a_wrong_chip_or_a_smaller_flash_is_not_written(hardware, tmp_path):
    write_image_package(tmp_path, "nucleo-g474re")
    other = run_flash()
    hardware.device_id, hardware.memory = 0x469, hardware.memory[:SECTOR_BYTES]
    small = run_flash()
    assert (other.exit_code, small.exit_code, is_unmodified(hardware)) == (2, 2, True)
    assert "has the device ID 0x413" in other.stderr
    assert "where this target has no flash" in small.stderr


def test_a_verification_failure_leaves_the_core_halted(hardware, tmp_path):
    write_image_package(tmp_path)
    hardware.stuck = 7  # the top of the reset vector
    result = run_flash("--json")
    assert (result.exit_code, json.loads(result.stdout)["flashed"], hardware.running) == (1, False, False)
    assert "differs from the image at 0x08000007" in result.stderr


@pytest.mark.parametrize("interrupted", [True, False])
def test_an_interrupt_or_a_disconnection_is_a_failure(hardware, tmp_path, interrupted):
    write_image_package(tmp_path)
    hardware.fault = KeyboardInterrupt() if interrupted else hardware.errors.ProbeDisconnected("unplugged")
    result = run_flash()
    assert (result.exit_code, result.stdout, hardware.running) == (130 if interrupted else 1, "", False)
    assert "The board may hold part of an image" in result.stderr
    assert hardware.probes[0].close.called


def test_a_busy_probe_is_reported(hardware, tmp_path):
    write_image_package(tmp_path)
    hardware.probes[0].open.side_effect = hardware.errors.ProbeError("in use")
    result = run_flash()
    assert (result.exit_code, "pyOCD failed: in use" in result.stderr, is_unmodified(hardware)) == (1, True, True)
