"""The controller behind anc.h: reference preprocessing, control filter, limiter, guard and adaptation."""

from firmware_gen.controller.generate import generate_controller, generate_parameters
from firmware_gen.controller.plugin import BackgroundTask
from firmware_gen.controller.protection.limiter import Limiter, design_limiter
from firmware_gen.controller.spec import ControllerSpec, compute_dc_block_pole

__all__ = [
    "BackgroundTask",
    "ControllerSpec",
    "Limiter",
    "compute_dc_block_pole",
    "design_limiter",
    "generate_controller",
    "generate_parameters",
]
