"""The network on one CPU thread, as an ONNX graph that is built from the weights."""

import itertools
import os
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from ctxdask.features.dinov2.architecture import Affine, Transformer
from ctxdask.features.dinov2.windows import Windows

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import: the API's switch comes too late

import onnxruntime
from onnx import TensorProto, helper, numpy_helper

_CONTRIB = "com.microsoft"  # the domain of ONNX Runtime's fused operators
_INLINE_SIZE = 4096  # larger arrays stay outside the protobuf, which is limited to 2 GB
_LEAST_PEAK = np.float32(0.5)  # so that GELU's negative lobe takes few of the 256 levels


class OnnxRuntime:
    """Runs one image at a time: on a CPU, batches gain nothing, and would share their 8-bit ranges."""

    def __init__(self, transformer: Transformer, quantized: bool) -> None:
        self.transformer, self._quantized = transformer, quantized

    def run(self, patches: np.ndarray, positions: np.ndarray, windows: Windows | None) -> np.ndarray:
        """One image's last hidden state, with attention in `windows`, or else over its whole grid."""
        if windows is None:
            return self._whole(patches=patches[None], positions=positions)
        special, (count, size) = self.transformer.special_tokens.shape[1], windows.queries.shape
        # Each window also carries the special tokens through the MLP. The first window's are kept.
        tokens = np.hstack([np.tile(np.arange(special), (count, 1)), windows.queries])
        order = np.r_[np.arange(special), windows.order + special * (1 + windows.order // size)]
        return self._windowed(
            patches=patches[None],
            positions=positions,
            queries=windows.queries[:, None],
            tokens=tokens[:, None],
            keys=windows.keys[:, :, None],
            order=order[None],
            bias=np.tile(windows.bias, (1, 1, size, 1)),
        )

    @cached_property
    def _whole(self) -> "_Graph":
        return _Graph(self.transformer, self._quantized, windowed=False)

    @cached_property
    def _windowed(self) -> "_Graph":
        return _Graph(self.transformer, self._quantized, windowed=True)


class _Graph:
    """`Operations` that record nodes, and the session that runs them. A tensor is a name."""

    def __init__(self, transformer: Transformer, quantized: bool, windowed: bool) -> None:
        self._config, self._quantized, self._windowed = transformer.config, quantized, windowed
        self._nodes: list[Any] = []
        self._numbers = itertools.count()
        self._constants: dict[str, np.ndarray] = {}
        inputs = {"patches": TensorProto.UINT8, "positions": TensorProto.FLOAT}
        if windowed:
            inputs |= dict.fromkeys(["queries", "tokens", "keys", "order"], TensorProto.INT64)
            inputs["bias"] = TensorProto.FLOAT
        self._session = self._compile(inputs, transformer.forward(self, "patches", "positions"))
        self._constants.clear()  # the session has copied them

    def __call__(self, **inputs: np.ndarray) -> np.ndarray:
        return self._session.run(None, inputs)[0][0]

    def add(self, first: str, second: str) -> str:
        return self._node("Add", first, second)

    def prepend(self, tokens: np.ndarray, x: str) -> str:
        return self._node("Concat", tokens, x, axis=1)

    def layer_norm(self, x: str, norm: Affine) -> str:
        return self._node("LayerNormalization", x, *norm, epsilon=self._config.layer_norm_eps)

    def embed(self, patches: str, layer: Affine) -> str:
        return self._float_linear(self._node("Cast", patches, to=TensorProto.FLOAT), layer)

    def linear(self, x: str, layer: Affine) -> str:
        if not self._quantized:
            return self._float_linear(x, layer)
        return self._node(
            "DynamicQuantizeMatMul", x, *_quantize(layer.weight), "", layer.bias, domain=_CONTRIB
        )

    def activated_linear(self, x: str, layer: Affine) -> str:
        if self._config.use_swiglu_ffn:
            gate, value = self._split(x, 2)
            x = self._node("Mul", self._node("Mul", gate, self._node("Sigmoid", gate)), value)
        else:
            x = self._node("Gelu", x, domain=_CONTRIB)
        if not self._quantized:
            return self._float_linear(x, layer)
        # A few tokens have huge activations here, so each token gets its own 8-bit range.
        sizes = self._node("Abs", x) if self._config.use_swiglu_ffn else x
        peaks = self._node("Max", self._node("ReduceMax", sizes, axes=[-1]), _LEAST_PEAK)
        x = self._node("Div", x, peaks)
        x = self._node("DynamicQuantizeMatMul", x, *_quantize(layer.weight), domain=_CONTRIB)
        return self._node("Add", self._node("Mul", x, peaks), layer.bias)

    def attention(self, x: str, qkv: str, depth: int, finish: Callable[[str, str], str]) -> str:
        query, key, value = self._split(qkv, 3)
        if not self._windowed:
            return finish(x, self._attend(query, key, value))
        special = self._attend(self._node("Slice", query, [0], [1 + self._config.registers], [1]), key, value)

        def one_window(queries: str, tokens: str, keys: str) -> str:
            taken = self._take(query, queries), self._take(key, keys), self._take(value, keys)
            cells = self._attend(*taken, "", "", "bias")
            return finish(self._take(x, tokens), self._node("Concat", special, cells, axis=1))

        # One window at a time, so that its activations stay in the processor's cache.
        windows = self._scan(one_window, "queries", "tokens", self._node("Gather", "keys", depth))
        return self._take(windows, "order")

    def _scan(self, body: Callable[..., str], *indices: str) -> str:
        """`body` on each row of some integer tensors, with its results stacked."""
        rows = [f"row_{next(self._numbers)}" for _ in indices]
        outer, self._nodes = self._nodes, []
        output = body(*rows)
        graph = self._graph(dict.fromkeys(rows, TensorProto.INT64), output, [])
        self._nodes = outer
        return self._node("Scan", *indices, body=graph, num_scan_inputs=len(indices))

    def _graph(self, inputs: dict[str, Any], output: str, constants: list[TensorProto]) -> Any:
        sources = [helper.make_tensor_value_info(name, kind, None) for name, kind in inputs.items()]
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, [1, None, self._config.hidden_size])
        return helper.make_graph(self._nodes, output, sources, [result], constants)

    def _attend(self, *inputs: str) -> str:
        heads = self._config.num_attention_heads
        return self._node("MultiHeadAttention", *inputs, num_heads=heads, domain=_CONTRIB)

    def _take(self, x: str, tokens: str) -> str:
        return self._node("Gather", self._node("Reshape", x, [-1, self._config.hidden_size]), tokens)

    def _float_linear(self, x: str, layer: Affine) -> str:
        return self._node("Add", self._node("MatMul", x, layer.weight.T), layer.bias)

    def _split(self, x: str, parts: int) -> list[str]:
        outputs = [f"{x}_{part}" for part in range(parts)]
        self._nodes.append(helper.make_node("Split", [x], outputs, axis=-1))
        return outputs

    def _node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its output. An input that is not a name becomes a constant."""
        output = f"{operator}_{next(self._numbers)}"
        names = [x if isinstance(x, str) else f"{output}_input_{n}" for n, x in enumerate(inputs)]
        for name, x in zip(names, inputs, strict=True):
            if not isinstance(x, str):
                self._constants[name] = np.asarray(x, order="C")
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _compile(self, inputs: dict[str, Any], output: str) -> onnxruntime.InferenceSession:
        large = {name: array for name, array in self._constants.items() if array.size > _INLINE_SIZE}
        constants = [
            _external(name, array) if name in large else numpy_helper.from_array(array, name)
            for name, array in self._constants.items()
        ]
        options = onnxruntime.SessionOptions()
        if self._quantized and _signed_products_saturate():
            options.add_session_config_entry("session.x64quantprecision", "1")
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in large.values()]
        options.add_external_initializers(list(large), values)
        return _session(self._graph(inputs, output, constants), options)


@cache
def _signed_products_saturate() -> bool:
    """Whether this CPU needs the slower unsigned 8-bit products, as x86 does without VNNI.

    ONNX Runtime's own test says so on every x86, which would add a quarter to the time with VNNI.
    """
    inputs, weight = np.full((8, 64), 255, np.uint8), np.full((64, 64), 127, np.int8)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["x", "weight"], ["y"])],
        "probe",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, None)],
        [helper.make_tensor_value_info("y", TensorProto.INT32, None)],
        [numpy_helper.from_array(weight, "weight")],
    )
    return bool(
        (_session(graph, onnxruntime.SessionOptions()).run(None, {"x": inputs})[0] != 64 * 255 * 127).any()
    )


def _session(graph: Any, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
    options.intra_op_num_threads = 1  # the workers are the parallelism
    options.log_severity_level = 3  # errors only
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _quantize(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 (inputs, outputs), and each output's scale."""
    scale = np.abs(weight).max(axis=1) / 127 + 1e-20
    return np.rint(weight / scale[:, None]).astype(np.int8).T, scale


def _external(name: str, array: np.ndarray) -> TensorProto:
    """A placeholder for an array that the session is given in memory."""
    tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=name)
    return tensor
