"""The three depthwise kernels against TFLite Micro, on the host and in assembly, and the choice of kernel by cost."""

import pytest

from tests.firmware_gen.net.branches import PLATFORMS, assert_platform_matches_micro, join_branches, list_kernels
from tests.firmware_gen.net.graphs import RELU, RELU6, RELU_N1_TO_1, VALID

CASES = {
    "depthwise_rows": [
        ((1, 4, 5, 8), 8, {"activation": RELU}),  # unrolled
        ((2, 3, 23, 5), 5, {}),  # a loop over columns, and a remainder
        ((1, 6, 20, 4), 4, {"stride": (2, 2), "activation": RELU6}),
        ((1, 7, 13, 6), 6, {"stride": (3, 2), "activation": RELU_N1_TO_1}),
        ((1, 4, 18, 5), 15, {}),  # a depth multiplier
        ((1, 1, 12, 7), 7, {}),  # padding above and below
        ((1, 7, 14, 4), 4, {"dilation": (2, 1), "padding": VALID}),
        ((1, 3, 11, 4), 4, {"padding": VALID, "paddings": [(3, 1), (2, 0)]}),  # rows wholly on padding
    ],
    "depthwise_strips": [
        ((1, 6, 13, 5), 5, {"size": (5, 5)}),
        ((2, 9, 17, 4), 4, {"size": (7, 7), "stride": (2, 2), "activation": RELU}),
        ((1, 6, 12, 4), 12, {"size": (4, 3), "dilation": (2, 3)}),
        ((1, 3, 40, 60), 60, {}),  # rows beyond the reach of an immediate offset
    ],
    "depthwise_lanes": [
        ((1, 20, 1, 8), 8, {"size": (10, 1), "padding": VALID}),
        ((1, 9, 1, 7), 14, {"size": (3, 1), "activation": RELU}),
    ],
}


def make_model(cases, dtype="int8"):
    return join_branches([(shape, count, options | {"depthwise": True}) for shape, count, options in cases], dtype)


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("kernel", CASES)
def test_int8_kernel(kernel, platform):
    tflite = make_model(CASES[kernel])
    assert list_kernels(tflite) == [kernel] * len(CASES[kernel])
    assert_platform_matches_micro(tflite, platform)


@pytest.mark.parametrize("platform", PLATFORMS[:2])
def test_int16_strips(platform):
    tflite = make_model(CASES["depthwise_strips"][:3], "int16")
    assert set(list_kernels(tflite)) == {"depthwise_strips"}
    assert_platform_matches_micro(tflite, platform)


@pytest.mark.parametrize(
    ("case", "kernels"),
    [
        (((1, 20, 16, 1), 8, {"size": (10, 8), "stride": (2, 2), "depthwise": True}), ["packed_convolution"]),
        (((1, 8, 8, 16), 16, {"groups": 16}), ["depthwise_rows"]),
        (((1, 8, 8, 4), 4, {"groups": 2, "size": (1, 1)}), ["packed_convolution"]),
    ],
)
def test_the_kernel_follows_the_cost_and_not_the_operator(case, kernels):
    tflite = join_branches([case])
    assert list_kernels(tflite) == kernels
    assert_platform_matches_micro(tflite, "host")
