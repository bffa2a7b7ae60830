"""ONNX Runtime: a fully optimised graph with its input and output bound, so that a run copies and allocates nothing."""

import onnx.parser
import onnxruntime
from measuring import THREADS

FORWARD = {
    "sigmoid": "y = Sigmoid(x)",
    "tanh": "y = Tanh(x)",
    "softplus": "y = Softplus(x)",
    "elu": "y = Elu(x)",
    "selu": "y = Selu(x)",
    "gelu": "y = Gelu(x)",
    "gelu_tanh": 'y = Gelu<approximate="tanh">(x)',
    "silu": "s = Sigmoid(x)  y = Mul(x, s)",  # the optimiser fuses the two
    "mish": "y = Mish(x)",
}


def forward(op, x):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 20]> g (float[{x.size}] x) => (float[{x.size}] y) {{ {FORWARD[op]} }}'
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    source, result = (onnxruntime.OrtValue.ortvalue_from_shape_and_type(x.shape, x.dtype.type) for _ in range(2))
    source.update_inplace(x)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", source)
    binding.bind_ortvalue_output("y", result)

    def run():
        session.run_with_iobinding(binding)
        return result

    return run
