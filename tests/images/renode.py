"""The STM32F407 in Renode, with a rig at its converters and its UART on a pseudo-terminal."""

import json
import os
import select
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.images.serial_line import open_serial_port
from tests.tools import require_module, require_program

TIMEOUT_S = 300


def wait_until(get_value, timeout_s=TIMEOUT_S):
    """Return the first true result of `get_value`."""
    deadline = time.monotonic() + timeout_s
    while not (value := get_value()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


def write_rig(directory, plant):
    """Write Renode's description of the chip and of `plant`, and return one period of the disturbance."""
    for name in ("stm32f407.repl", "stm32f407_rig.py"):
        shutil.copy(Path(__file__).with_name(name), directory)
    noise = np.round(np.convolve(np.random.default_rng(0).integers(-100, 101, 512), [1, 2, 1], "same") / 2)
    noise = np.concatenate([noise, -noise])  # It drops out of the probe's sum over periods, whenever that starts.
    disturbance = np.fft.irfft(np.fft.rfft(noise) * np.fft.rfft(plant.primary[0], 16 * 1024)[::16])
    # The emulated timer makes the first period of the design's latency, so the rig holds only the rest.
    taps = plant.compute_loop_paths()[0][0, 0, 1:]
    rig = {"taps": taps.tolist(), "noise": noise.astype(int).tolist(), "disturbance": disturbance.tolist()}
    (directory / "rig.json").write_text(json.dumps(rig))
    return disturbance


class EmulatedBoard:
    def __init__(self, process, directory):
        self._process, self._directory, self.console = process, directory, bytearray()
        self.uart = None

    def run_commands(self, *commands):
        self._process.stdin.write("".join(f"{command}\n" for command in commands))
        self._process.stdin.flush()

    def read_pins(self):
        """Return the history of the DAC's pin and the error microphone's, and the erases."""
        file = self._directory / "pins.json"
        file.unlink(missing_ok=True)
        self.run_commands("pause", "save_pins", "start")
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), 30)
        return {name: np.array(values) for name, values in json.loads(file.read_text()).items()}

    def change_plant(self, plant):
        disturbance = write_rig(self._directory, plant)
        self.run_commands("pause", "load_rig", "start")
        return disturbance

    def reset(self, *, reflash=False):
        self.console.clear()
        flash = ["sysbus LoadELF @firmware.elf"] * reflash
        self.run_commands("pause", *flash, "machine Reset", "cpu VectorTableOffset 0x08000000", "start")

    def exchange_bytes(self, received):
        os.write(self.uart, received)
        sent = os.read(self.uart, 4096) if select.select([self.uart], [], [], 0)[0] else b""
        self.console += bytes(byte for byte in sent if 0 < byte < 128)
        return sent

    def wait_for_line(self, start):
        """Return the console's lines, once a whole one begins with `start`."""

        def get_lines():
            lines = self.console.decode().split("\r\n")[:-1]
            return any(line.startswith(start) for line in lines) and lines

        return wait_until(get_lines)


@contextmanager
def run_in_renode(elf, directory, line, mips):
    """Boot `elf` on the rig of `write_rig`. Yield the board, and the name of a serial port behind the lossy `line`.

    The core runs `mips` million instructions a second, to which the cost of the emulation is proportional.
    """
    (directory / "firmware.elf").write_bytes(elf)
    script = [
        "mach create",
        "logLevel 3",
        "machine LoadPlatformDescription $ORIGIN/stm32f407.repl",
        f'emulation CreateUartPtyTerminal "terminal" "{directory / "uart"}" true',
        "connector Connect usart2 terminal",
        f"cpu PerformanceInMips {mips}",
        "emulation SetGlobalAdvanceImmediately true",
        "include $ORIGIN/stm32f407_rig.py",
        "sysbus LoadELF $ORIGIN/firmware.elf",
        "cpu VectorTableOffset 0x08000000",
    ]
    (directory / "run.resc").write_text("\n".join(script))
    command = [require_program("renode"), "--console", "--disable-gui", "--plain", "run.resc"]
    options = {"cwd": directory, "env": os.environ | {"HOME": str(directory)}, "text": True, "stdin": subprocess.PIPE}
    with (directory / "renode.log").open("w") as log, subprocess.Popen(command, stdout=log, **options) as process:
        board = EmulatedBoard(process, directory)
        try:
            wait_until((directory / "uart").exists)
            board.uart = os.open(directory / "uart", os.O_RDWR | os.O_NOCTTY)
            require_module("tty").setraw(board.uart)
            board.run_commands("start")
            with open_serial_port(line.connect(board.exchange_bytes), board.uart) as port:
                yield board, port
        finally:
            board.run_commands("quit")
            if board.uart is not None:
                os.close(board.uart)
            process.wait(60)
