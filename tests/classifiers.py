"""Hand-made ONNX classifiers, which need no training and no torch."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def write_linear_classifier(file, input_shape, weights, *, has_external_weights=False):
    """Write to `file` the model whose scores are `weights`, [class][element], times its flattened input."""
    weights = np.asarray(weights, np.float32)
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("Gemm", ["flat", "w"], ["scores"], transB=1)],
        "classifier",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, len(weights)])],
        [numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, file, save_as_external_data=has_external_weights, location=f"{file.name}.data", size_threshold=0)
