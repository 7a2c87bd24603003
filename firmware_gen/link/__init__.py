"""The serial protocol: its C sources, and the host's encoding of its frames."""

from firmware_gen.link.generate import read_remote_sources, read_transport_sources

__all__ = ["read_remote_sources", "read_transport_sources"]
