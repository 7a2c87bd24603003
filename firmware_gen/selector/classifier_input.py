"""The input tensor of a user's classifier: its dimensions, the C that computes it, and that C run on the host."""

import ctypes
import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from firmware_gen.controller.constants import round_to_int64
from firmware_gen.dsp import read_dsp_header
from firmware_gen.errors import GenerateError
from firmware_gen.selector.front_end import C_DIRECTORY
from firmware_gen.selector.input_settings import (
    MAX_INPUT_SIZE,
    MAX_MEL_COUNT,
    NORMALIZATIONS,
    InputSettings,
    list_prime_factors,
)
from firmware_gen.selector.rate_conversion import MAX_TABLE_SIZE, RateConversion
from firmware_gen.selector.spectrogram import convert_to_level, generate_spectrogram_sources, list_spectrogram_macros
from firmware_gen.sources import Sources, read_sources, render_template
from firmware_gen.toolchain import allocate_state, load_host_library

MAX_DURATION_S = 10.0
_MAX_GAIN_BITS = 30
_UNLIMITED_RANGE = 2**16
_CODE_BYTES = 2000
_CYCLES_PER_TERM, _CYCLES_PER_POINT, _CYCLES_PER_ROOT = 30, 280, 350


@dataclass(frozen=True)
class Quantization:
    """A real value is `scale` * (integer - `zero_point`), for an integer of the NumPy type `dtype`."""

    dtype: str
    scale: float
    zero_point: int


