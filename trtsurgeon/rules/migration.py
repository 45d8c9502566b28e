"""Replacing the nodes of other projects' plugins with ours, keeping their behaviour."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx

from trtsurgeon.graph import Builder, Node
from trtsurgeon.graph.functions import walk_nodes
from trtsurgeon.graph.raising import RAISED_OPSET
from trtsurgeon.rules.base import Policy, Refusal, Rule
from trtsurgeon.rules.vendors import (
    deform_conv,
    mmcv,
    mmdeploy,
    nvidia,
    onnxruntime,
    tensorrt_yolo,
    tkdnn,
)
from trtsurgeon.rules.vendors.integers import is_read_as_int64
from trtsurgeon.rules.vendors.reading import Plan, Reader

_READERS = {
    op: reader
    for vendor in (nvidia, tkdnn, mmdeploy, mmcv, tensorrt_yolo, deform_conv, onnxruntime)
    for op, reader in vendor.READERS.items()
}


def _reader_of(domain: str, op: str) -> Reader | None:
    """TensorRT finds a plugin by its op alone, and onnxruntime's ops go by their domain too."""
    return _READERS.get(op) or _READERS.get(f"{domain}.{op}")


def needed_opset(proto: onnx.ModelProto) -> int:
    """The least in which the rewrites apply to all of the model's nodes."""
    nodes = walk_nodes([*proto.graph.node, *(n for f in proto.functions for n in f.node)])
    readers = (_reader_of(node.domain, node.op_type) for node in nodes)
    return max([RAISED_OPSET, *(reader.opset for reader in readers if reader)])


@dataclass
class Migration(Rule):
    """One rule for all vendors, since a node's inputs are known once those before it are ours."""

    kind = "migrate"
    anchors = tuple(_READERS)

    plan: Plan
    nodes: list[Node]
    caveat: str | None = None

    @classmethod
    def match(cls, node: Node, policy: Policy) -> Migration:
        reader = _reader_of(node.domain, node.op)
        assert reader is not None
        if node.graph.model.opset < reader.opset:
            raise Refusal(f"replacing it needs opset {reader.opset} or later")
        if len(node.outputs) > reader.outputs:
            raise Refusal("it has more outputs than its plugin")
        plan = reader.read(node)
        return cls(plan, [node], plan.caveat)

    def rewrite(self, b: Builder) -> str:
        for old, new in zip(list(self.nodes[0].outputs), self.plan.emit(b), strict=False):
            if new.dtype == np.int32 and is_read_as_int64(old):
                new = b.cast(new, np.int64)
            # These models often declare types or shapes that the plugin never gave.
            b.replace(old, new).declared = None
        return self.plan.op
