"""The protocol's C sources, with the prefix anc."""

from pathlib import Path

from firmware_gen.dsp.headers import C_DIRECTORY as DSP_DIRECTORY
from firmware_gen.dsp.headers import read_dsp_header
from firmware_gen.sources import Sources, read_sources

_C_DIRECTORY = Path(__file__).with_name("c")


def read_transport_sources() -> Sources:
    """Return the framing, and anc_remote.h without an implementation."""
    transport = read_sources(_C_DIRECTORY, "anc_link.h", "anc_link.c", "anc_remote.h")
    return transport | read_sources(DSP_DIRECTORY, "anc_crc.h") | read_dsp_header()


def read_remote_sources(*, adapts: bool) -> Sources:
    """Return the framing and a controller's commands, with the read-out of the plant estimate if it `adapts`."""
    readout = ("anc_readout.h", "anc_readout.c") if adapts else ()
    return read_transport_sources() | read_sources(_C_DIRECTORY, "anc_remote.c", *readout)
