"""The project file: its keys, their ranges, and the rules between them."""

import math
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from boards.schema import Table
from boards.validation import format_validation_error
from edge_anc.errors import InputError
from firmware_gen.controller.spec import MAX_CHANNELS, SAMPLE_RATES_HZ
from firmware_gen.selector.input_settings import InputSettings

MAX_TAPS = 16_384
MAX_MEASUREMENTS = 32
_MAX_FILE_BYTES = 2**20

type ControllerKind = Literal["fixed", "sfanc", "arn"]


def _wrap_scalar(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _wrap_point(value: object) -> object:
    return [value] if isinstance(value, list) and value and not isinstance(value[0], list) else value


def _expand_range(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value, value]


def _normalize_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _limit_channel_count(transducers: str) -> BeforeValidator:
    """Return a validator that rejects a list of more than MAX_CHANNELS entries, one for each of `transducers`."""

    def check_count(value: object) -> object:
        if isinstance(value, list | tuple) and len(value) > MAX_CHANNELS:
            raise ValueError(f"{len(value)} {transducers} are listed, and the limit is {MAX_CHANNELS}")
        return value

    return BeforeValidator(check_count)


_PerSpeaker, _PerMic = _limit_channel_count("loudspeakers"), _limit_channel_count("error microphones")
_NonEmpty = Field(min_length=1)
MicNames = Annotated[tuple[str, ...], _NonEmpty, _PerMic, BeforeValidator(_wrap_scalar)]
SpeakerNames = Annotated[tuple[str, ...], _NonEmpty, _PerSpeaker, BeforeValidator(_wrap_scalar)]
Point = tuple[float, float, float]
Corners = Annotated[
    tuple[Annotated[float, Field(ge=1, le=1e6)], ...], BeforeValidator(_wrap_scalar), Field(max_length=8)
]
Level = Annotated[float, Field(ge=-80, le=-3)]


class Paths(Table):
    """[paths]: the impulse-response files of one measurement."""

    primary: MicNames
    """One for each error microphone."""
    secondary: Annotated[tuple[MicNames, ...], _NonEmpty, _PerSpeaker, BeforeValidator(_wrap_scalar)]
    """[loudspeaker][error microphone]"""
    feedback: SpeakerNames
    """One for each loudspeaker, or "none"."""
    sample_rate: float | None = Field(default=None, ge=1_000, le=10_000_000)
    includes_board: bool
    gain: float = Field(default=1.0, ge=1e-9, le=1e9)

    @property
    def has_feedback(self) -> bool:
        return any(name.strip().lower() != "none" for name in self.feedback)

    @model_validator(mode="before")
    @classmethod
    def _wrap_single_loudspeaker(cls, table: Any) -> Any:
        """Beside several primary paths, a flat list of secondary paths is one loudspeaker's."""
        if isinstance(table, dict) and isinstance(primary := table.get("primary"), list) and len(primary) > 1:
            secondary = table.get("secondary")
            if isinstance(secondary, list) and all(isinstance(name, str) for name in secondary):
                return table | {"secondary": [secondary]}
        return table

    @model_validator(mode="after")
    def _check_channel_counts(self) -> Self:
        if any(len(row) != len(self.primary) for row in self.secondary):
            raise ValueError(
                f"primary names {len(self.primary)} error microphone(s), "
                "so secondary needs a list of that many paths for each loudspeaker"
            )
        if self.has_feedback and len(self.feedback) != len(self.secondary):
            raise ValueError(f'feedback needs a path for each of the {len(self.secondary)} loudspeaker(s), or "none"')
        return self


class RoomGeometry(Table):
    """[room]: a simulated rectangular room. Positions are in metres from one corner."""

    size_m: Point
    t60_s: float = Field(ge=0, le=3)
    reference_mic_m: Point
    """Also the position of the noise source."""
    speaker_m: Annotated[tuple[Point, ...], _NonEmpty, _PerSpeaker, BeforeValidator(_wrap_point)]
    error_mic_m: Annotated[tuple[Point, ...], _NonEmpty, _PerMic, BeforeValidator(_wrap_point)]
    feedback: bool = True
    """Whether to simulate the paths from the loudspeakers to the reference microphone."""

    @model_validator(mode="after")
    def _check_positions(self) -> Self:
        if not all(0.5 <= side <= 50 for side in self.size_m):
            raise ValueError(f"size_m is {list(self.size_m)}; each side must be from 0.5 to 50 m")
        points = [self.reference_mic_m, *self.speaker_m, *self.error_mic_m]
        for point in points:
            if not all(0 < coordinate < side for coordinate, side in zip(point, self.size_m, strict=True)):
                raise ValueError(f"{list(point)} is not inside the room, which spans {list(self.size_m)} m")
            if points.count(point) > 1:
                raise ValueError(f"two transducers have the position {list(point)}; move one")
        return self


class ElectronicsSettings(Table):
    """[electronics]: the analog gain and filters that the paths do not include."""

    loop_gain_db: float | None = Field(default=None, ge=-120, le=120)
    highpass_hz: Corners = ()
    lowpass_hz: Corners = ()


class Loudspeaker(Table):
    """[loudspeaker]: saturation as a scaled error function. `eta2` is None for a linear loudspeaker."""

    eta2: Annotated[float | None, BeforeValidator(lambda eta2: None if eta2 == math.inf else eta2)] = Field(
        default=None, ge=1e-3
    )


class Noise(Table):
    """[noise]: the recordings, level and coherence of the noise."""

    recordings: Annotated[tuple[str, ...], BeforeValidator(_wrap_scalar)] = ()
    level_dbfs: Annotated[tuple[Level, Level], BeforeValidator(_expand_range)] = (-30.0, -30.0)
    """The minimum and maximum RMS at the reference microphone."""
    coherence: float = Field(default=1.0, gt=0, le=1)
    """The fraction of the noise's power at the error microphones that the reference microphone explains."""

    @model_validator(mode="after")
    def _check_level_order(self) -> Self:
        if self.level_dbfs[0] > self.level_dbfs[1]:
            raise ValueError(f"level_dbfs is {list(self.level_dbfs)}; list the minimum first")
        return self


class Timing(Table):
    """[timing]: delay that the paths do not include, and whether a negative causality margin is accepted."""

    extra_delay_us: float = Field(default=0.0, ge=0, le=250_000)
    allow_prediction: bool = False


class ControllerSettings(Table):
    """[controller]: the controller's kind, size and design limits."""

    kind: Annotated[ControllerKind, BeforeValidator(_normalize_case)] = "sfanc"
    taps: int | None = Field(default=None, ge=1, le=MAX_TAPS)
    filters: int | None = Field(default=None, ge=2, le=64)
    adapt: bool | None = None
    """None adapts if that fits the board. Rig.with_sizing replaces it with the decision."""
    probe: bool = True
    """Whether adaptation may play a test signal."""
    max_gain_db: float = Field(default=20.0, ge=-20, le=40)
    temperature_swing_c: float = Field(default=3.0, ge=0, le=40)
    activations: Annotated[Literal["int8", "int16"], BeforeValidator(_normalize_case)] = "int8"
    """The type of the ARN's activations."""
    training_steps: int | None = Field(default=None, ge=1, le=100_000)
    """The ARN's step count. Internally, 0 requests an untrained network, for timing only."""


class BankSettings(Table):
    """[bank]: the user's own filters, which become indices 1 to N."""

    file: SpeakerNames
    """One for each loudspeaker."""
    negate: bool = False
    """For taps that were designed for e = d - S*W*x."""


class SelectorSettings(InputSettings):
    """[selector]: the user's own classifier, whose output k scores filter k + 1."""

    model: str
    calibration: Annotated[tuple[str, ...], BeforeValidator(_wrap_scalar)] = ()
    """For an ONNX model: a .npy or .npz file of its inputs, or recordings."""
    top_k: int = Field(default=1, ge=1, le=64)
    """The number of filters that it proposes to the check."""


class Project(Table):
    """A validated project file."""

    board: str
    sample_rate: int = Field(ge=SAMPLE_RATES_HZ[0], le=SAMPLE_RATES_HZ[1])
    paths: Annotated[tuple[Paths, ...], BeforeValidator(_wrap_scalar), Field(max_length=MAX_MEASUREMENTS)] = ()
    room: RoomGeometry | None = None
    electronics: ElectronicsSettings = ElectronicsSettings()
    loudspeaker: Loudspeaker = Loudspeaker()
    noise: Noise = Noise()
    timing: Timing = Timing()
    controller: ControllerSettings = ControllerSettings()
    bank: BankSettings | None = None
    selector: SelectorSettings | None = None

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.controller.kind != "sfanc" and (self.bank or self.selector):
            table = "[bank]" if self.bank else "[selector]"
            raise ValueError(f'{table} needs kind = "sfanc", and kind is "{self.controller.kind}"; remove one of them')
        return self

    @model_validator(mode="after")
    def _check_measurements(self) -> Self:
        if bool(self.paths) == (self.room is not None):
            raise ValueError("give either [paths] or [room]")
        if len({(len(paths.secondary), len(paths.primary)) for paths in self.paths}) > 1:
            raise ValueError("every [[paths]] must have the same numbers of loudspeakers and error microphones")
        if len({paths.includes_board for paths in self.paths}) > 1:
            raise ValueError("every [[paths]] must have the same includes_board")
        return self


def load_project(file: Path) -> Project:
    """Read and validate the TOML project `file`. Raises InputError, which names any invalid key."""
    if not file.is_file():
        raise InputError(
            f"{file} does not exist, or is not a file. `edge-anc init DIR` writes a project to start from."
        )
    if file.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{file} exceeds {_MAX_FILE_BYTES // 2**20} MB, the limit for a project file. Check the path.")
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        return Project.model_validate(table)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = (
            " Write file names with / or in 'single quotes'." if re.search(r"Unescaped|hex value", str(error)) else ""
        )
        raise InputError(f"{file} is not valid TOML: {error}.{hint}") from None
    except ValidationError as error:
        message = format_validation_error(str(file), Project, error)
        raise InputError(
            message if isinstance(table.get("paths"), list) else message.replace("paths[0]", "paths")
        ) from None
