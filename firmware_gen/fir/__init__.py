"""Generates a zero-latency fixed-point FIR in C from a bank of float filters."""

from firmware_gen.fir.cost import Estimate, estimate
from firmware_gen.fir.generate import export_bank, export_parameters, generate_fir, generate_fir_engine

__all__ = ["Estimate", "estimate", "export_bank", "export_parameters", "generate_fir", "generate_fir_engine"]
