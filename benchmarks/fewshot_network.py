"""The search's label-blind network in PyTorch: its layers, its loss, and its export for the package."""

import io
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from ctxdask.fewshot.network import GENERIC, INPUTS

FEATURES = 384
_WIDTHS = 48, 64, 96, 96
_POOLS = 4


class Convolution(nn.Module):
    """Weights are kept as a matrix, which is what Muon takes, in the order that channels-last wants."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, gain: float = 1.0) -> None:
        super().__init__()
        fan_in = inputs * size * size
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * gain / fan_in**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.shape, self.stride = (outputs, size, size, inputs), stride

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.view(self.shape).permute(0, 3, 1, 2)
        return functional.conv2d(x, weight, self.bias, self.stride, self.shape[1] // 2)


class Residual(nn.ModuleList):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__(Convolution(width, width, gain=0.6) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = x + layer(functional.relu(x))
        return x


class Network(nn.Module):
    """A U-Net. Each cell gives the logs of its distances to four edges and of their errors, and two logits.

    The logits are of the box's fit to an object of the label, and to an object of any label.
    """

    def __init__(self) -> None:
        super().__init__()
        # Applied outside the graph, where it folds into the collection's own projection.
        self.generic = nn.Parameter(torch.randn(FEATURES, GENERIC) * 0.01)
        first = _WIDTHS[0]
        self.stem = nn.Linear(22 + GENERIC + 12, first)
        self.attention, self.support = nn.Linear(first, _POOLS), nn.Linear(_POOLS, first)
        self.sides = nn.ModuleList([nn.Linear(12, _WIDTHS[1]), nn.Linear(8, _WIDTHS[2])])
        pairs = list(pairwise(_WIDTHS))
        self.down = nn.ModuleList(Convolution(a, b, stride=2, gain=1.4) for a, b in pairs)
        self.up = nn.ModuleList(Convolution(b, a, 1) for a, b in pairs)
        self.encoders = nn.ModuleList(map(Residual, _WIDTHS, (1, 1, 1, 2)))
        self.decoders = nn.ModuleList(map(Residual, _WIDTHS, (2, 2, 1)))
        self.head = nn.Linear(first, 10)
        with torch.no_grad():
            self.head.weight *= 0.1
            self.head.bias[:] = torch.tensor([1.0] * 4 + [-1.5] * 4 + [-3.0, -2.0])

    def forward(
        self, label: Tensor, generic: Tensor, cells: Tensor, fine: Tensor, half: Tensor, quarter: Tensor
    ) -> Tensor:
        x = self.stem(torch.cat([label, generic, fine], 3))
        # Prototypes from this image itself match its objects far better than those from the examples.
        attention = (4 * self.attention(functional.relu(x))).flatten(1, 2).transpose(1, 2).softmax(2)
        prototypes = functional.normalize(attention @ cells.flatten(1, 2), dim=2, eps=1e-6)
        cosines = (cells.flatten(1, 2) @ prototypes.transpose(1, 2)).view(*x.shape[:3], _POOLS)
        levels = [self.encoders[0]((x + self.support(3 * cosines)).permute(0, 3, 1, 2))]
        for level, side in enumerate((half, quarter, None)):
            x = self.down[level](functional.relu(levels[-1]))
            if side is not None:
                x = x + self.sides[level](side).permute(0, 3, 1, 2)
            levels.append(self.encoders[level + 1](x))
        x = levels.pop()
        for level in (2, 1, 0):
            skip = levels[level]
            larger = functional.interpolate(self.up[level](functional.relu(x)), scale_factor=2.0)
            x = self.decoders[level](skip + larger[:, :, : skip.shape[2], : skip.shape[3]])
        with torch.autocast("cpu", enabled=False):
            return self.head(functional.relu(x).permute(0, 2, 3, 1).float())


def loss_terms(outputs: Tensor, targets: Tensor) -> Tensor:
    """The losses of the boxes, their errors, and the two logits.

    A cell's target is its distances to its object's edges, its weights as a box, a match and a fit, and
    whether that object has the label.
    """
    outputs, targets = outputs.flatten(0, 2), targets.flatten(0, 2)
    rows = targets[:, 4].nonzero()[:, 0]
    own, truth, weight = outputs[rows], targets[rows, :4], targets[rows, 4]
    edges = own[:, :4].clamp(max=5).exp() - 0.5

    def area(distances: Tensor) -> Tensor:
        return (distances[:, :2] + distances[:, 2:]).clamp(min=1e-3).prod(1)

    shared, hull = area(torch.minimum(edges, truth)), area(torch.maximum(edges, truth))
    union = area(edges) + area(truth) - shared
    iou = shared / union
    errors = (edges - truth).abs() / (truth[:, :2] + truth[:, 2:]).repeat(1, 2)
    total = weight.sum() + 1
    box = weight @ (2 - iou - union / hull + 0.5 * errors.clamp(max=2).mean(1)) / total
    spread = weight @ (own[:, 4:8] + (errors.detach() + 0.005) * (-own[:, 4:8]).exp()).mean(1) / total

    fit = torch.zeros(len(outputs)).index_put((rows,), ((iou.detach() - 0.3) / 0.55).clamp(0, 1))
    wanted = torch.stack([fit * targets[:, 7], fit], 1)
    entropy = functional.binary_cross_entropy_with_logits(outputs[:, 8:], wanted, reduction="none")
    return torch.cat([torch.stack([box, spread]), (targets[:, 5:7] * entropy).sum(0) / total])


def export(network: Network, within: np.ndarray, path: Path) -> None:
    """Write the graph with float16 weights, and beside it the first layer and the covariance `within`."""
    shapes = (5, 7, 22), (5, 7, GENERIC), (5, 7, 128), (5, 7, 12), (3, 4, 12), (2, 2, 8)
    axes = {name: {1: f"{name}_rows", 2: f"{name}_columns"} for name in INPUTS}
    axes["cells"][3] = "channels"
    file = io.BytesIO()
    torch.onnx.export(
        network, tuple(torch.zeros(1, *shape) for shape in shapes), file, input_names=list(INPUTS),
        dynamic_axes=axes, opset_version=17, dynamo=False,
    )  # fmt: skip
    model = onnx.load_from_string(file.getvalue())
    for node in model.graph.node:
        node.doc_string = ""
    for tensor in model.graph.initializer:
        values, name = onnx.numpy_helper.to_array(tensor), tensor.name
        if values.dtype == np.float32:
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    onnx.save(model, path)
    arrays = {"generic": network.generic.detach().numpy(), "within": within}
    np.savez(path.with_suffix(".npz"), **{name: values.astype(np.float16) for name, values in arrays.items()})
