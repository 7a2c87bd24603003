import configparser
import json
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
import yaml

from edge_anc.package.storage import read_package
from tests.firmware_gen.integration.libraries import run_program, write_library
from tests.tools import require_module, require_program

ARM = ["-DCMAKE_SYSTEM_NAME=Generic", "-DCMAKE_C_COMPILER=arm-none-eabi-gcc"]
ARM += ["-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY", "-DCMAKE_BUILD_TYPE=MinSizeRel"]
# Zephyr's own flags reach a library through zephyr_interface, and so come after those of target_compile_options.
ZEPHYR = """
add_library(zephyr_interface INTERFACE)
target_compile_options(zephyr_interface INTERFACE -Os)
function(zephyr_include_directories directory)
    get_filename_component(directory ${directory} ABSOLUTE)
    target_include_directories(zephyr_interface INTERFACE ${directory})
endfunction()
macro(zephyr_library_named name)
    set(ZEPHYR_CURRENT_LIBRARY ${name})
    add_library(${name} STATIC "")
    target_link_libraries(${name} PUBLIC zephyr_interface)
endmacro()
function(zephyr_library_sources)
    target_sources(${ZEPHYR_CURRENT_LIBRARY} PRIVATE ${ARGV})
endfunction()
function(zephyr_library_compile_definitions)
    target_compile_definitions(${ZEPHYR_CURRENT_LIBRARY} PRIVATE ${ARGV})
endfunction()
function(zephyr_library_compile_options)
    add_library(late_options INTERFACE)
    target_compile_options(late_options INTERFACE ${ARGV})
    target_link_libraries(${ZEPHYR_CURRENT_LIBRARY} PRIVATE late_options)
endfunction()
"""
PROGRAM = """
#include "fixed.h"
#include "model.h"
static fixed_t fixed;
static model_t model;
int main()
{
    int16_t loud = 8000, drive = 0;
    bool driven = false;
    model_init(&model);
    fixed_init(&fixed);
    for (int n = 0; n < 500; n++) fixed_process(&fixed, &loud, nullptr, &drive), driven |= drive != 0;
    return !driven;
}
"""


@pytest.fixture
def package(tmp_path):
    return write_library("fixed", tmp_path / "my package")


def configure_cmake(source, build, *options):
    run_program(
        require_program("cmake"),
        "-S",
        source,
        "-B",
        build,
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
        "-Werror=dev",
        *options,
    )


def write_cmake_project(directory, body, languages="C"):
    (directory / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.20)\nproject(user {languages})\n{body}"
    )


def read_optimisation_levels(build):
    """The level that holds for each file: the last on its command line."""
    commands = json.loads((build / "compile_commands.json").read_text())
    return {c["file"].rpartition("/")[2]: [w for w in c["command"].split() if w[:2] == "-O"][-1:] for c in commands}


def test_a_cpp_project_links_two_packages_and_keeps_its_own_flags(package, tmp_path):
    write_library("model", tmp_path / "model", timed=False)
    (tmp_path / "main.cpp").write_text(PROGRAM)
    body = """
        add_compile_options(-O0)
        add_subdirectory("my package" fixed)
        add_subdirectory(model)
        add_executable(user main.cpp)
        target_link_libraries(user PRIVATE edge_anc::fixed edge_anc::model)
    """
    write_cmake_project(tmp_path, body, "C CXX")
    configure_cmake(tmp_path, tmp_path / "build")
    run_program("cmake", "--build", tmp_path / "build")
    run_program(tmp_path / "build" / "user")
    levels = read_optimisation_levels(tmp_path / "build")
    assert (levels["main.cpp"], levels["fixed.c"], levels["model.c"]) == (["-O0"], ["-O2"], ["-O2"])


def test_the_arm_library_has_dsp_instructions_or_does_not_build(package, tmp_path):
    require_program("arm-none-eabi-gcc")
    build = tmp_path / "build"
    configure_cmake(package, build, *ARM)
    result = subprocess.run(["cmake", "--build", build, "-t", "src/fixed_flags.obj"], capture_output=True, text=True)
    assert result.returncode
    assert "fixed: this build lacks Arm's DSP instructions" in result.stderr
    configure_cmake(package, build, "-DCMAKE_C_FLAGS=-mthumb -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16")
    run_program("cmake", "--build", build)
    assert "smlad" in run_program("arm-none-eabi-objdump", "-d", build / "libedge_anc_fixed.a")
    assert read_optimisation_levels(build)["fixed.c"] == ["-O2"]
    configure_cmake(package, build, "-DEDGE_ANC_UNTIMED=ON")
    assert read_optimisation_levels(build)["fixed.c"] == ["-Os"]


@pytest.mark.parametrize(
    ("flags", "timed", "code", "message"),
    [
        ("-mcpu=cortex-m4 -O2 -DEA_CHECK_FLAGS", True, 0, ""),
        ("-mcpu=cortex-m4 -Os -DEA_CHECK_FLAGS", True, 1, "not optimised for speed"),
        ("-mcpu=cortex-m33+nodsp -O2 -DEA_CHECK_FLAGS", True, 1, "lacks Arm's DSP"),
        ("-mcpu=cortex-m4 -Os -DARDUINO", True, 0, ""),
        ("-mcpu=cortex-m4 -O0 -DARDUINO", True, 1, "not optimised for speed"),
        ("-mcpu=cortex-m0plus -Os -DARDUINO", True, 1, "lacks Arm's DSP"),
        ("-mcpu=cortex-m0plus -Os -DARDUINO -w", False, 0, "lacks Arm's DSP"),
        ("-mcpu=cortex-m0plus -Os -DARDUINO -DEA_UNTIMED", True, 0, ""),
        ("-mcpu=cortex-m0plus -O0", True, 0, ""),
    ],
)
def test_slower_flags_are_rejected_or_reported(flags, timed, code, message, tmp_path):
    check = write_library("fixed", tmp_path / "package", timed) / "src" / "fixed_flags.c"
    command = [require_program("arm-none-eabi-gcc"), "-mthumb", "-Wall", "-Wpedantic", *flags.split(), "-c", check]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == code
    assert message in result.stderr if message else result.stderr == ""


