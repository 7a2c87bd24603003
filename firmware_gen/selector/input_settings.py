"""The preprocessing that a user's classifier was trained with. The keys and defaults are those of torchaudio."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from boards.schema import Table

MAX_INPUT_SIZE = 2**16
MAX_MEL_COUNT = 256
MAX_RADIX = 31
NORMALIZATIONS = {
    "waveform": ("none", "peak", "rms", "range", "minmax", "standard"),
    "log_mel": ("none", "max", "minmax", "standard"),
}
"""The values of `normalize` for each kind of input."""
_WAVEFORM_KEYS = {"input", "sample_rate", "samples", "scale", "normalize", "mean", "std"}
# The keys that a user may not know of, although libraries disagree on them.
_LIBRARY_KEYS = ("n_fft", "hop_length", "mel_scale", "norm", "log")
_LIBROSA_DEFAULTS = {"n_fft": 2048, "hop_length": 512, "mel_scale": "slaney", "norm": "slaney"}

_PerBand = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


def list_prime_factors(number: int) -> list[int]:
    """Return the prime factors of `number` in increasing order, with repetitions."""
    factors, factor = [], 2
    while number > 1:
        if number % factor:
            factor += 1
        else:
            factors.append(factor)
            number //= factor
    return factors


class InputSettings(Table):
    """The steps from samples to the model's float input, in the order of the fields."""

    input: Literal["waveform", "log_mel"]
    sample_rate: int | None = Field(default=None, ge=1000, le=96_000)
    """That of the model's training, in Hz. None is the project's."""
    samples: int | None = Field(default=None, ge=1, le=MAX_INPUT_SIZE)
    """The waveform's length, for a model whose time axis is open."""
    scale: float = Field(default=1.0, ge=1e-6, le=2**31)
    """The value of a full-scale sample."""

    library: Literal["torchaudio", "librosa"] | None = None
    """Supplies the defaults of the keys below. None takes torchaudio's, and the build lists them."""
    frames: int | None = Field(default=None, ge=1, le=MAX_INPUT_SIZE)
    """The frame count, for a model whose time axis is open."""
    layout: Literal["mel_time", "time_mel"] | None = None
    """None takes the only axis of length `n_mels`, and otherwise the mel axis first."""
    n_fft: int = Field(default=400, ge=16, le=4096)
    win_length: int | None = Field(default=None, ge=16)
    hop_length: int | None = Field(default=None, ge=16, le=48_000)
    window: Literal["hann", "hamming"] = "hann"
    power: Literal[1, 2] = 2
    n_mels: int | None = Field(default=None, ge=1, le=MAX_MEL_COUNT)
    f_min: float = Field(default=0.0, ge=0)
    f_max: float | None = Field(default=None, gt=0)
    mel_scale: Literal["htk", "slaney"] = "htk"
    norm: Literal["none", "slaney"] = "none"
    floor: float = Field(default=1e-10, ge=1e-30, le=1e12)
    offset: float = Field(default=0.0, ge=0, le=1e12)
    log: Literal["db", "ln", "log10"] = "db"
    top_db: float | None = Field(default=None, gt=0, le=300)

    normalize: Literal["none", "peak", "rms", "range", "max", "minmax", "standard"] = "none"
    """By the statistics of each input tensor."""
    mean: Annotated[tuple[Annotated[float, Field(ge=-1e9, le=1e9)], ...], _PerBand, Field(min_length=1)] = (0.0,)
    std: Annotated[tuple[Annotated[float, Field(ge=1e-9, le=1e9)], ...], _PerBand, Field(min_length=1)] = (1.0,)
    """With `mean`, the data set's statistics: one value, or one for each mel band."""

    @property
    def window_samples(self) -> int:
        """The length of a frame's window."""
        return self.win_length or self.n_fft

    @property
    def point_count(self) -> int:
        """The length of the complex transform. An even `n_fft` packs two samples into each point."""
        return self.n_fft if self.n_fft % 2 else self.n_fft // 2

    @property
    def hop_samples(self) -> int:
        """The distance between two frames."""
        return self.hop_length or self.window_samples // 2

    def list_assumed_keys(self) -> list[str]:
        """Return the log-mel keys whose value the user has neither set nor chosen through `library`."""
        if self.input != "log_mel":
            return []
        keys = [] if self.library else [key for key in _LIBRARY_KEYS if key not in self.model_fields_set]
        if not self.layout and not self.n_mels:
            keys.append("n_mels")
        # librosa.load resamples to 22,050 Hz by default.
        if self.library != "torchaudio" and not self.sample_rate:
            keys.append("sample_rate")
        return keys

    @model_validator(mode="before")
    @classmethod
    def _apply_library_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("library") != "librosa":
            return values
        defaults: dict[str, object] = dict(_LIBROSA_DEFAULTS)
        if values.get("log", "db") == "db":  # power_to_db, or amplitude_to_db for magnitudes
            defaults |= {"top_db": 80, "floor": 1e-5 if values.get("power") == 1 else 1e-10}
        return defaults | values

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        changed = [key for key, field in InputSettings.model_fields.items() if getattr(self, key) != field.default]
        if self.input == "waveform" and (unused := [key for key in changed if key not in _WAVEFORM_KEYS]):
            raise ValueError(f'{unused[0]} applies only to input = "log_mel"; remove it, or change input')
        if self.input == "log_mel" and self.samples:
            raise ValueError('samples applies only to input = "waveform"; set frames instead')
        if self.normalize not in (allowed := NORMALIZATIONS[self.input]):
            raise ValueError(f'normalize is "{self.normalize}"; for {self.input}, expected one of {", ".join(allowed)}')
        if max(list_prime_factors(self.n_fft)) > MAX_RADIX:
            raise ValueError(f"n_fft is {self.n_fft}; expected a number with no prime factor above {MAX_RADIX}")
        if self.window_samples > self.n_fft:
            raise ValueError(f"win_length is {self.win_length}; expected at most n_fft, {self.n_fft}")
        return self
