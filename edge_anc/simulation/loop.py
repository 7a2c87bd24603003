"""Run the generated C on the host, in closed loop with a plant."""

import copy
import ctypes
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from edge_anc.acoustics.metrics import compute_nmse_db
from edge_anc.acoustics.plant import Plant
from edge_anc.acoustics.responses import stack_responses
from edge_anc.arrays import Floats
from edge_anc.errors import InputError
from edge_anc.simulation.plant_kernel import simulate_samples
from firmware_gen.sources import Sources
from firmware_gen.toolchain import allocate_state, load_host_library

_CONVERTER_SEED = 0xADC  # Not that of any generated noise, with which the converters' noise would be coherent.
START_UP_S = 0.25
"""Excluded from every score: the soft start and the filter's initial transient."""
_BLOCK_SAMPLES = 512  # The taps of a long path beyond these go through an FFT.


@dataclass(frozen=True)
class Converters:
    """The resolution and noise of the simulated ADC and DAC."""

    adc_bits: int = 16
    dac_bits: int = 16
    adc_noise_lsb: float = 0.0
    """RMS, in the ADC's own steps, added before quantization."""
    dac_noise_lsb: float = 0.0
    """RMS, in the DAC's own steps, added after quantization."""

    @property
    def noise_powers(self) -> tuple[float, float]:
        """The noise power of the ADC and of the DAC, with quantization noise, relative to full scale."""
        adc_step, dac_step = 2.0 ** (1 - self.adc_bits), 2.0 ** (1 - self.dac_bits)
        return (self.adc_noise_lsb**2 + 1 / 12) * adc_step**2, (self.dac_noise_lsb**2 + 1 / 12) * dac_step**2


IDEAL_CONVERTERS = Converters()


@dataclass(frozen=True, eq=False)
class Run:
    """The signals of one closed-loop simulation."""

    sample_rate: int
    disturbance: Floats
    """[error microphone][sample], with no control."""
    error: Floats
    """[error microphone][sample]"""
    drive: Floats
    """[loudspeaker][sample]; full scale is 1."""
    active_filter: NDArray[np.int32]
    """[sample]: anc_active_filter."""
    status: NDArray[np.int32]
    """[sample]: anc_status, or zeros if the firmware has no such call."""

    @property
    def muted_s(self) -> float:
        """The total time for which anc_status was not ANC_RUNNING."""
        return int(np.count_nonzero(self.status)) / self.sample_rate

    def compute_nmse_db(self, start_s: float = START_UP_S, stop_s: float | None = None) -> float:
        """Return the error's power relative to the disturbance's in dB, from `start_s` to `stop_s` (None: the end)."""
        span = slice(int(start_s * self.sample_rate), None if stop_s is None else int(stop_s * self.sample_rate))
        return compute_nmse_db(self.error[:, span], self.disturbance[:, span])


class Firmware:
    """A controller's `sources`, with the C prefix `name`, compiled for the host.

    To call its other C functions, use `library` with a session's `state`.
    """

    def __init__(self, sources: Sources, name: str = "anc") -> None:
        self.name = name
        self.library = load_host_library(sources, state=(f"{name}.h", f"{name}_t"))
        headers = "".join(text for file, text in sources.items() if file.endswith(".h"))
        self.channel_counts = tuple(
            _read_macro(headers, f"{name.upper()}_{count}") for count in ("SPEAKERS", "ERROR_MICS")
        )
        self.adapts = re.search(rf"#define {name.upper()}_ADAPTS +1\b", headers) is not None

    def get_function_address(self, call: str) -> int:
        """Return the address of the C function `<name>_<call>`, or 0 if it does not exist."""
        function = getattr(self.library, f"{self.name}_{call}", None)
        return 0 if function is None else ctypes.cast(function, ctypes.c_void_p).value or 0

    def boot(
        self, converters: Converters = IDEAL_CONVERTERS, *, background: bool = True, error_mic: bool = True
    ) -> Session:
        """Return a newly initialized controller that uses `converters`.

        `background=False` never calls anc_background; `error_mic=False` passes NULL for the error samples.
        """
        return Session(self, converters, background, error_mic)

    def run(self, plant: Plant, noise: Floats, converters: Converters = IDEAL_CONVERTERS) -> Run:
        """Boot, and simulate `plant` with `noise` [sample] at the reference microphone; full scale is 1."""
        return self.boot(converters).simulate(plant, noise)


