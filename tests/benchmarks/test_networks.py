"""The speed that docs/results/speed.md claims, on the smaller public models and on random layers."""

import numpy as np
import pytest

from benchmarks.layers import draw_shape, make_model
from benchmarks.networks import CMSIS_NN_BASELINE, MEMORIES, measure_cycles
from tests.firmware_gen.net.graphs import assert_core_matches_micro


@pytest.mark.parametrize(
    ("name", "min_speedups"), [("micro_speech", (2, 1.85)), ("mlperf_kws", (2, 1.85)), ("mlperf_ad", (1.7, 1.35))]
)
def test_public_model_is_faster_than_cmsis_nn(data, name, min_speedups):
    tflite = (data / "public_models" / f"{name}.tflite").read_bytes()
    for board, baseline, speedup in zip(MEMORIES.values(), CMSIS_NN_BASELINE[name], min_speedups, strict=True):
        assert measure_cycles(tflite, board, None) * speedup < baseline


def test_the_pruned_public_model_equals_tflite_micro(data):
    assert_core_matches_micro((data / "public_models" / "mlperf_vww.tflite").read_bytes(), step_count=6)


@pytest.mark.parametrize("kind", ["dense", "depthwise", "grouped"])
def test_random_layers_are_valid_models(kind):
    random = np.random.default_rng(1)
    assert_core_matches_micro(make_model(random, draw_shape(random, kind)), step_count=4)
