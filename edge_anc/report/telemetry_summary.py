"""A telemetry reading as terminal text."""

from collections.abc import Iterable

from edge_anc.link.readings import Reading


def format_reading(reading: Reading) -> str:
    """Return three lines for `reading`: the state and the NMSE, the octaves, and the levels and counts."""
    telemetry, indent = reading.telemetry, " " * 11
    channel = "" if reading.fault_channel is None else f" {reading.fault_channel}"
    start = f"{reading.elapsed_s:7.1f} s  {reading.status.replace('_', ' ')}{channel}"
    if telemetry is None:
        return f"{start}: the rig test is running or has failed, or the console has muted the board"
    predicted = f" (predicted {reading.expectation.nmse_db:+.1f})" if reading.expectation else ""
    nmse = "unknown" if telemetry.nmse_db is None else f"{telemetry.nmse_db:+.1f} dB"
    warming = f", air {telemetry.warming_c:+.1f} C" if reading.firmware.bin_count else ""
    octaves = "  ".join(
        f"{centre_hz:.0f}: {_format_decibels([nmse_db], '+.0f')}" + ("" if expected is None else f" ({expected:+.0f})")
        for centre_hz, nmse_db, expected in reading.list_octaves()
    )
    return (
        f"{start}, filter {telemetry.active_filter}{warming}: NMSE {nmse}{predicted}\n"
        f"{indent}by octave in Hz  {octaves}\n"
        f"{indent}dBFS: reference {_format_decibels(telemetry.reference_dbfs)}, "
        f"error {_format_decibels(telemetry.error_dbfs)}, drive {_format_decibels(telemetry.drive_dbfs)}; "
        f"clipped {_format_counts(telemetry.reference_clip_count + telemetry.error_clip_count)}, "
        f"limited {_format_counts(telemetry.limiter_count)}, "
        f"missed jobs {telemetry.missed_deadlines}, late samples {telemetry.late_sample_count}"
    )


def _format_decibels(values: Iterable[float | None], style: str = ".1f") -> str:
    return "/".join("-" if value is None else format(value, style) for value in values)


def _format_counts(counts: Iterable[int]) -> str:
    return "/".join(map(str, counts))
