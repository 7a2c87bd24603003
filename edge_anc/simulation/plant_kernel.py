"""The sample loop between a compiled controller and the paths."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from edge_anc.arrays import Floats


def _define_call(_context: Any, function: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Call the C function at an address with four pointers, of which it may take fewer. Numba can cache this."""

    def emit_call(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        prototype = ir.FunctionType(ir.IntType(32), [argument.type for argument in arguments[1:]])
        return builder.call(builder.inttoptr(arguments[0], prototype.as_pointer()), arguments[1:])

    return types.int32(*[types.uintp] * 5), emit_call


_call_function: Any = intrinsic(_define_call)


@njit(cache=True)
def _quantize_sample(level: float, step: float) -> float:
    """Round to a converter's step, in units of the 16-bit sample."""
    return min(32768.0 - step, max(-32768.0, float(np.rint(level / step)) * step))


@njit(cache=True, fastmath=True)
def _compute_dot_product(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@njit(cache=True, nogil=True)
def simulate_samples(
    entries: NDArray[np.uintp],
    state: int,
    mics: Floats,
    adc_noise: Floats,
    dac_noise: Floats,
    paths: Floats,
    speaker_output: Floats,
    eta2: float,
    steps: tuple[float, float],
    has_error_mic: bool,
    drive: NDArray[np.int16],
    reports: NDArray[np.int32],
    start: int,
    stop: int,
) -> None:
    """Run the firmware from sample `start` to `stop`, filling `drive` [sample][loudspeaker].

    entries: the addresses of anc_process and anc_background (0 to skip it), then of the functions whose results fill
    the rows of `reports`. state: the address of the anc_t.
    mics: [error microphones, then the reference][sample]; the noise alone on entry, and the total signal on return.
    adc_noise: added to `mics` before quantization, in 16-bit units. steps: the ADC's and DAC's LSB in those units.
    dac_noise: [loudspeaker][sample], added to the drive after quantization, in those units.
    paths: [loudspeaker][row of mics][tap], last tap first. eta2: the loudspeaker's saturation; infinite if linear.
    speaker_output: [loudspeaker][sample], preceded by its history, by which it is longer than `drive`.
    """
    speaker_count, mic_count, tap_count = paths.shape
    adc_samples = np.zeros(mic_count, np.int16)
    error = adc_samples.ctypes.data if has_error_mic else np.uintp(0)
    reference = adc_samples[mic_count - 1 :].ctypes.data
    history_length = speaker_output.shape[1] - len(drive)
    for n in range(start, stop):
        position = history_length + n
        for m in range(mic_count):
            for s in range(speaker_count):
                mics[m, n] += _compute_dot_product(
                    paths[s, m, : tap_count - 1], speaker_output[s, position - tap_count + 1 : position]
                )
            adc_samples[m] = _quantize_sample(32768 * mics[m, n] + adc_noise[m, n], steps[0])
        _call_function(entries[0], state, reference, error, drive[n].ctypes.data)
        if entries[1]:
            _call_function(entries[1], state, 0, 0, 0)
        for report in range(len(reports)):
            reports[report, n] = _call_function(entries[2 + report], state, 0, 0, 0)
        for s in range(speaker_count):
            level = (_quantize_sample(drive[n, s], steps[1]) + dac_noise[s, n]) / 32768
            if eta2 < math.inf:
                level = math.sqrt(eta2 * math.pi / 2) * math.erf(level / math.sqrt(2 * eta2))
            speaker_output[s, position] = level
            for m in range(mic_count):
                mics[m, n] += paths[s, m, tap_count - 1] * level
    adc_samples[:] = 0  # Keeps the array alive while C holds its address.
