"""Run each port's set-up, and work out from its registers what the chip would then do, by ST's reference manuals."""

import numpy as np
import pytest

from boards import load_board
from hw_sim.judge import load_machine
from tests.images.stub_controller import RATE, StubController, build_stub_image


class Chip:
    """Registers are plain memory, and `flags` plays the hardware: each pair is a bit and the bit that it sets."""

    def __init__(self, board, flags):
        image, spec = build_stub_image(board)
        self.machine = load_machine(spec, image.elf, image.board)
        thread = self.machine.create_context()
        for function in ("port_init", "port_start_audio"):
            thread.start_call(function, limit_instructions=200_000)
            while not thread.finished:
                thread.run_instructions(50)
                for (source, bit), (target, follower) in flags:
                    self.view_word(target)[0] |= self.read_field(source, bit) << follower
                self.end_calibration()

    def end_calibration(self):
        pass

    def view_word(self, address):
        return self.machine.view_memory(address, 4).view(np.uint32)

    def read_field(self, address, lowest, width=1):
        return int(self.view_word(address)[0]) >> lowest & (1 << width) - 1


def list_clock_flags(control, configuration):
    """The crystal and the PLL lock once they are on, and the switch reports what it was set to."""
    bits = (control, 16, 17), (control, 24, 25), (configuration, 0, 2), (configuration, 1, 3)
    return [((address, bit), (address, follower)) for address, bit, follower in bits]


def test_the_f407_runs_at_168_mhz_within_its_limits():
    read_field = Chip("stm32f4-discovery", list_clock_flags(0x4002_3800, 0x4002_3808)).read_field
    pll_input_mhz = 8 / read_field(0x4002_3804, 0, 6)
    vco_mhz = pll_input_mhz * read_field(0x4002_3804, 6, 9)
    assert (1 <= pll_input_mhz <= 2, 100 <= vco_mhz <= 432, read_field(0x4002_3804, 22)) == (True, True, 1)
    core_hz = 1e6 * vco_mhz / (2 + 2 * read_field(0x4002_3804, 16, 2))
    slow_bus_hz, fast_bus_hz = (core_hz / 2 ** (read_field(0x4002_3808, lowest, 3) - 3) for lowest in (10, 13))
    assert (core_hz, slow_bus_hz, fast_bus_hz, read_field(0x4002_3C00, 0, 3)) == (168e6, 42e6, 84e6, 5)
    assert fast_bus_hz / (2 + 2 * read_field(0x4001_2304, 16, 2)) == 21e6  # the ADC's, as the board file has it
    assert 2 * slow_bus_hz / (read_field(0x4000_002C, 0, 32) + 1) == RATE
    assert abs(slow_bus_hz / read_field(0x4000_4408, 0, 16) / 115_200 - 1) < 0.005


def test_the_f407_has_both_flash_caches_and_no_prefetch_and_is_timed_so():
    read_field = Chip("stm32f4-discovery", list_clock_flags(0x4002_3800, 0x4002_3808)).read_field
    assert [read_field(0x4002_3C00, bit) for bit in (8, 9, 10)] == [0, 1, 1]  # PRFTEN, ICEN, DCEN
    board = load_board("stm32f4-discovery")
    flash, *others = board.memory
    with_prefetch = board.model_copy(update={"memory": (flash.model_copy(update={"prefetch": True}), *others)})
    assert not flash.prefetch
    assert not StubController().build(with_prefetch).image.board.flash.prefetch


class G474(Chip):
    calibrated = False

    def end_calibration(self):
        self.calibrated |= bool(self.read_field(0x5000_0008, 31))
        self.view_word(0x5000_0008)[0] &= 0x7FFF_FFFF