class Session:
    """A running controller. Its state persists across simulations, so the plant can change between them."""

    def __init__(self, firmware: Firmware, converters: Converters, background: bool, error_mic: bool) -> None:
        self.firmware, self._converters, self._error_mic = firmware, converters, error_mic
        self.state = allocate_state(firmware.library)
        getattr(firmware.library, f"{firmware.name}_init")(self.state.ctypes)
        reports = [address for call in ("active_filter", "status") if (address := firmware.get_function_address(call))]
        entries = [
            firmware.get_function_address("process"),
            firmware.get_function_address("background") if background else 0,
            *reports,
        ]
        self._entries = np.array(entries, np.uintp)
        self._rng = np.random.default_rng(_CONVERTER_SEED)
        self._noise, self._speaker_output = np.zeros(0), np.zeros((firmware.channel_counts[0], 0))

    def set_filter(self, index: int) -> None:
        """Call anc_set_filter with `index`."""
        getattr(self.firmware.library, f"{self.firmware.name}_set_filter")(self.state.ctypes, index)

    @contextmanager
    def roll_back(self) -> Iterator[None]:
        """Restore the controller and the signal history on exit, so that several simulations share one start.

        The state is restored in place, because it holds pointers to its own members.
        """
        state, saved = self.state.copy(), (copy.deepcopy(self._rng), self._noise, self._speaker_output)
        try:
            yield
        finally:
            self.state[:] = state
            self._rng, self._noise, self._speaker_output = saved

    def simulate(self, plant: Plant, noise: Floats, local_noise: Floats | None = None) -> Run:
        """Simulate `plant` with `noise` [sample] at the reference microphone; full scale is 1.

        `local_noise` [error microphone][sample] reaches only the error microphones, and is part of the disturbance.
        """
        if self.firmware.channel_counts != (plant.speaker_count, plant.error_mic_count):
            speaker_count, error_mic_count = self.firmware.channel_counts
            raise InputError(
                f"The firmware is for {speaker_count} loudspeaker(s) and {error_mic_count} error microphone(s), "
                f"but the rig has {plant.speaker_count} and {plant.error_mic_count}."
            )
        paths = _stack_microphone_paths(plant)
        sample_count, tap_count = len(noise), paths.shape[-1]

        self._noise = np.concatenate([self._noise[-2 * plant.primary.shape[-1] :], noise])
        disturbance = plant.simulate_disturbance(self._noise)[:, -sample_count:] + (
            0 if local_noise is None else local_noise
        )
        mics = np.vstack([disturbance, noise])
        history = np.pad(self._speaker_output, ((0, 0), (tap_count, 0)))[:, -(tap_count - 1) :]
        self._speaker_output = np.pad(history, ((0, 0), (0, sample_count)))

        adc_step, dac_step = (2.0 ** (16 - bits) for bits in (self._converters.adc_bits, self._converters.dac_bits))
        adc_noise = self._generate_noise(self._converters.adc_noise_lsb * adc_step, mics.shape)
        dac_noise = self._generate_noise(self._converters.dac_noise_lsb * dac_step, (plant.speaker_count, sample_count))
        drive, reports = np.zeros((sample_count, plant.speaker_count), np.int16), np.zeros((2, sample_count), np.int32)
        head = np.ascontiguousarray(
            paths[..., _BLOCK_SAMPLES - 1 :: -1] if tap_count > 2 * _BLOCK_SAMPLES else paths[..., ::-1]
        )
        block = _BLOCK_SAMPLES if tap_count > head.shape[-1] else max(1, sample_count)
        size = fft.next_fast_len(tap_count, real=True)
        tail = fft.rfft(paths[..., head.shape[-1] :], size)
        for start in range(0, sample_count, block):
            stop = min(start + block, sample_count)
            if tap_count > head.shape[-1]:
                # The tail's contribution to this block depends only on earlier output.
                earlier = fft.rfft(self._speaker_output[:, start : start + tap_count - 1], size)
                arriving = fft.irfft(np.einsum("smf,sf->mf", tail, earlier), size)
                mics[:, start:stop] += arriving[:, tap_count - 1 - block :][:, : stop - start]
            simulate_samples(
                self._entries,
                self.state.ctypes.data,
                mics,
                adc_noise,
                dac_noise,
                head,
                self._speaker_output,
                float(plant.eta2),
                (max(1.0, adc_step), max(1.0, dac_step)),
                self._error_mic,
                drive,
                reports[: len(self._entries) - 2],
                start,
                stop,
            )
        return Run(plant.sample_rate, disturbance, mics[:-1], drive.T / 32768, *reports)

    def _generate_noise(self, rms: float, shape: tuple[int, ...]) -> Floats:
        return self._rng.normal(0, rms, shape) if rms else np.zeros(shape)


def _stack_microphone_paths(plant: Plant) -> Floats:
    """[loudspeaker][error microphones, then the reference][tap]"""
    secondary, feedback = plant.compute_loop_paths()
    feedback = np.zeros((plant.speaker_count, 1)) if feedback is None else feedback
    return stack_responses([*secondary.transpose(1, 0, 2), feedback]).transpose(1, 0, 2)


def _read_macro(header: str, name: str) -> int:
    """Return the integer value of the macro `name` in `header`, resolving a macro that names another."""
    match = re.search(rf"#define {name} +\(?(\w+)", header)
    if match is None:
        raise InputError(f"The firmware's header does not define {name}.")
    return int(match[1]) if match[1].isdigit() else _read_macro(header, match[1])
