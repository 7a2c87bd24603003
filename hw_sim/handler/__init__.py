"""Check a user's own firmware: its interrupt handler, a generated controller in it, and its other background work."""

from hw_sim.handler.check import check_handler
from hw_sim.handler.options import HandlerOptions

__all__ = ["HandlerOptions", "check_handler"]
