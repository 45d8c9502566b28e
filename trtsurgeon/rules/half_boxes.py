"""Box arithmetic that was exported in half goes to FP32.

Half has 11 bits. Once a class's offset is added to a box, too few are left for the box, and the NMS
keeps duplicates. onnxruntime on a CPU often hides that, since it computes half nodes in FP32.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.convert import element_type
from trtsurgeon.graph.evaluate import MOVES
from trtsurgeon.rules.base import Policy, Rule

LIFTED_KEY = "trtsurgeon.box_arithmetic"  # in the model's metadata
_ROUNDING = frozenset(
    {"Add", "Sub", "Mul", "Div", "Sum", "Exp", "Log", "Sqrt", "Pow", "Reciprocal"}
)
# These give the same numbers in either type, and only carry boxes from one step to the next.
_CARRYING = MOVES | {
    *("Cast", "Neg", "Abs", "Floor", "Ceil", "Relu", "Clip", "Min", "Max", "Where", "Pad"),
    *("ReduceMin", "ReduceMax", "ScatterND", "ScatterElements"),
}
_COMPARING = frozenset({"Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal"})


@dataclass
class HalfBoxes(Rule):
    kind = "half"
    anchors = ("NonMaxSuppression",)

    nodes: list[Node]

    @classmethod
    def match(cls, node: Node, policy: Policy) -> HalfBoxes | None:
        steps = [step for step in _steps_to(node.inputs[0]) if _is_half(step.output)]
        if not any(step.kind in _ROUNDING or _narrows(step) for step in steps):
            return None
        found = {*steps, *_steps_after(steps)}
        return cls([part for part in node.graph.model.graph.walk() if part in found])

    def rewrite(self, b: Builder) -> str:
        singles: dict[Value, Value] = {}
        for node in self.nodes:
            b = Builder.replacing(node)
            inputs = [
                singles.get(value) or _widened(b, value) if _is_half(value) else value
                for value in node.inputs
            ]
            if node.is_op("Cast"):
                to = np.float32 if _is_half(node.output) else node.output.dtype
                results = [b.cast(inputs[0], to)]
            else:
                results = list(b.copy(node, inputs).outputs)
            for old, new in zip(list(node.outputs), results, strict=True):
                if _is_half(old):
                    # Whatever stays in half, as the model's outputs do, reads it rounded once.
                    half = b.op("Cast", new, to=element_type(np.float16))
                    singles[b.replace(old, half)] = new
                else:
                    b.replace(old, new)
        b.graph.model.metadata[LIFTED_KEY] = "float32"
        return "FP32 arithmetic"


def _is_half(value: Value) -> bool:
    return value.dtype is not None and value.dtype == np.float16


def _narrows(node: Node) -> bool:
    return node.is_op("Cast") and node.inputs[0].dtype == np.float32


def _widened(b: Builder, value: Value) -> Value:
    if value.constant is not None:
        return b.constant(value.constant, np.float32)
    return b.op("Cast", value, to=element_type(np.float32))


def _steps_to(boxes: Value) -> list[Node]:
    """The nodes that compute the boxes, back to the layers of the network."""
    found: dict[Node, None] = {}
    pending = [boxes]
    while pending:
        value = pending.pop()
        node = value.made_by(*_ROUNDING, *_CARRYING)
        if node and node not in found and value.is_float and value.constant is None:
            found[node] = None
            pending.extend(node.inputs)
    return list(found)


def _steps_after(steps: list[Node]) -> list[Node]:
    """What else is computed from them, such as areas, which half cannot hold."""
    found = dict.fromkeys(steps)
    pending = list(steps)
    while pending:
        for value in filter(_is_half, pending.pop().outputs):
            for node in value.consumers:
                if node not in found and node.kind in _ROUNDING | _CARRYING | _COMPARING:
                    found[node] = None
                    pending.append(node)
    return list(found)
