"""Levels, counts and the estimated reduction, for anc_get_telemetry."""