@dataclass(frozen=True)
class ClassifierInput:
    """`settings` for a reference at `sample_rate` Hz and a tensor of `shape`.

    A waveform has one band, and a frame for each sample.
    """

    settings: InputSettings
    sample_rate: int
    shape: tuple[int, ...]
    band_count: int
    is_time_major: bool

    def __post_init__(self) -> None:
        settings, nyquist_hz = self.settings, self.model_rate / 2
        if self.conversion.table_size > MAX_TABLE_SIZE:
            raise GenerateError(
                f"Converting {self.sample_rate:,} Hz to the model's {self.model_rate:,} Hz needs "
                f"{self.conversion.table_size:,} taps; the limit is {MAX_TABLE_SIZE:,}. Use rates of a simpler ratio."
            )
        if self.size > MAX_INPUT_SIZE or self.band_count > MAX_MEL_COUNT:
            raise GenerateError(
                f"The model's input has shape {list(self.shape)}; "
                f"the limits are {MAX_INPUT_SIZE:,} values and {MAX_MEL_COUNT} mel bands."
            )
        if self._model_sample_count > MAX_DURATION_S * self.model_rate:
            raise GenerateError(
                f"The model's input spans {self._model_sample_count / self.model_rate:.1f} s; "
                f"the limit is {MAX_DURATION_S:g} s. Use a shorter window."
            )
        if not settings.f_min < (settings.f_max or nyquist_hz) <= nyquist_hz:
            raise GenerateError(
                f"f_min and f_max are {settings.f_min:g} and {settings.f_max or nyquist_hz:g} Hz; "
                f"expected an increasing pair up to {nyquist_hz:g} Hz, half of sample_rate."
            )
        for key, values in (("mean", settings.mean), ("std", settings.std)):
            if len(values) not in (1, self.band_count):
                per_band = f", or {self.band_count}: one for each mel band" if self.is_log_mel else ""
                raise GenerateError(f"{key} has {len(values)} values; expected 1{per_band}.")

    @property
    def is_log_mel(self) -> bool:
        return self.settings.input == "log_mel"

    @property
    def model_rate(self) -> int:
        """The sample rate that the model was trained at, in Hz."""
        return self.settings.sample_rate or self.sample_rate

    @property
    def conversion(self) -> RateConversion:
        return RateConversion(Fraction(self.model_rate, self.sample_rate))

    @property
    def size(self) -> int:
        """The tensor's element count."""
        return math.prod(self.shape)

    @property
    def frame_count(self) -> int:
        return self.size // self.band_count

    @property
    def sample_count(self) -> int:
        """The number of the reference's samples that one tensor spans."""
        return self.conversion.count_input_samples(self._model_sample_count)

    @property
    def _model_sample_count(self) -> int:
        if not self.is_log_mel:
            return self.size
        return self.settings.window_samples + (self.frame_count - 1) * self.settings.hop_samples

    def count_memory_bytes(self, element_bytes: int) -> tuple[int, int]:
        """Return the flash and the RAM that the C needs, about, with a tensor of `element_bytes` for each value."""
        settings, ram_bytes = self.settings, (2 + element_bytes) * self.size + 4 * self.conversion.tap_count
        flash_bytes = _CODE_BYTES + 2 * self.conversion.table_size
        if self.is_log_mel:
            flash_bytes += _CODE_BYTES + 10 * settings.n_fft + 2 * settings.point_count
            flash_bytes += 4 * settings.window_samples + 18 * self.band_count
            ram_bytes += 8 * settings.point_count + 2 * settings.window_samples
        return flash_bytes, ram_bytes

    def estimate_cycles_per_second(self) -> float:
        """Return the Cortex-M4 cycles that the rate conversion and the log-mel frames take in each second."""
        conversion_cycles = self.conversion.cycles_per_output * self.model_rate
        if not self.is_log_mel:
            return conversion_cycles
        settings = self.settings
        stage_cycles = sum(radix * _CYCLES_PER_TERM for radix in list_prime_factors(settings.point_count))
        point_cycles = stage_cycles + _CYCLES_PER_POINT + (settings.power == 1) * _CYCLES_PER_ROOT
        return conversion_cycles + settings.point_count * point_cycles * self.model_rate / settings.hop_samples

    def generate_sources(self, quantization: Quantization) -> Sources:
        """Return anc_input.h and every file that it needs, for a tensor with `quantization`."""
        settings, limits = self.settings, np.iinfo(quantization.dtype)
        steps = np.broadcast_to(settings.std, self.band_count) * quantization.scale
        gains, biases = self._compute_unit() / steps, quantization.zero_point + 0.5 - np.array(settings.mean) / steps
        # A gain takes 30 bits, and a bias 61.
        gain_bits = min(_MAX_GAIN_BITS - math.frexp(gains.max())[1], 61 - math.frexp(np.abs(biases).max() + 1)[1])
        if gain_bits < 1:
            raise GenerateError(
                "scale, mean and std give values far beyond the range of the model's input, whose step is "
                f"{quantization.scale:.3g}. Use the values that it was trained with."
            )
        macros = {
            "IS_LOG_MEL": int(self.is_log_mel),
            "IS_TIME_MAJOR": int(self.is_time_major),
            "BANDS": self.band_count,
            "FRAMES": self.frame_count,
            "MAX_RANGE": _UNLIMITED_RANGE,
            "GAIN_BITS": gain_bits,
            "MIN": max(limits.min, -(2**31 - 1)),
            "MAX": limits.max,
            **self.conversion.list_macros(),
        }
        sources = read_sources(C_DIRECTORY, "anc_input.h", "anc_input.c", "anc_integer.h") | read_dsp_header()
        if self.is_log_mel:
            macros |= list_spectrogram_macros(settings)
            sources |= generate_spectrogram_sources(settings, self.model_rate, self.band_count)
        if settings.top_db:
            macros["MAX_RANGE"] = int(convert_to_level(10 ** (settings.top_db * settings.power / 20)))
        values = {
            "dtype": quantization.dtype,
            "normalizations": dict.fromkeys(name for names in NORMALIZATIONS.values() for name in names),
            "normalization": settings.normalize,
            "macros": macros,
            "phase_taps": self.conversion.compute_taps().ravel(),
            "gains": round_to_int64(gains * 2.0**gain_bits),
            "biases": round_to_int64(biases * 2.0**gain_bits),
        }
        sources["anc_input_tables.h"] = render_template(C_DIRECTORY / "anc_input_tables.h.j2", **values)
        # A parameter block is compatible only with equal macros, and its load does not replace these tables.
        tables = sources["anc_input_tables.h"] + sources.get("anc_spectrogram_tables.h", "")
        macros["TABLES_CRC"] = zlib.crc32(tables.encode())
        return sources | {"anc_input_config.h": render_template(C_DIRECTORY / "anc_input_config.h.j2", **values)}

    def compute_tensors(
        self, clips: Iterable[NDArray[np.int16]], quantization: Quantization | None = None
    ) -> NDArray[np.float64]:
        """Return [clip, *shape]: the real values that the device's C computes for `clips`, each `sample_count` long.

        Without `quantization`, they have the resolution of the C's intermediate values, and are not clipped.
        """
        if quantization is None:
            std = np.array(self.settings.std)
            peak = (2**25 * self._compute_unit() + np.abs(self.settings.mean).max()) / std.min()
            quantization = Quantization("int32", peak / 2**30, 0)
        library = load_host_library(self.generate_sources(quantization), state=("anc_input.h", "anc_input_t"))
        state, tensors = allocate_state(library), []
        for clip in clips:
            if clip.dtype != np.int16 or clip.shape != (self.sample_count,):
                raise GenerateError(
                    f"A clip is {clip.dtype} of shape {clip.shape}; expected {self.sample_count} int16 samples."
                )
            samples, tensor = np.ascontiguousarray(clip), np.empty(self.shape, quantization.dtype)
            library.anc_input_init(state.ctypes)
            library.anc_input_push(state.ctypes, samples.ctypes, len(clip), 0, len(clip), ctypes.c_bool(False))
            library.anc_input_compute_tensor(state.ctypes, tensor.ctypes)
            tensors.append(tensor)
        return quantization.scale * (np.array(tensors, np.float64) - quantization.zero_point)

    def _compute_unit(self) -> float:
        """Return the real value of one step of a normalised value in anc_input.c."""
        settings = self.settings
        if settings.normalize not in ("none", "max"):
            return 2**-16
        if not self.is_log_mel:
            return settings.scale / 2**23
        per_log2_unit = {"db": 20 / settings.power * math.log10(2), "ln": math.log(2), "log10": math.log10(2)}
        return per_log2_unit[settings.log] / 2**16


