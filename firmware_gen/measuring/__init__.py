"""The firmware that measures a rig through the board's own converters, and its serial protocol."""

from firmware_gen.measuring.application import DEFAULT_BAUD, build_measuring_firmware
from firmware_gen.measuring.protocol import Description

__all__ = ["DEFAULT_BAUD", "Description", "build_measuring_firmware"]
