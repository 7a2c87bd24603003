"""SOFTMAX and LOG_SOFTMAX over the last axis. Their kernels are in c/net_functions.h."""

from firmware_gen.net import tables
from firmware_gen.net.formulas import check_int8_only, check_unit_output
from firmware_gen.net.operands import check_output_shape, make_operator_error
from firmware_gen.net.program import Program, Step
from firmware_gen.net.rescale import make_multiplier
from quantize.graph import Operator, Tensor

MAX_SOFTMAX_CLASSES = 4095


def lower_softmax(program: Program, operator: Operator[Tensor], _producer: Operator[Tensor] | None) -> None:
    """Append the step of a SOFTMAX."""
    source, output = operator.inputs[0], operator.output
    integers = _count_rows_and_classes(operator)
    if output.dtype == source.dtype:
        kernel = f"softmax_{source.dtype}"
        check_unit_output(operator, 1 / 256, -128)
    else:
        kernel = "softmax_int8_to_int16"
        if (output.dtype, output.zero_point) != ("int16", -32768) or abs(output.scale * 65536 - 1) > 1e-3:
            raise make_operator_error(
                operator,
                f"converts {source.dtype} to {output.dtype}. Only int8 to int16 exists, with an output scale of "
                "1/65536 and a zero point of -32768. Use one type.",
            )
    scale = source.scale * operator.options["beta"]
    multiplier = make_multiplier(operator, scale / (10 / 65535))
    reads = {"in": program.make_contiguous(source)}
    if source.dtype == "int8":
        reads["exp"] = program.add_constant(tables.make_softmax_exp_int8(scale))
    else:
        reads["exp"] = program.add_constant(tables.make_softmax_exp_int16())
        reads["reciprocal"] = program.add_constant(tables.make_softmax_reciprocal_int16())
        integers |= {"multiplier": multiplier.significand, "shift": -multiplier.exponent}
    writes = {"out": program.allocate_tensor(output)}
    program.steps.append(Step(kernel, writes, reads, 60 * source.size, integers=integers))


def lower_log_softmax(program: Program, operator: Operator[Tensor], _producer: Operator[Tensor] | None) -> None:
    """Append the step of a LOG_SOFTMAX."""
    source = operator.inputs[0]
    integers = _count_rows_and_classes(operator)
    check_int8_only(operator)
    check_unit_output(operator, 1 / 16, 127)
    reads = {
        "in": program.make_contiguous(source),
        "exp": program.add_constant(tables.make_softmax_exp_int8(source.scale)),
        "arguments": program.add_constant(tables.make_log_softmax_arguments_int8(source.scale)),
    }
    writes = {"out": program.allocate_tensor(operator.output)}
    cycles = 35 * source.size + 200 * integers["row_count"]
    program.steps.append(Step("log_softmax_int8", writes, reads, cycles, integers=integers))


def _count_rows_and_classes(operator: Operator[Tensor]) -> dict[str, int]:
    """The kernel's arguments `row_count` and `class_count`, checked against the output and MAX_SOFTMAX_CLASSES."""
    source = operator.inputs[0]
    check_output_shape(operator, source.shape)
    class_count = source.shape[-1]
    if class_count > MAX_SOFTMAX_CLASSES:
        raise make_operator_error(
            operator, f"has {class_count:,} classes; the limit is {MAX_SOFTMAX_CLASSES:,}. Use the logits."
        )
    return {"row_count": source.size // class_count, "class_count": class_count}
