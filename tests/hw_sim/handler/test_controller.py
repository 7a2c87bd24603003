"""--handler on firmware that links a generated controller. The oracle is the package's own image."""

import subprocess
import tarfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

from boards import load_board
from edge_anc.controllers.timed_image import make_timing_spec
from firmware_gen.controller import generate_controller
from firmware_gen.controller.descriptor import generate_descriptor
from firmware_gen.image import build_image
from firmware_gen.sources import rename_prefix, write_sources
from firmware_gen.toolchain import compile_objects, link_objects
from hw_sim import SimulationError
from hw_sim.elf import read_elf
from hw_sim.handler import HandlerOptions, check_handler
from hw_sim.handler.descriptor import read_descriptors
from hw_sim.judge import Overrides, check_image, record_run
from hw_sim.main_loop import BackgroundFunction
from hw_sim.spec import Acoustics, Limits
from hw_sim.summary import format_verdict
from tests.images.designed import design_for_rig
from tests.images.stub_controller import resize_regions
from tests.tools import require_program

BOARD = load_board("stm32f4-discovery")
FIRMWARE = Path(__file__).with_name("firmware.c").read_text()
SCRIPT = """ENTRY(main) EXTERN(main on_block on_flagged_block on_muted_block on_reference_only)
EXTERN(set_flag init_muted update_display)
SECTIONS {
    . = 0x08000000; .text : { *(.text* .rodata*) }
    . = 0x20000000; .data : { *(.data*) } .bss : { *(.bss*) }
    /DISCARD/ : { *(.ARM.exidx* .debug_*) }
}"""
DEFINES = ("-DBLOCK=1", "-DDISPLAY_ITERATIONS=100000")


@cache
def build_package():
    """Return the library with its descriptor, and the package's image, specification and verdict."""
    designed = design_for_rig(4000, primary_delay=20, controller={"kind": "fixed", "taps": 64, "adapt": True})
    controller, plant = replace(designed.controller, name="quiet"), designed.rig.nominal
    sources = generate_controller(controller)
    built = build_image(sources, "quiet", BOARD, 4000, designed.secondary, controller.background_tasks)
    changes = {"design_latency_samples": 1.506, "acoustics": Acoustics(primary_us=5000, secondary_us=2000)}
    spec = make_timing_spec(built, controller, plant).model_copy(update=changes)
    verdict = check_image(spec, built.image.elf)
    sources |= generate_descriptor(controller, record_run(spec, built.image.elf, verdict).to_json())
    return sources, built.image.elf, spec, verdict


@cache
def compile_library():
    return compile_objects(build_package()[0], "cortex-m4")


@cache
def link_with_clang(*flags, **headers):
    """Link the firmware. `flags` and the replacement `headers` apply to it and to quiet.c."""
    sources = {name: text for name, text in build_package()[0].items() if name.endswith(".h") or name == "quiet.c"}
    objects = compile_objects(sources | headers | {"firmware.c": FIRMWARE}, "cortex-m4", flags=[*DEFINES, "-w", *flags])
    return link_objects(compile_library() | objects, "cortex-m4", None, SCRIPT)


def link_with_gcc(directory, library, *flags):
    write_sources(library | {"firmware.c": FIRMWARE, "link.ld": SCRIPT}, directory)
    command = [require_program("arm-none-eabi-gcc"), "-mcpu=cortex-m4", "-nostartfiles", "-T", "link.ld", *DEFINES]
    sections = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
    subprocess.run([*command, *sections, *flags, *sorted(directory.glob("*.c"))], cwd=directory, check=True)
    return (directory / "a.out").read_bytes()


def generate_short_descriptor():
    """The package's limits are replaced by worse ones, and its tasks are removed so that the run can be short."""
    spec, limits = build_package()[2], Limits(min_clock_mhz=100, section_bytes={".text": 500_000}, stack_bytes=0)
    changes = {"tasks": (), "stimulus": spec.stimulus[:1], "limits": limits}
    controller = SimpleNamespace(name="quiet", background_tasks=())
    return generate_descriptor(controller, spec.model_copy(update=changes).to_json())


def check(elf=None, handler="on_block", clock_mhz=None, board=BOARD, **options):
    return check_handler(elf or link_with_clang(), board, handler, HandlerOptions(**options), clock_mhz)


