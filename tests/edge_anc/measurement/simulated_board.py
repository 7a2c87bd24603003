"""An STM32F407's image in hw_sim's machine, with a rig at its converters."""

import numpy as np
from scipy import special

from boards import load_board
from edge_anc.acoustics.responses import stack_responses
from hw_sim.machine import Machine
from tests.firmware_gen.link.wire import decode_frames

BOARD = load_board("stm32f4-discovery")
ADC_JDR1, DAC_DHR12R1, USART2_SR = 0x4001_203C, 0x4000_7408, 0x4000_4400  # RM0090
RXNE, TXE, UNWRITTEN = 1 << 5, 1 << 7, 0x100
MIN_INSTRUCTIONS_PER_BYTE = 24  # between two writes of the UART's data register


class SimulatedBoard:
    """`paths` is [loudspeaker][input][tap], from the DAC's pins to the ADC's. The DAC latches at the next tick."""

    def __init__(self, elf, paths, eta2=None, is_measuring=True):
        self.machine = Machine(elf, BOARD.core, BOARD.memory)
        self.paths, self.eta2 = stack_responses([stack_responses(row) for row in paths]), eta2
        speaker_count, input_count, tap_count = self.paths.shape
        self._adc = self.machine.view_memory(ADC_JDR1, 4 * input_count).view(np.uint32)
        self._dac = self.machine.view_memory(DAC_DHR12R1, 12 * speaker_count).view(np.uint32)[::3]
        self._uart = self.machine.view_memory(USART2_SR, 8).view(np.uint32)
        self._dac[:] = 2048
        self._main = self.machine.create_context()
        if is_measuring:
            self.machine.call_function("app_init")
        self._tail, self._rng = np.zeros((input_count, tap_count)), np.random.default_rng(0)
        self.ambient = np.zeros((input_count, 1))
        """[input][sample], repeated."""
        self.ticks, self.worst_cycles, self.drive_history = 0, 0, []

    def run_samples(self, sample_count):
        """Run `sample_count` interrupts, and return the microphone signals as [input][sample]."""
        tap_count = self.paths.shape[-1]
        audio = np.pad(
            self.ambient.take(self.ticks + np.arange(sample_count), 1, mode="wrap"), ((0, 0), (0, tap_count))
        )
        audio[:, :tap_count] += self._tail
        noise_and_offset = 2060.5 + self._rng.normal(0, 0.5, (sample_count, len(audio)))
        for n in range(sample_count):
            pins = [(code - 2048) / 2048 for code in self._dac.tolist()]
            self.drive_history.append(pins)
            for path, level in zip(self.paths, pins, strict=True):
                if level and self.eta2:
                    level = (self.eta2 * np.pi / 2) ** 0.5 * special.erf(level / (2 * self.eta2) ** 0.5)
                if level:
                    audio[:, n : n + tap_count] += level * path
            self._adc[:] = [
                min(4095, max(0, int(code))) for code in (2048 * audio[:, n] + noise_and_offset[n]).tolist()
            ]
            self.worst_cycles = max(self.worst_cycles, self.machine.call_function("port_interrupt").cycles)
        self.ticks, self._tail = self.ticks + sample_count, audio[:, sample_count:]
        return audio[:, :sample_count]

    def exchange_bytes(self, received):
        """Deliver the bytes `received` to the UART's interrupt, and return all that the firmware sends."""
        for byte in received:
            self._uart[:] = RXNE, byte
            self.machine.call_function("port_receive_byte")
        self._uart[:], sent = (TXE, UNWRITTEN), bytearray()
        for _ in range(2 * received.count(0) // 3 + 2):  # Each frame takes one poll to receive and one to answer.
            self._main.start_call("app_poll")
            while not self._main.finished:
                self._main.run_instructions(MIN_INSTRUCTIONS_PER_BYTE)
                if self._uart[1] != UNWRITTEN:
                    sent.append(self._uart[1])
                    self._uart[1] = UNWRITTEN
        return bytes(sent)

    def handle_request(self, received):
        """Exchange bytes, and advance 2,048 samples if the reply reports a running job."""
        sent = self.exchange_bytes(received)
        for reply in decode_frames(sent):
            if chr(reply[0] - 0x80) in "PLSX" and reply[3:4] == b"\1":
                self.run_samples(2048)
        return sent
