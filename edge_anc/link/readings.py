"""Telemetry beside a prediction, as rows of a CSV or JSON lines log."""

import csv
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from edge_anc.errors import InputError
from firmware_gen.link.commands import OCTAVE_CENTRES_HZ, FirmwareDescription, Telemetry

type Row = dict[str, str | int | float | None]

_LOG_SUFFIXES = (".csv", ".jsonl")
_SCALARS = ("active_filter", "warming_c", "missed_deadlines", "late_sample_count", "fallback_count", "update_count")
_CHANNEL_FAULTS = ("muted_error_mic_fault", "muted_speaker_fault")


@dataclass(frozen=True)
class Expectation:
    """A package's predicted NMSE in dB, overall and by octave centre in Hz, for its parameter block's CRC."""

    parameters_crc: int
    nmse_db: float
    octave_nmse_db: Mapping[float, float]


@dataclass(frozen=True)
class Reading:
    """One reply of the board."""

    time: datetime
    elapsed_s: float
    firmware: FirmwareDescription
    telemetry: Telemetry | None
    """None while the controller is not running."""
    expectation: Expectation | None
    """None without a package, and while the board runs other parameters than the package's."""

    @property
    def status(self) -> str:
        return self.telemetry.status if self.telemetry else "stopped"

    @property
    def fault_channel(self) -> int | None:
        """The number, from 1, of the error microphone or loudspeaker that the status names."""
        return self.telemetry.fault_channel + 1 if self.telemetry and self.status in _CHANNEL_FAULTS else None

    def list_octaves(self) -> list[tuple[float, float | None, float | None]]:
        """Return the centre in Hz, the NMSE and its prediction in dB, for each octave that begins below Nyquist."""
        return [
            (
                centre_hz,
                self.telemetry.octave_nmse_db[index] if self.telemetry else None,
                self.expectation.octave_nmse_db.get(centre_hz) if self.expectation else None,
            )
            for index, centre_hz in enumerate(OCTAVE_CENTRES_HZ)
            if centre_hz / math.sqrt(2) < self.firmware.sample_rate / 2
        ]

    def to_row(self) -> Row:
        """Return the reading as flat values. Every reading of one firmware has the same keys."""
        telemetry, firmware = self.telemetry, self.firmware
        row: Row = {
            "time": self.time.isoformat(timespec="milliseconds"),
            "elapsed_s": round(self.elapsed_s, 3),
            "status": self.status,
            "fault_channel": self.fault_channel,
            "nmse_db": telemetry.nmse_db if telemetry else None,
            "predicted_nmse_db": self.expectation.nmse_db if self.expectation else None,
        }
        for channel, channel_count, counter in (
            ("reference", firmware.reference_count, "reference_clip_count"),
            ("error", firmware.error_mic_count, "error_clip_count"),
            ("drive", firmware.speaker_count, "limiter_count"),
        ):
            for index in range(channel_count):
                label = f"{channel}{index + 1}"
                row[f"{label}_dbfs"] = getattr(telemetry, f"{channel}_dbfs")[index] if telemetry else None
                row[f"{label}_{counter.removeprefix(f'{channel}_')}"] = (
                    getattr(telemetry, counter)[index] if telemetry else None
                )
        row |= {name: getattr(telemetry, name) if telemetry else None for name in (*_SCALARS, "parameters_crc")}
        for centre_hz, nmse_db, predicted_db in self.list_octaves():
            row |= {f"nmse_{centre_hz:.0f}hz_db": nmse_db, f"predicted_nmse_{centre_hz:.0f}hz_db": predicted_db}
        return row


def check_log_file(file: Path) -> None:
    """Raise InputError unless `file` is new and has the suffix of a log format."""
    if file.suffix.lower() not in _LOG_SUFFIXES:
        raise InputError(f"--log is {file}; expected a name that ends in {' or '.join(_LOG_SUFFIXES)}.")
    if file.exists() or file.is_symlink():
        raise InputError(f"{file} exists, and would be overwritten. Move it, or give --log another name.")


@contextmanager
def open_log(file: Path | None) -> Iterator[Callable[[Row], object]]:
    """Create `file`, and yield a function that appends a row to it and flushes. With None, rows are discarded."""
    if file is None:
        yield lambda _: None
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("x", encoding="utf-8", newline="", buffering=1) as stream:

        def write_csv_row(row: Row) -> None:
            csv.writer(stream).writerows([row.values()] if stream.tell() else [row.keys(), row.values()])

        yield write_csv_row if file.suffix.lower() == ".csv" else lambda row: stream.write(json.dumps(row) + "\n")