def test_controller_does_the_package_s_work_with_no_options():
    package, verdict = build_package()[3], check()
    assert format_verdict(verdict).startswith(
        "PASS: stm32f4-discovery, cortex-m4 at 168 MHz; not judged: latency, causality\n"
    )
    assert verdict.segment_samples == package.segment_samples
    assert verdict.worst_cycles == pytest.approx(package.worst_cycles, rel=0.2)
    assert verdict.background_load == pytest.approx(package.background_load, rel=0.03)
    # Each stack has its own allowance for main, and the package's main also serves the serial protocol.
    library_stack_bytes = package.stack_bytes - build_package()[2].firmware.main_stack_bytes
    assert verdict.stack_bytes - 256 == pytest.approx(library_stack_bytes, rel=0.15)
    expected_kinds = [(kind.name, kind.jobs) for kind in package.tasks[0].job_kinds]
    assert [(kind.name, kind.jobs) for kind in verdict.tasks[0].job_kinds] == expected_kinds
    assert all(job_count for _, job_count in expected_kinds)


def test_jobs_miss_their_deadlines_at_a_clock_where_the_package_s_do():
    _, image, spec, package = build_package()
    clock_mhz = 0.85 * package.min_clock_mhz
    assert check_image(spec, image, Overrides(clock_mhz=package.min_clock_mhz)).passed
    assert check_image(spec, image, Overrides(clock_mhz=clock_mhz)).tasks[0].missed > 0
    verdict = check(link_with_clang("-DBLOCK=4"), clock_mhz=clock_mhz)
    assert (verdict.verdict, verdict.block_samples) == ("fail", 4)
    assert verdict.tasks[0].missed > 0


def test_verdict_is_no_better_than_the_package_s_on_its_board():
    descriptor = generate_short_descriptor()
    elf = link_with_clang(**descriptor)
    assert check(elf, clock_mhz=100).passed
    assert check(elf, clock_mhz=99).reasons[0].endswith("It needs 100 MHz.")
    # A copy of the board file, with another name and sizes that do not move a section, has the same timing.
    copy = resize_regions(BOARD, ccm=32768).model_copy(update={"name": "mine"})
    assert check(elf, clock_mhz=99, board=copy).reasons[0].endswith("on mine. It needs 100 MHz.")
    verdict = check(elf, clock_mhz=99, board=load_board("nucleo-g474re"))
    assert verdict.passed
    assert any(note.startswith("The controller was built for stm32f4-discovery") for note in verdict.notes)
    assert (
        check(elf, board=resize_regions(BOARD, flash=499_000))
        .reasons[0]
        .startswith("The package's own image is 1,000 bytes too large for flash")
    )
    # On blocks of 4, the board's own deadline for each sample still applies.
    elf = link_with_clang("-DBLOCK=4", **descriptor)
    required_mhz = check(elf).min_clock_mhz
    own_reason, package_reason = check(elf, clock_mhz=required_mhz).reasons
    assert own_reason.startswith("A block of 1 takes up to")
    assert package_reason.endswith("It needs 100 MHz.")  # so the first reason's clock is not mistaken as sufficient


def test_link_time_optimization_keeps_the_controller_visible(tmp_path):
    elf = link_with_gcc(tmp_path, build_package()[0], "-O2", "-flto", "-std=gnu99", "-Wpedantic", "-Werror")
    package, verdict = build_package()[3], check(elf, init=("init_controller",))
    assert verdict.passed
    assert verdict.tasks[0].jobs == package.tasks[0].jobs
    assert verdict.tasks[0].worst_cycles == pytest.approx(package.tasks[0].worst_cycles, rel=0.3)


def test_descriptor_takes_no_memory():
    def count_bytes(elf):
        return sum(section.size_bytes for section in read_elf(elf).sections)

    described, plain = link_with_clang(), link_with_clang("-DEA_NO_DESCRIPTOR")
    assert read_descriptors(described)[0].spec.tasks == build_package()[2].tasks
    assert read_descriptors(plain) == []
    assert 0 <= count_bytes(described) - count_bytes(plain) < 200
    assert check(plain, sample_rate=4000, init=("init_controller",), sample_count=64).verdict == "not checked"


def test_other_background_work_delays_the_jobs_and_stated_latency_is_judged():
    """update_display takes 300,000 cycles, 1.8 ms."""
    functions = (BackgroundFunction("update_display"), BackgroundFunction("quiet_background"))
    verdict = check(background=functions, extra_delay_us=100, board=resize_regions(BOARD, sram=4096))
    monitor, display = verdict.tasks
    assert display.worst_cycles == pytest.approx(300_000, rel=0.01)
    own_cycles = max(kind.worst_cycles for kind in monitor.job_kinds)
    assert monitor.worst_cycles - own_cycles == pytest.approx(300_000, rel=0.01)
    assert verdict.not_judged == ("the deadline of update_display",)
    assert verdict.reasons[0].startswith("The latency is 1.91 samples")
    assert verdict.reasons[1].startswith("RAM is ")


