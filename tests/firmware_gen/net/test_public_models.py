"""Published .tflite files, unchanged, against TFLite Micro."""

import pytest

from tests.firmware_gen.net.graphs import assert_matches_micro, make_interpreter
from tests.firmware_gen.net.test_micro import parse_arena_bytes


@pytest.mark.parametrize(
    "name", ["micro_speech", "mlperf_ad", "mlperf_ic", "mlperf_kws", "mlperf_sww", "mlperf_vww", "mww_okay_nabu_v2"]
)
def test_public_model_matches_micro(data, name):
    tflite = (data / "public_models" / f"{name}.tflite").read_bytes()
    assert_matches_micro(tflite, step_count=100)
    make_interpreter(tflite, parse_arena_bytes(tflite)[0]).invoke()
