"""RESIZE_BILINEAR against TFLite Micro."""

from tests.firmware_gen.net.graphs import ModelBuilder, assert_core_matches_micro, assert_matches_micro


def test_resize_bilinear():
    builder = ModelBuilder("int8")
    x, results = builder.add_input((2, 5, 7, 3)), []
    for size in ((10, 14), (3, 20), (1, 4)):
        for options in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
            y = builder.add_movement("RESIZE_BILINEAR", x, (2, *size, 3), size, **options)
            results.append(builder.add_reshape(y, y.size))
    tflite = builder.write_tflite(builder.add_concatenation(results, 0))
    assert_matches_micro(tflite)
    assert_core_matches_micro(tflite, step_count=4)
