"""Run firmware cycle by cycle on a model of its board, and check its deadlines, memory and causality.

hw_sim.judge.check_package gives a package's verdict, hw_sim.handler.check_handler that of a user's firmware, and
hw_sim.function.time_function the cycles of one call.
"""

from hw_sim.errors import SimulationError

__all__ = ["SimulationError"]
