"""Verdicts for a core that has no timing model."""

import json
from dataclasses import fields

import pytest
from typer.testing import CliRunner

from hw_sim import SimulationError
from hw_sim.cli import app
from hw_sim.judge import Overrides, check_package, check_without_timing
from hw_sim.spec import Acoustics
from hw_sim.summary import format_verdict
from hw_sim.verdict import Verdict
from tests.images.stub_controller import build_stub_image


@pytest.fixture(scope="module")
def timed():
    image, spec = build_stub_image("stm32f4-discovery")
    changes = {"acoustics": Acoustics(primary_us=5831, secondary_us=1458), "design_latency_samples": 1.524}
    return image, spec.model_copy(update=changes)


@pytest.fixture(scope="module")
def spec(timed):
    board = timed[1].board.model_copy(update={"core": "cortex-m0+", "port": None})
    return timed[1].model_copy(update={"board": board, "section_bytes": {".text": 1000, ".bss": 200}})


def test_verdict_is_not_checked_and_has_no_cycle_counts(spec):
    verdict = check_without_timing(spec)
    assert (verdict.verdict, verdict.passed, verdict.failed) == ("not checked", False, False)
    assert (verdict.worst_cycles, verdict.interrupt_load, verdict.stack_bytes) == (None, None, None)
    assert (verdict.causality_margin_us, verdict.flash_bytes, verdict.ram_bytes) == (4277.75, 1000, 200 + 4096)
    assert {field.name for field in fields(verdict)} == {field.name for field in fields(Verdict)}
    lines = format_verdict(verdict).splitlines()
    assert lines[0] == "NOT CHECKED: stm32f4-discovery, cortex-m0+ at 168 MHz; not judged: deadlines, stack depth"
    assert "Timing      not checked" in lines


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"acoustics": Acoustics(primary_us=1500, secondary_us=1458)}, "The anti-noise reaches the error microphone"),
        ({"extra_delay_us": 10}, "The latency is 1.68 samples"),
        ({"section_bytes": {".text": 1 << 21}}, "Flash is 1,048,576 bytes short"),
    ],
)
def test_checks_that_need_no_model_still_fail(spec, changes, reason):
    verdict = check_without_timing(spec.model_copy(update=changes))
    assert verdict.failed
    assert verdict.reasons[0].startswith(reason)


def test_image_is_not_timed_on_a_board_without_a_model(tmp_path, timed, spec):
    (tmp_path / "firmware.elf").write_bytes(timed[0].elf)
    (tmp_path / "timing.json").write_text(timed[1].to_json())
    verdict = check_package(tmp_path, Overrides(spec.board))
    assert (verdict.verdict, verdict.core) == ("not checked", "cortex-m0+")
    assert verdict.flash_bytes == check_package(tmp_path).flash_bytes
    with pytest.raises(SimulationError, match="no schedule to write"):
        check_package(tmp_path, Overrides(spec.board), tmp_path / "schedule.vcd")


@pytest.mark.parametrize("options", [[], ["--board", "stm32f4-discovery"]])
def test_package_without_an_image_never_passes(tmp_path, spec, options):
    (tmp_path / "timing.json").write_text(spec.to_json())
    result = CliRunner().invoke(app, [str(tmp_path), "--json", *options], catch_exceptions=False)
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (0, "not checked")
