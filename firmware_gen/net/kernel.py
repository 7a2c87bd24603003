"""A layer with weights, and a kernel that could compute it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from firmware_gen.net.channels import Channels
from firmware_gen.net.window import Window
from quantize.graph import Tensor

MAX_IMMEDIATE = 4095
"""The largest offset of a Thumb-2 load, store or addition."""


@dataclass(frozen=True)
class Layer:
    """A convolution of any kind. It has several groups if its weights have fewer input channels than `window`."""

    window: Window
    channels: Channels
    image: Tensor
    """The input, of which the kernels use the dtype and the zero point."""

    def replace_weights(self, weights: NDArray[np.int8]) -> Self:
        """The layer of one group with `weights` [output, tap, input channel], on an image of that many channels."""
        window = replace(self.window, channel_count=weights.shape[2])
        return replace(self, window=window, channels=replace(self.channels, weights=weights))

    def split_groups(self) -> list[Self]:
        """A layer for each group, on an image of only that group's channels."""
        output_count, _, depth = self.channels.weights.shape
        window = replace(self.window, channel_count=depth)
        groups = np.arange(output_count).reshape(self.window.channel_count // depth, -1)
        return [replace(self, window=window, channels=self.channels.select_outputs(outputs)) for outputs in groups]

    def merge_groups(self) -> Self:
        """The equivalent layer of one group, whose weights are block diagonal."""
        output_count, _, depth = self.channels.weights.shape
        group_count = self.window.channel_count // depth
        output_groups = np.arange(output_count) // (output_count // group_count)
        is_connected = output_groups[:, None, None] == np.arange(self.window.channel_count) // depth
        return self.replace_weights(np.tile(self.channels.weights, group_count) * is_connected)


@dataclass(frozen=True)
class Kernel:
    """The template in c/ that computes a layer, with its `parameters` and its `constants` in the order of use."""

    template: str
    parameters: Mapping[str, object]
    constants: NDArray[np.int32]
    estimated_cycles: float
    """On a Cortex-M4 with the target's memory."""
    tile_pixel_count: int = 1
    """The number of output pixels that it computes together."""
    patch: tuple[str, int] | None = None
    """The dtype and the element count of its scratch buffer."""
    buffers_windows: bool = False
    """Whether it has copied all windows of a tile before it writes the tile's first result."""