def test_the_zephyr_module_follows_its_kconfig(package, tmp_path):
    module = yaml.safe_load((package / "zephyr" / "module.yml").read_text())
    kconfig = require_module("kconfiglib").Kconfig(str(package / module["build"]["kconfig"]))
    assert (module["name"], kconfig.warnings, kconfig.syms["EDGE_ANC_FIXED"].str_value) == ("edge_anc_fixed", [], "n")
    kconfig.syms["EDGE_ANC_FIXED"].set_value("y")
    settings = "".join(f"set(CONFIG_{s.name} y)\n" for s in kconfig.unique_defined_syms if s.str_value == "y")
    (tmp_path / "app.c").write_text('#include "fixed.h"\nfixed_t state;\nint main(void) { fixed_init(&state); }\n')
    application = "add_executable(app app.c)\ntarget_link_libraries(app edge_anc_fixed)\n"
    write_cmake_project(
        tmp_path, f'{ZEPHYR}{settings}add_subdirectory("my package/{module["build"]["cmake"]}" module)\n{application}'
    )
    configure_cmake(tmp_path, tmp_path / "build")
    run_program("cmake", "--build", tmp_path / "build", "-t", "edge_anc_fixed")
    levels = read_optimisation_levels(tmp_path / "build")
    assert levels.pop("app.c")
    assert levels == {unit.name: ["-O2"] for unit in (package / "src").glob("*.c")}


@pytest.mark.parametrize(
    ("settings", "expected_bytes", "is_accepted"),
    [
        ({"EDGE_ANC_FIXED": "y"}, 5120, True),
        ({"EDGE_ANC_FIXED": "y", "MAIN_STACK_SIZE": "2048"}, 2048, False),
        ({"EDGE_ANC_FIXED": "y", "EDGE_ANC_FIXED_OWN_THREAD": "y"}, 1024, True),
        ({}, 1024, True),
    ],
)
def test_the_zephyr_module_sets_and_checks_the_main_stack(settings, expected_bytes, is_accepted, tmp_path):
    package = write_library("fixed", tmp_path / "package", stack_bytes=3128)
    kernel = 'config MAIN_STACK_SIZE\n\tint "Main stack"\n\tdefault 1024\n'
    (tmp_path / "Kconfig").write_text(f'source "{package}/zephyr/Kconfig"\n{kernel}')  # in Kconfig.zephyr's order
    kconfig = require_module("kconfiglib").Kconfig(str(tmp_path / "Kconfig"))
    for name, value in settings.items():
        kconfig.syms[name].set_value(value)
    assert int(kconfig.syms["MAIN_STACK_SIZE"].str_value) == expected_bytes
    variables = "".join(f"set(CONFIG_{s.name} {s.str_value})\n" for s in kconfig.unique_defined_syms)
    write_cmake_project(tmp_path, f"{ZEPHYR}{variables}add_subdirectory(package/zephyr)")
    command = [require_program("cmake"), "-S", tmp_path, "-B", tmp_path / "build"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode == 0, "CONFIG_MAIN_STACK_SIZE is 2048" not in result.stderr) == (is_accepted,) * 2


def test_platformio_and_arduino_find_the_header_and_only_src(package):
    manifest = json.loads((package / "library.json").read_text())
    parser = configparser.ConfigParser()
    parser.read_string("[library]\n" + (package / "library.properties").read_text())
    properties = parser["library"]
    assert {"name", "version", "author", "maintainer", "sentence", "paragraph", "url"} <= set(properties)
    url = urlsplit(properties["url"])  # arduino-lint's schema requires a URI
    assert (url.scheme, bool(url.netloc)) == ("https", True)
    assert (properties["name"], properties["version"]) == (manifest["name"], manifest["version"])
    assert properties["includes"] == manifest["headers"] == "fixed.h"
    assert (manifest["build"]["srcDir"], manifest["version"]) == ("src", "1.2.3")
    assert {"-O2", "-DEA_CHECK_FLAGS"} <= set(manifest["build"]["flags"])


@pytest.mark.parametrize("protected", [True, False])
def test_a_checkout_with_windows_line_ends_keeps_the_hashes(protected, package, tmp_path):
    git = [require_program("git"), "-c", "core.autocrlf=true", "-C", tmp_path]
    header = (package / "src" / "fixed.h").read_bytes()
    (tmp_path / ".gitattributes").write_text("* text=auto\n")
    if not protected:
        (package / ".gitattributes").unlink()
    run_program(*git, "init", "-q")
    run_program(*git, "add", "--force", ".")
    shutil.rmtree(package)
    run_program(*git, "checkout-index", "--all", "--force")
    assert ((package / "src" / "fixed.h").read_bytes() == header) is protected
    if protected:
        assert read_package(package).files["src/fixed.h"] == header
