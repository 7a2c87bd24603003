"""Runs inside Renode, in IronPython 2: the STM32F407's ADC and DAC as RM0090 describes them, wired to a rig.

The error input PB0 is PA4 filtered by the taps in rig.json, plus the disturbance; the reference input PA1 is
the noise. Both signals are periodic. The samples of PB0 are written to pins.json, with those of PA4, and the
sample index and sector of each erase of the flash.
"""

import json

from Antmicro.Renode.Peripherals.Bus import Access, BusHookDelegate, SysbusAccessWidth

machine = monitor.Machine  # noqa: F821
adc, dac, nvic, timer = (machine["sysbus." + name] for name in ("adc", "dac", "nvic", "timer2"))
rig, taps, pa4, pb0, erases = {}, [], [], [], []


def mc_load_rig():
    with open("rig.json") as rig_file:  # noqa: PTH123
        rig.update(json.load(rig_file))
    taps[:] = [(delay, tap) for delay, tap in enumerate(rig["taps"]) if abs(tap) > 1e-4]


def on_timer_update():
    """TIM2's update."""
    control = dac.ReadDoubleWord(0x00)
    latches = control & 0x3D == 0x25  # EN1, TEN1, and TSEL1 = TIM2
    pa4.append(dac.ReadDoubleWord(0x08) - 2048 if latches else 0)
    now = len(pa4) - 1
    response = sum(tap * pa4[now - delay] for delay, tap in taps if delay <= now)
    phase = now % len(rig["noise"])
    pb0.append(int(round(response + rig["disturbance"][phase])))  # noqa: RUF046
    pins = {1: rig["noise"][phase], 8: pb0[-1]}

    if adc.ReadDoubleWord(0x08) & 0x3F0001 == 0x130001:  # ADON, and injected conversions on TIM2's rising edge
        sequence, scans = adc.ReadDoubleWord(0x38), adc.ReadDoubleWord(0x04) & 0x100
        length = (sequence >> 20 & 3) + 1
        for rank in range(length if scans else 1):
            channel = sequence >> 5 * (4 - length + rank) & 31
            adc.WriteDoubleWord(0x3C + 4 * rank, 2048 + pins.get(channel, 0))
        if adc.ReadDoubleWord(0x04) & 0x80:  # JEOCIE
            nvic.OnGPIO(18, True)
            nvic.OnGPIO(18, False)


def on_flash_control_write(_cpu, _address, _width, control):
    if control & 0x10000:  # STRT
        erases.append([len(pa4), float(control >> 3 & 15)])


def mc_save_pins():
    with open("pins.json", "w") as pins_file:  # noqa: PTH123
        json.dump({"pb0": pb0, "pa4": [float(code) for code in pa4], "erases": erases}, pins_file)


mc_load_rig()
timer.LimitReached += on_timer_update
machine.SystemBus.AddWatchpointHook(
    0x40023C10, SysbusAccessWidth.DoubleWord, Access.Write, BusHookDelegate(on_flash_control_write)
)