def test_the_g474_runs_at_170_mhz_and_its_timer_triggers_both_converters():
    ready = [((0x5000_0008, 0), (0x5000_0000, 0)), ((0x5000_0800, 0), (0x5000_0834, 11))]
    chip = G474("nucleo-g474re", list_clock_flags(0x4002_1000, 0x4002_1008) + ready)
    read_field = chip.read_field
    pll_input_mhz = 24 / (1 + read_field(0x4002_100C, 4, 4))
    vco_mhz = pll_input_mhz * read_field(0x4002_100C, 8, 7)
    assert (2.66 <= pll_input_mhz <= 16, 96 <= vco_mhz <= 344, read_field(0x4002_100C, 0, 2)) == (True, True, 3)
    core_hz = 1e6 * vco_mhz / (2 + 2 * read_field(0x4002_100C, 25, 2))
    assert (core_hz, read_field(0x4002_1008, 4, 10), read_field(0x4002_2000, 0, 4)) == (170e6, 0, 4)
    assert core_hz / (read_field(0x4000_002C, 0, 32) + 1) == RATE
    assert abs(core_hz / read_field(0x4000_440C, 0, 16) / 115_200 - 1) < 0.005

    assert (read_field(0x4000_0004, 4, 3), read_field(0x4000_0000, 0)) == (
        2,
        1,
    )  # TIM2 runs, and its update is the trigger
    assert (read_field(0x5000_0800, 0, 2), read_field(0x5000_0800, 2, 4), read_field(0x5000_0808, 0, 12)) == (
        3,
        4,
        2048,
    )
    sequence = [read_field(0x5000_004C, lowest, width) for lowest, width in ((0, 2), (2, 5), (7, 2), (9, 5), (15, 5))]
    assert sequence == [1, 2, 1, 1, 2]  # two conversions on TIM2's rising edge: PA0 and PA1
    assert (chip.calibrated, read_field(0x5000_0008, 3), read_field(0x5000_0004, 6), read_field(0xE000_E100, 18)) == (
        True,
        1,
        1,
        1,
    )


def trace_flash_operation(board, control_address, function, *arguments):
    """Return the result of `function`, and each new value of FLASH_CR."""
    image, spec = build_stub_image(board)
    machine = load_machine(spec, image.elf, image.board)
    if board == "nucleo-g474re":
        machine.write_memory(0x4002_2020, (1 << 22).to_bytes(4, "little"))  # DBANK
    control, status = (machine.view_memory(control_address - offset, 4).view(np.uint32) for offset in (0, 4))
    thread, values = machine.create_context(), [0]
    thread.start_call(function, *arguments)
    while not thread.finished:
        thread.run_instructions(1)
        status[0] = 0  # Writing an error flag clears it.
        if control[0] != values[-1]:
            values.append(int(control[0]))
    return thread.result.value, values[1:]


@pytest.mark.parametrize(
    ("board", "control_address", "address", "selection", "idle"),
    [
        ("stm32f4-discovery", 0x4002_3C10, 0x0804_0000, 1 << 1 | 6 << 3, 2 << 8),  # SER, sector 6; 32 bits
        ("nucleo-g474re", 0x4002_2014, 0x0803_F800, 1 << 1 | 127 << 3, 1 << 30),  # PER, the last page of bank 1
        ("nucleo-g474re", 0x4002_2014, 0x0804_0800, 1 << 1 | 1 << 3 | 1 << 11, 1 << 30),  # page 1 of bank 2
    ],
)
def test_an_erase_selects_its_unit_then_starts_then_locks(board, control_address, address, selection, idle):
    expected = [idle | selection, idle | selection | 1 << 16, idle | 1 << 31]
    assert trace_flash_operation(board, control_address, "port_erase_flash", address) == (1, expected)


def test_the_console_is_read_with_or_without_its_interrupt_which_the_audio_pre_empts():
    chip = Chip("stm32f4-discovery", list_clock_flags(0x4002_3800, 0x4002_3808))
    assert (chip.read_field(0xE000_E104, 38 - 32), chip.read_field(0x4000_440C, 5)) == (1, 1)
    assert chip.read_field(0xE000_E424, 16, 8) > chip.read_field(0xE000_E410, 16, 8)
    chip.view_word(0x4000_4400)[0] = 1 << 5
    for byte in b"ab":
        chip.view_word(0x4000_4404)[0] = byte
        chip.machine.call_function("port_receive_byte")
    chip.view_word(0x4000_4404)[0] = ord("c")
    assert bytes(chip.machine.call_function("port_read").value for _ in range(3)) == b"abc"


@pytest.mark.parametrize("error_flag", [1 << 1, 1 << 2], ids=["framing", "noise"])
@pytest.mark.parametrize(
    ("board", "status_address", "data_address"),
    [("stm32f4-discovery", 0x4000_4400, 0x4000_4404), ("nucleo-g474re", 0x4000_441C, 0x4000_4424)],
)
def test_a_byte_with_a_receive_error_is_not_text(board, status_address, data_address, error_flag):
    image, spec = build_stub_image(board)
    machine = load_machine(spec, image.elf, image.board)
    machine.write_memory(status_address, (1 << 5 | error_flag).to_bytes(4, "little"))
    machine.write_memory(data_address, ord("n").to_bytes(4, "little"))
    assert machine.call_function("port_read").value == 0x80 | ord("n")
    if board == "nucleo-g474re":
        assert machine.view_memory(0x4000_4420, 4).view(np.uint32)[0] == error_flag  # ICR
