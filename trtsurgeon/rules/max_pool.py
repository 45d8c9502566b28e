"""MaxPool, with the zero Pad before it and a LeakyRelu on either side.

MaxPool(Pad(LeakyRelu(x))) = LeakyRelu(MaxPool(Pad(x)))    for a positive slope
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.matching import is_read_only_by, origin, pad_amounts, produced_by, readers
from trtsurgeon.ops.base import LARGEST_SIDE
from trtsurgeon.ops.max_pool import AUTO_PADS
from trtsurgeon.rules.base import Policy, Refusal, Rule, require_floats, require_no_int8
from trtsurgeon.rules.leaky_relu import LeakyRelu

_LONGEST_SPELLING = 4  # nodes from a LeakyRelu's input to its result


def read_pool(node: Node) -> ops.MaxPool:
    kernel = tuple(node.attrs.get("kernel_shape", ()))
    if len(kernel) != 2:
        raise Refusal(f"it is {len(kernel)}-D, and the plugin is 2-D")
    if len(node.outputs) > 1 and node.outputs[1].consumers:
        raise Refusal("its Indices output is used")
    require_floats(node.inputs[0])
    require_no_int8(node)
    auto_pad = node.attrs.get("auto_pad") or "NOTSET"
    if auto_pad not in (*AUTO_PADS, "VALID"):
        raise Refusal(f"its auto_pad is {auto_pad!r}, which ONNX does not define")
    pool = ops.MaxPool(
        kernel_shape=kernel,
        strides=tuple(node.attrs.get("strides") or (1, 1)),
        dilations=tuple(node.attrs.get("dilations") or (1, 1)),
        pads=tuple((auto_pad == "NOTSET" and node.attrs.get("pads")) or (0, 0, 0, 0)),
        auto_pad=0 if auto_pad == "VALID" else AUTO_PADS.index(auto_pad),
        ceil_mode=bool(node.attrs.get("ceil_mode")),
    )
    sides = (*kernel, *pool.strides, *pool.dilations)
    if len(sides) != 6 or not all(1 <= side <= LARGEST_SIDE for side in sides):
        raise Refusal(f"its kernel, strides and dilations are not pairs from 1 to {LARGEST_SIDE}")
    if len(pool.pads) != 4 or not all(
        0 <= pad < side for pad, side in zip(pool.pads, kernel * 2, strict=True)
    ):
        raise Refusal("its pads are not all smaller than its kernel, which onnxruntime requires")
    return pool


@dataclass
class MaxPool(Rule):
    kind = "maxpool"
    anchors = ("MaxPool",)

    source: Value
    pool: ops.MaxPool
    nodes: list[Node]  # the last one gives the result

    @classmethod
    def match(cls, node: Node, policy: Policy) -> MaxPool:
        found = cls(node.inputs[0], read_pool(node), [node])
        found._absorb_zero_pad()
        if not found._absorb_activation_before(policy):
            found._absorb_activation_after(policy)
        return found

    def _absorb_zero_pad(self) -> None:
        pad = produced_by(self.source, "Pad")
        if pad is None or not is_read_only_by(pad.output, *self.nodes):
            return
        amounts = pad_amounts(pad)
        filler = pad.input(2)
        is_zero = (filler.scalar if filler else pad.attrs.get("value", 0)) == 0
        if amounts is None or not is_zero or pad.attrs.get("mode", "constant") != "constant":
            return
        batch, channels, (top, bottom), (left, right) = amounts
        zeros = (top, left, bottom, right)
        if batch == channels == (0, 0) and all(
            amount in range(LARGEST_SIDE + 1) for amount in zeros
        ):
            self.source, self.pool = pad.inputs[0], replace(self.pool, zero_pads=zeros)
            self.nodes.insert(0, pad)

    def _absorb_activation_before(self, policy: Policy) -> bool:
        leaky = LeakyRelu.replaceable(origin(self.source).producer, policy)
        # A dilated window may hold only padding, whose stand-in value must not be scaled.
        if leaky is None or leaky.alpha <= 0 or self.pool.dilations != (1, 1):
            return False
        if not is_read_only_by(leaky.nodes[-1].output, *self.nodes):
            return False
        self.source, self.pool = leaky.source, replace(self.pool, alpha=leaky.alpha)
        self.nodes[:0] = leaky.nodes
        return True

    def _absorb_activation_after(self, policy: Policy) -> None:
        result = self.nodes[-1].output
        frontier = readers(result)
        for _ in range(_LONGEST_SPELLING):
            for node in frontier:
                same_graph = node.graph is self.nodes[-1].graph
                leaky = LeakyRelu.replaceable(node, policy) if same_graph else None
                if (
                    leaky
                    and origin(leaky.source) is result
                    and is_read_only_by(result, *leaky.nodes)
                ):
                    self.pool = replace(self.pool, alpha=leaky.alpha)
                    self.nodes.extend(leaky.nodes)
                    return
            frontier = [later for node in frontier for v in node.outputs for later in readers(v)]

    def rewrite(self, b: Builder) -> str:
        b.replace(self.nodes[-1].output, *self.pool.add(b, self.source))
        return self.pool.op_type
