"""Layers that are divided into partitions, against TFLite Micro."""

import pytest

from firmware_gen.net import compile_model
from firmware_gen.net.binding import bind_model
from firmware_gen.net.loading import load_model
from firmware_gen.net.lowering import lower_model
from tests.firmware_gen.net.graphs import VALID, ModelBuilder, assert_core_matches_micro


@pytest.mark.parametrize(
    ("shape", "output_count", "options"),
    [
        ((1, 37, 5, 3), 7, {}),
        ((1, 41, 6, 4), 4, {"dilation": (3, 1), "padding": VALID}),
        ((1, 1, 301, 1), 5, {"size": (1, 16), "stride": (1, 3)}),
        ((1, 9, 7, 8), 6, {"size": (1, 1)}),
        ((1, 50, 6, 8), 8, {"groups": 8, "stride": (2, 1)}),
    ],
)
def test_partitions_shorten_the_longest_step_and_keep_the_result(shape, output_count, options, monkeypatch):
    builder = ModelBuilder("int8")
    tflite = builder.write_tflite(builder.add_convolution(builder.add_input(shape), output_count, **options))
    model = load_model(tflite)

    def find_longest_cycles(limit):
        return max(step.estimated_cycles for step in lower_model(model, bind_model(model), None, limit).steps)

    limit = find_longest_cycles(None) / 4
    assert find_longest_cycles(limit) < 1.3 * limit
    # The core's kernels are assembly, so the host's would not do.
    sources = compile_model(tflite, max_step_cycles=limit)
    monkeypatch.setattr("edge_anc.simulation.device_model.compile_model", lambda *_, **__: sources)
    assert_core_matches_micro(tflite)
