"""Checks a model's graph, and turns its operators into the steps of a program."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from boards import Board
from firmware_gen.net import convolution, pooling, reductions, softmax
from firmware_gen.net.binding import Binding, name_parameters
from firmware_gen.net.elementwise import lower_formula
from firmware_gen.net.formulas import FORMULAS, Formula, make_formula
from firmware_gen.net.graph import INTERNAL_OPERATORS, make_integer_graph
from firmware_gen.net.lstm import LSTM
from firmware_gen.net.movement import MOVEMENTS, lower_movement
from firmware_gen.net.operands import report_invalid_operands
from firmware_gen.net.program import Program
from firmware_gen.net.pruning import prune_channels
from firmware_gen.net.resize import lower_resize_bilinear
from firmware_gen.net.state import carry_state, declare_state
from firmware_gen.net.svdf import SVDF, lower_svdf
from firmware_gen.net.target import make_target
from firmware_gen.net.variables import VARIABLE_OPERATORS
from quantize.graph import Model, Operator, Tensor

# Each takes the operator that produced its first input, to fold it in if it can.
_KERNELS: dict[str, Callable[[Program, Operator[Tensor], Operator[Tensor] | None], None]] = {
    "ARG_MAX": reductions.lower_arg_min_or_max,
    "ARG_MIN": reductions.lower_arg_min_or_max,
    "AVERAGE_POOL_2D": pooling.lower_pool,
    "BATCH_MATMUL": reductions.lower_batch_matmul,
    "CONV_2D": convolution.lower_convolution,
    "DEPTHWISE_CONV_2D": convolution.lower_convolution,
    "FULLY_CONNECTED": convolution.lower_fully_connected,
    "L2_NORMALIZATION": reductions.lower_l2_normalization,
    "LOG_SOFTMAX": softmax.lower_log_softmax,
    "MAX_POOL_2D": pooling.lower_pool,
    "MEAN": reductions.lower_mean_or_sum,
    "REDUCE_MAX": reductions.lower_min_or_max,
    "REDUCE_MIN": reductions.lower_min_or_max,
    "RESIZE_BILINEAR": lower_resize_bilinear,
    "SOFTMAX": softmax.lower_softmax,
    "SUM": reductions.lower_mean_or_sum,
    SVDF: lower_svdf,
    "TRANSPOSE_CONV": convolution.lower_transposed_convolution,
}
SUPPORTED_OPERATORS = tuple(
    sorted({*_KERNELS, *FORMULAS, *MOVEMENTS, LSTM, *VARIABLE_OPERATORS} - {*INTERNAL_OPERATORS})
)

# A longer loop runs out of registers for its pointers and constants.
_MAX_FUSED_OPERATORS = 4


def lower_model(
    model: Model, binding: Binding, board: Board | None = None, max_step_cycles: float | None = None
) -> Program:
    """The buffers and steps of one invocation of `model` under `binding`, tuned for `board`.

    `max_step_cycles` is as for `compile_model`. Raises GenerateError if the model is not supported.
    """
    model, initial_values = make_integer_graph(model, binding, SUPPORTED_OPERATORS)
    model = prune_channels(model)
    program = Program(make_target(board), max_step_cycles)
    for name, port in name_parameters("input", binding.inputs).items():
        program.parameters[program.allocate_tensor(port.tensor, "input").buffer] = name
    for tensor, values in zip(model.inputs[len(binding.inputs) :], initial_values, strict=True):
        declare_state(program, tensor, values)
    _lower_operators(program, model.operators, model.outputs)
    for name, port in name_parameters("output", binding.outputs).items():
        view = program.get_view(port.tensor)
        target = program.allocate_buffer(port.tensor.dtype, port.tensor.size, "output").buffer
        program.parameters[target] = name
        program.copy_view(view, target)
    carry_state(program, model.outputs[len(binding.outputs) :])
    return program


def _lower_operators(program: Program, operators: Sequence[Operator[Tensor]], outputs: Sequence[Tensor]) -> None:
    producers = {tensor: operator for operator in operators for tensor in operator.outputs}
    consumers: dict[Tensor, set[Operator[Tensor]]] = defaultdict(set)
    for operator in operators:
        for tensor in operator.inputs:
            consumers[tensor].add(operator)
    fused: dict[Tensor, Formula] = {}
    tree_sizes: dict[Operator[Tensor], int] = defaultdict(lambda: 1)

    def fuse_into_consumer(operator: Operator[Tensor]) -> bool:
        if operator.output in outputs or len(consumers[operator.output]) != 1:
            return False
        (consumer,) = consumers[operator.output]
        size = tree_sizes[operator] + tree_sizes[consumer]
        if (
            consumer.kind not in FORMULAS
            or consumer.output.shape != operator.output.shape
            or size > _MAX_FUSED_OPERATORS
        ):
            return False
        tree_sizes[consumer] = size
        return True

    for operator in operators:
        with report_invalid_operands(operator):
            if operator.kind in MOVEMENTS:
                lower_movement(program, operator)
            elif operator.kind in _KERNELS:
                _KERNELS[operator.kind](program, operator, producers.get(operator.inputs[0]))
            elif fuse_into_consumer(operator):
                fused[operator.output] = make_formula(program, operator)
            else:
                lower_formula(program, make_formula(program, operator), fused)
