"""LOG_SOFTMAX, and SOFTMAX with a wider output, against TFLite Micro."""

import numpy as np

from tests.firmware_gen.net.graphs import ModelBuilder, assert_core_matches_micro, assert_matches_micro


def test_log_softmax():
    builder = ModelBuilder("int8")
    x = builder.add_input((600,), 1, zero_point=0)
    results = []
    for span, class_count in ((0.5, 600), (3, 3), (8.01, 10), (12, 1), (40, 25), (5000, 4)):
        rows = builder.add_binary("MUL", x, builder.add_constant((600,), span), span)
        rows = builder.add_reshape(rows, 600 // class_count, class_count)
        y = builder.add_operator("LOG_SOFTMAX", [rows], builder.add_activation(rows.shape, 8, zero_point=127))
        results.append(builder.add_reshape(y, 600))
    tflite = builder.write_tflite(builder.add_concatenation(results, 0))
    assert len(np.unique(assert_matches_micro(tflite, step_count=100))) > 240
    assert_core_matches_micro(tflite, step_count=3)


def test_int8_softmax_with_int16_and_int32_outputs():
    builder = ModelBuilder("int8")
    x = builder.add_input((30, 7), 6)
    y = builder.add_operator("SOFTMAX", [x], builder.add_tensor(x.shape, "int16", (1 / 65536,), -32768), beta=1.0)
    tflite = builder.write_tflite(
        builder.add_operator("QUANTIZE", [y], builder.add_tensor(x.shape, "int32", (1 / 40000,)))
    )
    assert assert_matches_micro(tflite).max() > 32767
    assert_core_matches_micro(tflite, step_count=4)
