"""ARG_MAX, ARG_MIN and L2_NORMALIZATION against TFLite Micro, or against NumPy where it has no kernel."""

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import TensorType

from firmware_gen.net import HostModel
from tests.firmware_gen.net.graphs import ModelBuilder, assert_core_matches_micro, assert_matches_micro, make_stimulus


@pytest.mark.parametrize(
    ("kind", "dtype", "axis"),
    [("ARG_MAX", "int8", -1), ("ARG_MIN", "int8", 1), ("ARG_MAX", "int16", 1), ("ARG_MIN", "int16", 0)],
)
def test_index_of_the_first_extreme(kind, dtype, axis):
    builder = ModelBuilder(dtype)
    x = builder.add_input((1, 9, 12))
    output = builder.add_tensor(tuple(np.delete(x.shape, axis).tolist()), "int32")
    builder.add_operator(kind, [x, builder.add_int32_constant(axis)], output, outputType=TensorType.INT32)
    tflite, sequence = builder.write_tflite(output), make_stimulus(x.shape, dtype, 24)
    search = np.argmax if kind == "ARG_MAX" else np.argmin
    np.testing.assert_array_equal(HostModel(tflite).run(sequence), [search(values, axis) for values in sequence])
    if dtype == "int8":
        assert_core_matches_micro(tflite)


def test_l2_normalization():
    builder = ModelBuilder("int8")
    x, results = builder.add_input((6000,), zero_point=0), []
    for length, zero_point in ((1, 0), (3, 0), (40, 17), (6000, 127)):
        rows = builder.add_unary(
            "QUANTIZE", builder.add_reshape(x, 6000 // length, length), 128 * x.scale, zero_point=zero_point
        )
        results.append(builder.add_reshape(builder.add_unary("L2_NORMALIZATION", rows, 1, zero_point=0), 6000))
    tflite = builder.write_tflite(builder.add_concatenation(results, 0))
    assert len(np.unique(assert_matches_micro(tflite))) > 250
