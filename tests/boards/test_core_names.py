import pytest

from boards import CORES
from boards.core_names import resolve_core_name


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        ("cortex-m4", ["Cortex M4", "cortex_m4", "Arm® Cortex®-M4F", "M4", "CM4F", " cortexm4 ", "ArmCortexM4"]),
        ("cortex-m33", ["ARM Cortex-M33F", "m33"]),
        ("cv32e40p", ["CV32E40P", "OpenHW CORE-V CV32E40P"]),
        ("cortex-m0+", ["Cortex-M0+", "cortex-m0plus", "cortex_m0_plus", "M0+", "CM0P", "ARM Cortex M0+"]),
        ("cortex-m55", ["Cortex-M55", "M55"]),
        ("cortex-m3", ["cortex-m3"]),
        ("cortex-m35p", ["Cortex-M35P"]),
        ("cortex-r4", ["Cortex-R4F"]),
        ("cortex-a7", ["Cortex A7"]),
        ("cv32e40x", ["CV32E40X"]),
        ("xtensa", ["Xtensa"]),
        ("xtensa lx7 (esp32-s3)", ["Xtensa LX7 (ESP32-S3)"]),
        ("armv8-m", ["Armv8-M"]),
        ("armv7e-m", ["ARMv7E-M"]),
        ("rv32imac", ["RV32IMAC"]),
    ],
)
def test_spellings_resolve_to_one_name(expected, spellings):
    assert {resolve_core_name(spelling) for spelling in [*spellings, expected]} == {expected}


@pytest.mark.parametrize(
    ("typo", "nearest"),
    [
        ("cortex-m44", "cortex-m4"),
        ("crotex-m7", "cortex-m7"),
        ("coretx_m33", "cortex-m33"),
        ("dual Cortex-M33", "cortex-m33"),
        ("Cortex-M4 with FPU", "cortex-m4"),
        ("cv23e40p", "cv32e40p"),
    ],
)
def test_a_likely_typo_is_rejected_with_the_nearest_core(typo, nearest):
    with pytest.raises(ValueError, match=f"Did you mean '{nearest}'"):
        resolve_core_name(typo)


@pytest.mark.parametrize("core", CORES)
def test_no_deletion_insertion_or_transposition_skips_the_timing_check(core):
    typos = {core[:i] + core[i + 1 :] for i in range(len(core))}
    typos |= {core[:i] + core[i] + core[i:] for i in range(len(core))}
    typos |= {core[:i] + core[i + 1] + core[i] + core[i + 2 :] for i in range(len(core) - 1)}
    for typo in typos - {"cortex-m3"}:  # a real core
        try:
            assert resolve_core_name(typo) == core
        except ValueError:
            continue


@pytest.mark.parametrize("name", ["", "x" * 41, 'm0"\n#include <x>', "*/"])
def test_other_text_is_rejected(name):
    with pytest.raises(ValueError, match="is not a core's name"):
        resolve_core_name(name)