def resolve_input(settings: InputSettings, sample_rate: int, model_shape: Sequence[int | str]) -> ClassifierInput:
    """Match `settings` at `sample_rate` Hz with a model's input, whose `model_shape` has a name for an open axis."""
    described = f"The model's input has shape {list(model_shape)}"
    length_key, length = ("frames", settings.frames) if settings.input == "log_mel" else ("samples", settings.samples)
    axes = [axis for axis, size in enumerate(model_shape) if size != 1]
    if settings.input == "waveform":
        if len(axes) != 1:
            raise GenerateError(
                f'{described}; input = "waveform" needs one axis longer than 1. '
                'For a spectrogram, set input = "log_mel". Export the model with a batch size of 1.'
            )
        mel_axis, time_axis = None, axes[0]
    else:
        mel_axis, time_axis = _find_spectrogram_axes(settings, model_shape, axes, described)

    shape = list(model_shape)
    for axis, key, size in ((mel_axis, "n_mels", settings.n_mels), (time_axis, length_key, length)):
        if axis is None:
            continue
        if isinstance(shape[axis], str) and size is None:
            raise GenerateError(f"{described}, with an open axis. Set {key} to its length.")
        if isinstance(shape[axis], int) and size not in (None, shape[axis]):
            raise GenerateError(f"{described}, and {key} is {size}; expected {shape[axis]}. Check it, and layout.")
        shape[axis] = size or shape[axis]
    band_count = 1 if mel_axis is None else int(shape[mel_axis])
    is_time_major = mel_axis is None or time_axis < mel_axis
    return ClassifierInput(settings, sample_rate, tuple(map(int, shape)), band_count, is_time_major)


def _find_spectrogram_axes(
    settings: InputSettings, model_shape: Sequence[int | str], axes: list[int], described: str
) -> tuple[int, int]:
    """Return the mel axis and the time axis. `axes` are those of `model_shape` that are longer than 1."""
    if len(axes) == 1 and model_shape[axes[0]] == settings.n_mels and len(model_shape) > 1:  # a single frame
        return axes[0], model_shape.index(1)
    if len(axes) != 2:
        raise GenerateError(
            f'{described}; input = "log_mel" needs two axes longer than 1, mel bands and frames, or else n_mels '
            'values. For samples, set input = "waveform". Export the model with one channel and a batch size of 1.'
        )
    first, second = (model_shape[axis] for axis in axes)
    is_mel_second = first != second == settings.n_mels or (isinstance(first, str) and isinstance(second, int))
    is_time_major = settings.layout == "time_mel" if settings.layout else is_mel_second
    return (axes[1], axes[0]) if is_time_major else (axes[0], axes[1])
