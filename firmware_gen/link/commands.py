"""A controller's commands and replies, as c/anc_remote.c specifies them."""

import struct
from dataclasses import dataclass
from enum import IntEnum, IntFlag

import numpy as np
from numpy.typing import NDArray

PROTOCOL_VERSION = 1
MAX_NAME_BYTES = 64
OCTAVE_CENTRES_HZ = tuple(31.25 * 2**octave for octave in range(10))
_DESCRIPTION = struct.Struct("<12I")
_UNKNOWN = -(2**31)
# anc_status_t, in order.
_STATUS_NAMES = (
    "running",
    "muted_louder",
    "muted_howling",
    "muted_by_user",
    "muted_identifying",
    "muted_reference_fault",
    "muted_error_mic_fault",
    "muted_speaker_fault",
)


class Command(IntEnum):
    """The command byte of a request."""

    DESCRIBE = ord("C")
    TELEMETRY = ord("T")
    HOLD = ord("H")
    ESTIMATE = ord("E")
    RELEASE = ord("U")
    BEGIN = ord("B")
    WRITE = ord("W")
    ACTIVATE = ord("A")


class Quantity(IntEnum):
    """anc_readout_quantity_t."""

    RESPONSE = 0
    MODEL = 1
    VARIANCE = 2


class Feature(IntFlag):
    """The optional parts of a firmware."""

    CANCELS_FEEDBACK = 1
    PROBES = 2
    SELECTS = 4
    CORRECTS = 8
    SATURATES = 16
    ACCEPTS_UPDATES = 32


@dataclass(frozen=True)
class BlockHeader:
    """The first 16 bytes of a parameter block. `crc` covers all bytes after its own."""

    crc: int
    version: int
    layout: int
    size_bytes: int

    FORMAT = struct.Struct("<4I")


@dataclass(frozen=True)
class FirmwareDescription:
    """The reply to DESCRIBE."""

    protocol: int
    sample_rate: int
    reference_count: int
    speaker_count: int
    error_mic_count: int
    tap_count: int
    bin_count: int
    """Of the plant estimate; 0 if the firmware does not adapt."""
    version: int
    layout: int
    size_bytes: int
    """With `version` and `layout`: the header of the parameter blocks that it accepts."""
    prefix_bytes: int
    """Of the data that an update sends before the block."""
    features: int
    board: str
    """Empty if the firmware does not state it."""

    @staticmethod
    def parse(payload: bytes) -> FirmwareDescription | None:
        """Decode `payload`, or return None if it is of another protocol version."""
        if len(payload) < _DESCRIPTION.size or int.from_bytes(payload[:4], "little") != PROTOCOL_VERSION:
            return None
        name = payload[_DESCRIPTION.size :].decode(errors="replace")
        return FirmwareDescription(*_DESCRIPTION.unpack_from(payload), board=name)  # type: ignore[misc]

    def has_feature(self, feature: Feature) -> bool:
        return bool(self.features & feature)


@dataclass(frozen=True)
class Telemetry:
    """anc_telemetry_t in decibels, and the firmware's count of late samples. None is unknown, or digital silence."""

    update_count: int
    nmse_db: float | None
    octave_nmse_db: tuple[float | None, ...]
    """For OCTAVE_CENTRES_HZ."""
    reference_dbfs: tuple[float | None, ...]
    error_dbfs: tuple[float | None, ...]
    drive_dbfs: tuple[float | None, ...]
    reference_clip_count: tuple[int, ...]
    error_clip_count: tuple[int, ...]
    limiter_count: tuple[int, ...]
    active_filter: int
    status: str
    fault_channel: int
    warming_c: float
    missed_deadlines: int
    fallback_count: int
    parameters_crc: int
    late_sample_count: int

    @staticmethod
    def parse(payload: bytes, firmware: FirmwareDescription) -> Telemetry:
        """Decode `payload`, the reply to TELEMETRY of `firmware`."""
        words = iter(np.frombuffer(payload, "<i4").tolist())

        def take_count() -> int:
            return int(next(words)) % 2**32

        def take_decibels() -> float | None:
            return None if (word := next(words)) == _UNKNOWN else word / 100

        channel_counts = firmware.reference_count, firmware.error_mic_count, firmware.speaker_count
        update_count, nmse_db = take_count(), take_decibels()
        octaves = tuple(take_decibels() for _ in OCTAVE_CENTRES_HZ)
        reference_dbfs, error_dbfs, drive_dbfs = (tuple(take_decibels() for _ in range(n)) for n in channel_counts)
        reference_clips, error_clips, limited = (tuple(take_count() for _ in range(n)) for n in channel_counts)
        return Telemetry(
            update_count,
            nmse_db,
            octaves,
            reference_dbfs,
            error_dbfs,
            drive_dbfs,
            reference_clips,
            error_clips,
            limited,
            active_filter=next(words),
            status=dict(enumerate(_STATUS_NAMES)).get(next(words), "muted"),
            fault_channel=next(words),
            warming_c=next(words) / 1000,
            missed_deadlines=take_count(),
            fallback_count=take_count(),
            parameters_crc=take_count(),
            late_sample_count=take_count(),
        )


def unpack_powers(words: NDArray[np.uint32]) -> NDArray[np.float64]:
    """Return the values of `words`, which are anc_power_t."""
    return np.where(words > 0, np.ldexp(512.0 + (words & 511), (words >> 9).astype(np.int32) - 73), 0.0)


def unpack_bins(words: NDArray[np.uint32]) -> NDArray[np.complex128]:
    """Return the values of `words`, which are anc_bin_t."""
    real, imaginary = (((words << shift).astype(np.int32) >> 19) for shift in (0, 13))
    return np.asarray((real + 1j * imaginary) * np.ldexp(1.0, (words & 63).astype(np.int32) - 57))
