"""The packed and the widened kernel against TFLite Micro, on the host and in assembly, and the choice between them."""

import numpy as np
import pytest

from edge_anc.simulation.device_model import DeviceModel
from tests.firmware_gen.net.branches import PLATFORMS, assert_platform_matches_micro, join_branches, list_kernels
from tests.firmware_gen.net.graphs import RELU, RELU6, RELU_N1_TO_1, VALID, ModelBuilder, run_micro

POINTWISE = {"size": (1, 1)}
CASES = [
    ((1, 6, 4, 64), 16, POINTWISE | {"activation": RELU}),  # full tiles, and a loop over terms
    ((1, 5, 5, 7), 23, POINTWISE),  # the last pixels, channels and terms fill no tile
    ((1, 4, 2, 12), 9, POINTWISE | {"activation": RELU6}),  # two pixels by three channels
    ((1, 1, 1, 150), 13, POINTWISE | {"activation": RELU_N1_TO_1}),  # one pixel
    ((1, 7, 1, 3), 1, POINTWISE),  # one channel, and one step
    ((2, 7, 8, 3), 6, {"stride": (2, 2)}),  # rows of nine bytes alternate their parity in the patch
    ((1, 5, 6, 8), 4, {"activation": RELU}),  # padding, by words
    ((1, 9, 8, 1), 5, {"size": (10, 4), "stride": (2, 1)}),  # no window is inside the image
    ((1, 9, 9, 5), 4, {"dilation": (2, 3)}),
    ((1, 4, 5, 2), 4, {"padding": VALID, "paddings": [(4, 0), (1, 3)]}),  # windows wholly on padding
]


@pytest.mark.parametrize("platform", PLATFORMS)
def test_packed_kernel(platform):
    tflite = join_branches(CASES)
    assert list_kernels(tflite) == ["packed_convolution"] * len(CASES)
    assert_platform_matches_micro(tflite, platform)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_weight_of_minus_128_selects_the_widened_kernel(platform):
    random, cases = np.random.default_rng(0), []
    for shape, output_count, options in CASES[:2] + CASES[6:8]:
        weights = random.integers(-128, 128, (output_count, *options.get("size", (3, 3)), shape[3]))
        weights.flat[:4] = -128
        cases.append((shape, output_count, options | {"weights": weights}))
    tflite = join_branches(cases)
    assert list_kernels(tflite) == ["widened_convolution"] * len(cases)
    assert_platform_matches_micro(tflite, platform)


# At 127 x (255 + 128) for each two terms, a sum passes 2^23 between 344 and 348 terms.
@pytest.mark.parametrize(("term_count", "kernel"), [(344, "packed_convolution"), (348, "widened_convolution")])
def test_extreme_sums_do_not_overflow(term_count, kernel):
    builder = ModelBuilder("int8")
    x = builder.add_input((3, term_count), zero_point=0)
    pattern = np.resize([1, -1], term_count)
    y = builder.add_dense(x, 2, like=x, scale=2e-5, weights=127 * np.array([pattern, -pattern]))
    tflite = builder.write_tflite(y)
    assert list_kernels(tflite) == [kernel]
    inputs = np.where([pattern > 0, pattern < 0, pattern != 0], 127, -128).astype(np.int8)
    expected = run_micro(tflite, inputs[None])[0]
    assert 100 < np.abs(expected[:2].astype(int)).min() < 127
    np.testing.assert_array_equal(DeviceModel.compile_for_core(tflite, "cortex-m4").invoke(inputs)[0], expected)


def test_negative_halves_round_as_in_tflite_micro_in_assembly():
    """Unit weights and a multiplier of 1/4 put every fourth input exactly on a half."""
    builder = ModelBuilder("int8")
    x = builder.add_input((1, 16, 16, 1), zero_point=0)
    options = {"like": x, "scale": 1 / 4, "bias": None}
    y = builder.add_convolution(x, 12, size=(1, 1), weights=np.resize([1, -1, 3], (12, 1, 1, 1)), **options)
    tflite = builder.write_tflite(
        builder.add_convolution(y, 12, depthwise=True, weights=np.ones((1, 3, 3, 12), int), **options)
    )
    assert list_kernels(tflite) == ["packed_convolution", "depthwise_rows"]
    inputs = np.random.default_rng(0).permutation(np.arange(-128, 128, dtype=np.int8)).reshape(x.shape)
    result, _ = DeviceModel.compile_for_core(tflite, "cortex-m4").invoke(inputs)
    np.testing.assert_array_equal(result, run_micro(tflite, inputs[None])[0])
