"""Compiled networks in modelled cycles and bytes, compared with CMSIS-NN.

python -m benchmarks.networks [MODEL.tflite ...]
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.tables import get_data_directory, print_table
from boards import CORES, Board, load_board
from edge_anc.simulation.device_model import DeviceModel, time_model
from firmware_gen.net import describe_model, read_model_file

COMPILERS = {"zig": None, "gcc": "arm-none-eabi-gcc"}
MEMORIES = {"No wait states": None, "nucleo-g474re": load_board("nucleo-g474re")}

# Cycles of CMSIS-NN (commit 99f736a6) called without an interpreter, compiled by gcc 12 at -O2, in hw_sim with each of
# MEMORIES. No package registry has its sources, so the values are recorded, not measured here.
CMSIS_NN_BASELINE = {
    "micro_speech": (1_940_000, 2_320_000),
    "mlperf_ad": (729_000, 870_000),
    "mlperf_kws": (8_950_000, 9_720_000),
    "mlperf_sww": (2_650_000, 2_920_000),
    "mlperf_ic": (34_600_000, 40_100_000),
    "mlperf_vww": (28_400_000, 30_800_000),
}

# Cycles, arena, and code and model bytes of TFLite Micro with CMSIS-NN on a Cortex-M4: gcc 12, kernels at -O2,
# modelled at zero wait states. No package registry has its sources, so the values are recorded, not measured here.
MICRO_BASELINE = {
    "shufflenet_int8": (5_441_981, 56_020, 202_904),
    "arn_step_int8": (404_995, 15_108, 147_912),
    "arn_step_16x8": (287_915, 15_268, 141_960),
}


def measure_model(tflite: bytes, core: str, cc: str | None) -> tuple[int, int, int]:
    """The worst-case cycles at zero wait states, RAM bytes including the stack, and flash bytes."""
    device = DeviceModel.compile_for_core(tflite, core, cc)
    cycles, stack_bytes = device.measure_worst_case()
    flash_bytes = sum(section.size_bytes for section in device.machine.program.sections)
    return cycles, describe_model(tflite)["ram_bytes"] + stack_bytes, flash_bytes


def measure_cycles(tflite: bytes, board: Board | None, cc: str | None) -> int:
    """The worst-case cycles on `board`, as `export --board` reports them, or for None on a bare Cortex-M4."""
    if board is None:
        return DeviceModel.compile_for_core(tflite, "cortex-m4", cc).measure_worst_case()[0]
    timing = time_model(tflite, board, cc)
    if timing.worst_cycles is None:
        raise SystemExit(" ".join(timing.reasons))
    return timing.worst_cycles


def compare_with_cmsis_nn(directory: Path) -> Iterator[list[str]]:
    """A table row of cycles and speed-ups for each model of CMSIS_NN_BASELINE in `directory`, in each memory."""
    for name, baselines in CMSIS_NN_BASELINE.items():
        tflite = read_model_file(directory / f"{name}.tflite")
        for (memory, board), baseline in zip(MEMORIES.items(), baselines, strict=True):
            measured = [measure_cycles(tflite, board, cc) for cc in COMPILERS.values()]
            yield [name, memory, f"{baseline:,}", *(f"{cycles:,} ({baseline / cycles:.2f})" for cycles in measured)]


def compare_with_micro(models: Mapping[str, bytes]) -> Iterator[list[str]]:
    """Table rows of cycles, RAM and flash on a Cortex-M4, for the `models` in MICRO_BASELINE and each compiler."""
    for name, baseline in MICRO_BASELINE.items():
        yield [name, "TFLite Micro", *(f"{metric:,}" for metric in baseline)]
        for label, cc in COMPILERS.items():
            measured = measure_model(models[name], "cortex-m4", cc)
            yield ["", f"ours, {label}", *(f"{a:,} ({a / b:.0%})" for a, b in zip(measured, baseline, strict=True))]


def compare_cores(models: Mapping[str, bytes]) -> Iterator[list[str]]:
    """A table row for each of `models`: its cycles on each core, then its RAM and flash bytes on the first."""
    for name, tflite in models.items():
        metrics = [measure_model(tflite, core, None) for core in CORES]
        yield [
            name,
            *(f"{cycles:,}" for cycles, _, _ in metrics),
            *(f"{size_bytes:,}" for size_bytes in metrics[0][1:]),
        ]


def main(paths: Sequence[Path]) -> None:
    """Print the tables for the .tflite files `paths`, or for the public and shipped models if there are none."""
    published = [] if paths else [get_data_directory() / "models" / f"{name}.tflite" for name in MICRO_BASELINE]
    shipped = [] if paths else sorted((Path(__file__).parents[1] / "edge_anc").rglob("*.tflite"))
    models = {path.stem: read_model_file(path) for path in (*published, *shipped, *paths)}
    if published:
        public_rows = compare_with_cmsis_nn(get_data_directory() / "public_models")
        print_table(["Model", "Memory", "CMSIS-NN", *COMPILERS], public_rows)
        print_table(["Model", "Cortex-M4", "Cycles", "RAM, bytes", "Flash, bytes"], compare_with_micro(models))
    print_table(["Model", *CORES, "RAM on the M4", "Flash on the M4"], compare_cores(models))


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