def test_firmware_that_never_calls_the_background_fails():
    verdict = check(link_with_clang("-DNO_BACKGROUND"), "on_flagged_block", init=("set_flag",))
    assert verdict.failed
    assert verdict.reasons[0].startswith("The firmware never calls quiet_background")


def test_handler_that_does_not_reach_the_controller_is_not_checked():
    verdict = check(handler="on_flagged_block", sample_count=64)
    assert (verdict.verdict, verdict.not_judged[0]) == ("not checked", "the worst case and job deadlines of quiet")
    assert "on_flagged_block did not call quiet_process" in verdict.notes[0]


def test_controller_that_starts_muted_gets_the_package_s_work_from_the_user_s_main_loop():
    """main calls the background itself, and those cycles count once."""
    package = build_package()[3]
    elf = link_with_clang("-DNO_MAIN_INIT")
    verdict = check(elf, init=("init_muted",), background=(BackgroundFunction("main"),))
    assert all(kind.jobs for kind in verdict.tasks[0].job_kinds)
    assert verdict.background_load == pytest.approx(package.background_load, rel=0.1)


def test_handler_that_mutes_the_controller_is_not_checked():
    verdict = check(handler="on_muted_block", sample_count=64)
    assert verdict.verdict == "not checked"
    assert "on_muted_block mutes it" in verdict.notes[0]


def test_handler_without_an_error_microphone_does_not_need_the_package_s_clock():
    verdict = check(link_with_clang(**generate_short_descriptor()), "on_reference_only", clock_mhz=50)
    assert (verdict.verdict, verdict.not_judged[0]) == ("pass", "work that needs the error microphone")


def test_first_line_says_that_the_background_is_assumed_to_have_the_second_core():
    verdict = check(handler="on_reference_only", board=BOARD.model_copy(update={"cores": 2}))
    assert verdict.not_judged[0] == "background work on the interrupt's core"


def test_two_controllers_in_one_handler_are_initialized_and_not_checked():
    """The handler calls them in the reverse of their alphabetical order, and neither has been initialized."""
    sources = build_package()[0] | generate_short_descriptor()
    library = {name: text for name, text in sources.items() if name.endswith(".h") or name == "quiet.c"}
    second_library = rename_prefix(sources, "quiet", "right")
    firmware = """
    #include "quiet.h"
    #include "right.h"
    static quiet_t first;
    static right_t second;
    int16_t sample;
    void on_block(void)
    {
        right_process(&second, &sample, &sample, &sample);
        quiet_process(&first, &sample, &sample, &sample);
    }
    int main(void) { quiet_init(&first); right_init(&second); }
    """
    objects = compile_objects(library | second_library | {"firmware.c": firmware}, "cortex-m4", flags=["-w"])
    verdict = check(link_objects(compile_library() | objects, "cortex-m4", None, SCRIPT))
    assert (verdict.verdict, verdict.not_judged[0]) == ("not checked", "the worst case and job deadlines of right")
    assert "runs more than one controller" in verdict.notes[0]


def test_stripped_firmware_is_rejected(tmp_path):
    (tmp_path / "app.elf").write_bytes(link_with_clang())
    subprocess.run([require_program("arm-none-eabi-strip"), tmp_path / "app.elf"], check=True)
    with pytest.raises(SimulationError, match=r"^The ELF has no symbols, so on_block cannot be found"):
        check((tmp_path / "app.elf").read_bytes())


def test_fault_in_an_undescribed_controller_names_its_cause():
    with pytest.raises(SimulationError, match=r"give --init\..* the ELF has no timing specification"):
        check(link_with_clang("-DEA_NO_DESCRIPTOR"), sample_rate=4000, sample_count=64)


def test_other_sample_rate_is_rejected():
    with pytest.raises(SimulationError, match="--sample-rate is 8,000, and the controller quiet is for 4,000 Hz"):
        check(sample_rate=8000)


def test_library_of_release_0_1_0_is_not_checked(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "stored/format_1/package.tar.xz") as archive:
        files = [member for member in archive if member.isfile() and "/src/" in member.name]
        library = {Path(member.name).name: archive.extractfile(member).read().decode() for member in files}
    elf = link_with_gcc(tmp_path, rename_prefix(library, "anc", "quiet"), "-O1")
    verdict = check(elf, sample_rate=16000, init=("init_controller",), sample_count=64)
    assert format_verdict(verdict).startswith(
        "NOT CHECKED: stm32f4-discovery, cortex-m4 at 168 MHz; not judged: the worst case and job deadlines of quiet, "
    )
