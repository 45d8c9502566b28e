"""Makes one convolution of two that read the same maps and are added, as in a RepVGG block.

conv(x, W) + conv(x, V) = conv(x, W + V), with the smaller kernel padded with zeros. TensorRT does
not do this, and transformers exports RT-DETR and D-FINE with their blocks as they were trained.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Array, Builder, Node, Value
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.precision.half import is_named


@dataclass(frozen=True)
class _Branch:
    node: Node
    weights: Array
    bias: Array
    before: Array  # the padding of each axis
    after: Array

    @property
    def kernel(self) -> Array:
        return np.array(self.weights.shape[2:])

    @property
    def setting(self) -> object:
        """What two branches must share."""
        strides = list(self.node.attrs.get("strides", [1] * len(self.kernel)))
        growth = self.before + self.after - self.kernel
        return self.node.inputs[0], self.weights.shape[:2], strides, growth.tolist()


def merge_parallel_convs(job: Job) -> None:
    for node in job.model.graph.walk():
        if not node.is_op("Add") or not all(value.made_by("Conv") for value in node.inputs):
            continue  # before any weights are read: most of these are residuals
        found = sorted(filter(None, map(_branch, node.inputs)), key=lambda one: one.weights.size)
        if len(found) != 2 or found[0].setting != found[1].setting:
            continue
        small, large = found
        margins = np.stack([large.before - small.before, large.after - small.after], 1)
        is_kept = any(is_named(each, job.settings.keep_fp32) for each in (node, small.node))
        if is_kept or (margins < 0).any():
            continue
        b = Builder.replacing(large.node)
        weights = large.weights + np.pad(small.weights, [(0, 0), (0, 0), *margins.tolist()])
        sums = b.weights(weights), b.weights(large.bias + small.bias)
        merged = b.copy(large.node, [large.node.inputs[0], *sums])
        merged.name = large.node.label
        job.merged[merged] = 1 + job.merged[small.node] + job.merged[large.node]
        b.replace(node.output, merged.output)


def _branch(value: Value) -> _Branch | None:
    node = value.made_by("Conv")
    if node is None or len(value.consumers) != 1 or value.dtype != np.float32:
        return None
    if (
        node.graph is not value.consumers[0].graph
        or node.attrs.get("auto_pad", "NOTSET") != "NOTSET"
    ):
        return None
    content, given = node.graph.model.content, node.input(2)
    weights = content(node.inputs[1])
    if weights is None or any(step != 1 for step in node.attrs.get("dilations", ())):
        return None
    bias = content(given) if given else np.zeros(len(weights), np.float32)
    pads = np.reshape(node.attrs.get("pads", [0] * 2 * (weights.ndim - 2)), (2, -1))
    return None if bias is None else _Branch(node, weights, bias, *pads)
