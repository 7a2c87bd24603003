"""Maximum and average pools."""

from firmware_gen.net.movement import check_same_quantization, get_padding_value
from firmware_gen.net.operands import check_output_shape
from firmware_gen.net.program import Program, Step
from firmware_gen.net.rescale import compute_activation_limits, emit_clamp
from firmware_gen.net.window import find_foldable_pad, has_valid_padding, make_window
from quantize.graph import Operator, Tensor


def lower_pool(program: Program, operator: Operator[Tensor], producer: Operator[Tensor] | None) -> None:
    """Append the step of a MAX_POOL_2D or AVERAGE_POOL_2D. A PAD `producer` is folded into a VALID max pool."""
    output, is_max_pool = operator.output, operator.kind == "MAX_POOL_2D"
    check_same_quantization(operator, operator.inputs[:1])
    # An average includes a PAD's elements but not its own padding, and a maximum supports only one padding value.
    pad = find_foldable_pad(producer, None) if is_max_pool and has_valid_padding(operator) else None
    image, window = make_window(operator, (operator.options["filterHeight"], operator.options["filterWidth"]), pad)
    check_output_shape(operator, (window.pixel_count, window.channel_count))
    limits = compute_activation_limits(operator)
    padding = get_padding_value(pad) if pad else output.limits[0]
    by_words = is_max_pool and image.dtype == "int8" and window.channel_count >= 4 and limits == output.limits
    source = program.make_contiguous(image)
    program.steps.append(
        Step(
            "max_pool" if is_max_pool else "average_pool",
            {"out": program.allocate_tensor(output)},
            {"in": source},
            estimated_cycles=output.size * window.tap_count * (2 if by_words else 5),
            parameters={
                "window": window,
                "by_words": by_words,
                "minimum": output.limits[0],
                "padding_value": padding,
                "finish": f"({output.dtype}_t){emit_clamp('value', output, limits)}",
            },
            overlap_distances={
                "in": window.compute_overlap_distance(window.channel_count) * source.buffer.element_bytes
            },
        )
    )
