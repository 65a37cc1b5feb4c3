"""8-bit linear layers for the CPU, run by ONNX Runtime inside an ordinary torch model.

Replacing layers needs no graph export, so it works for any architecture and for newly fine-tuned weights.
"""

import weakref

import numpy as np
import onnx
import onnxruntime
import torch

# ORT_DISABLE_TELEMETRY has no effect on the Windows TraceLogging backend, or if ONNX Runtime was initialized earlier.
onnxruntime.disable_telemetry_events()

_MODEL_HEADER = '<ir_version: 9, opset_import: ["" : 18, "com.microsoft" : 1]>'
# Each token has its own scale. With one scale for the batch, a text's embedding would depend on the other texts
# in the batch, and the activation outliers of encoders such as MPNet would round all other values to zero.
_QUANTIZE_GRAPH = """
quantize (float[N, I] x) => (uint8[N, I] quantized, float[N, 1] scale)
<int64[1] last_axis = {1}, float max_level = {127}, float one = {1}, float epsilon = {1e-12}, uint8 zero_point = {128}>
{
    maximum = ReduceMax(x, last_axis)
    minimum = ReduceMin(x, last_axis)
    negated_minimum = Neg(minimum)
    max_magnitude = Max(maximum, negated_minimum, epsilon)
    scale = Div(max_magnitude, max_level)
    inverse_scale = Div(max_level, max_magnitude)
    scaled = Mul(x, inverse_scale)
    quantized = QuantizeLinear(scaled, one, zero_point)
}
"""
_MULTIPLY_GRAPH = """
multiply (uint8[N, I] x) => (float[N, O] y) <float one = {1}, uint8 zero_point = {128}>
{ y = com.microsoft.MatMulIntegerToFloat(x, weight, one, weight_scale, zero_point) }
"""
# Seven bits: without VNNI, the CPU adds pairs of products in 16 bits, which 8-bit weights overflow.
_MAX_WEIGHT_LEVEL = 63


class _ActivationQuantizer:
    """Quantizes a model's activations. It caches the last result, as attention's three projections share an input."""

    def __init__(self) -> None:
        self._session = _create_session(_QUANTIZE_GRAPH)
        self._cached: tuple[weakref.ref[torch.Tensor], list[np.ndarray]] | None = None

    def __call__(self, activations: torch.Tensor) -> list[np.ndarray]:
        """Return the quantized rows of `activations` and the scale of each row."""
        if not self._cached or self._cached[0]() is not activations:
            rows = activations.reshape(-1, activations.shape[-1]).float().numpy()
            self._cached = weakref.ref(activations), self._session.run(None, {"x": rows})
        return self._cached[1]


class Int8Linear(torch.nn.Module):
    """An inference-only replacement for `torch.nn.Linear`."""

    def __init__(self, layer: torch.nn.Linear, activation_quantizer: _ActivationQuantizer) -> None:
        super().__init__()
        weight = layer.weight.detach().float().numpy().T
        weight_scale = np.abs(weight).max(axis=0).clip(1e-12) / _MAX_WEIGHT_LEVEL
        quantized_weight = np.round(weight / weight_scale).astype(np.int8)
        self._session = _create_session(_MULTIPLY_GRAPH, weight=quantized_weight, weight_scale=weight_scale)
        self._activation_quantizer = activation_quantizer
        self._bias = torch.zeros(len(weight_scale)) if layer.bias is None else layer.bias.detach()
        # Some architectures read the dtype of a layer's weight.
        self.weight = layer.weight.new_empty(0)

    def forward(self, activations: torch.Tensor) -> torch.Tensor:
        quantized_rows, row_scales = self._activation_quantizer(activations)
        output = torch.from_numpy(self._session.run(None, {"x": quantized_rows})[0])
        torch.addcmul(self._bias, output, torch.from_numpy(row_scales), out=output)
        return output.view(*activations.shape[:-1], -1)


def quantize_linear_layers[ModuleT: torch.nn.Module](module: ModuleT) -> ModuleT:
    """Replace every linear layer of `module` with an `Int8Linear`, in place."""
    activation_quantizer = _ActivationQuantizer()
    for name, layer in list(module.named_modules()):
        if type(layer) is torch.nn.Linear:
            module.set_submodule(name, Int8Linear(layer, activation_quantizer))
    return module


def _create_session(graph: str, **initializers: np.ndarray) -> onnxruntime.InferenceSession:
    model = onnx.parser.parse_model(_MODEL_HEADER + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in initializers.items())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Each layer has a session, so idle sessions must neither spin nor retain memory.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
