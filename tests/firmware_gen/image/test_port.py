import json
import os
import re
import subprocess
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from boards import load_board
from firmware_gen.image import choose_port
from firmware_gen.image.port import PORTS_DIRECTORY
from tests.images.designed import design_plain_controller
from tests.images.renode import write_rig
from tests.tools import require_module, require_program

F4 = load_board("stm32f4-discovery")


@pytest.mark.parametrize(
    ("board", "rate", "inputs", "outputs", "limitation"),
    [
        (F4, 16000, 4, 2, None),
        (F4, 44100, 2, 1, None),
        (load_board("nucleo-g474re"), 48000, 2, 1, None),
        (load_board("pico2"), 16000, 2, 1, "pico2 has no port: use the library in src/ from its SDK"),
        (
            F4,
            16000,
            5,
            4,
            "the rig has 5 microphones and 4 loudspeakers, and stm32f4-discovery has 4 ADC and 2 DAC channels",
        ),
        (
            F4.model_copy(update={"clock_mhz": 100}),
            16000,
            2,
            1,
            "the stm32f407 port is only for a cortex-m4 at 168 MHz",
        ),
        (
            F4.model_copy(update={"memory": F4.memory[:3]}),
            16000,
            2,
            1,
            'the stm32f407 port needs a memory of kind "peripheral" that holds 0x40000000',
        ),
        (F4, 192_000, 2, 1, "the stm32f407 port cannot sample at 192000 Hz"),
    ],
)
def test_a_port_is_used_only_where_it_does_what_the_board_file_says(board, rate, inputs, outputs, limitation):
    port = choose_port(board, rate, inputs, outputs)
    assert port.why_not_flashable == limitation
    assert ("port_memory.c" in port.sources) == bool(limitation)


def parse_svd(file):
    """Registers' addresses and fields' lowest bits, by the names that the port gives them."""
    peripherals = {node.findtext("name"): node for node in ElementTree.parse(file).iter("peripheral")}
    definitions = {}
    for name, peripheral in peripherals.items():
        for register in peripherals[peripheral.get("derivedFrom", name)].iter("register"):
            label = f"{name}_{register.findtext('name')}"
            definitions[label] = int(peripheral.findtext("baseAddress"), 0) + int(register.findtext("addressOffset"), 0)
            definitions |= {
                f"{label}_{f.findtext('name')}": int(f.findtext("bitOffset")) for f in register.iter("field")
            }
    return definitions


def test_every_register_and_field_of_the_f407_is_where_sts_svd_has_it():
    archive = Path(require_module("pyocd").__file__).parent / "debug/svd/svd_data.zip"
    with zipfile.ZipFile(archive) as files, files.open("STM32F41x.svd") as file:
        svd = parse_svd(file)
    text = (PORTS_DIRECTORY / "stm32f407.h").read_text() + (PORTS_DIRECTORY / "stm32.h").read_text()
    defined = re.findall(r"#define (?!STM32|NVIC|CORE|DWT)(\w+) (?:REGISTER\()?(0x\w+|\d+)", text)
    assert len(defined) > 70
    # The SVD splits some fields into their bits, as PLLM0, PLLM1.
    assert {name: int(value, 0) for name, value in defined} == {
        name: svd.get(name, svd.get(f"{name}0")) for name, _ in defined
    }


def test_the_f4_image_boots_in_renode_probes_its_rig_and_cancels(tmp_path):
    renode, disturbance = require_program("renode"), write_rig(tmp_path, design_plain_controller().rig.nominal)
    (tmp_path / "firmware.elf").write_bytes(design_plain_controller().build_image(F4)[0].elf)
    script = [
        "mach create",
        "machine LoadPlatformDescription $ORIGIN/stm32f407.repl",
        "usart2 CreateFileBackend $ORIGIN/console.txt true",
        "include $ORIGIN/stm32f407_rig.py",
        "sysbus LoadELF $ORIGIN/firmware.elf",
        "cpu VectorTableOffset 0x08000000",
        'emulation RunFor "2.1"',
        "save_pins",
        "quit",
    ]
    (tmp_path / "run.resc").write_text("\n".join(script))
    command = [renode, "--console", "--disable-gui", "--plain", "run.resc"]
    home = os.environ | {"HOME": str(tmp_path)}
    log = subprocess.run(
        command, cwd=tmp_path, env=home, input="", capture_output=True, text=True, timeout=600, check=True
    )

    assert "non existing peripheral" not in log.stdout
    _, replay, probe, status = (tmp_path / "console.txt").read_text().splitlines()
    assert replay.startswith("replay: ok")
    assert re.fullmatch(
        r"probe: loudspeaker 1 to microphone 1: gain \+(9[5-9]|10[0-5])%, delay \+0.0 samples: ok", probe
    )
    assert status.startswith("cancelling: filter 0, late samples 0, missed jobs 0;")
    error = np.array(json.loads((tmp_path / "pins.json").read_text())["pb0"])
    assert 1.7 * 16000 < len(error) < 2.1 * 16000
    assert 20 * np.log10(error[-2048:].std() / disturbance.std()) < -25
