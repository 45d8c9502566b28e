"""SPP and SPPF: centred pools of one tensor, side by side or in a chain, and their Concat.

pool(pool(x, a), b) = pool(x, a + b - 1)
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.matching import is_read_only_by, origin
from trtsurgeon.ops.spp import LARGEST_KERNEL, MOST_POOLS
from trtsurgeon.rules.base import Policy, Refusal, Rule
from trtsurgeon.rules.max_pool import read_pool


@dataclass
class Spp(Rule):
    kind = "maxpool"
    anchors = ("Concat",)

    source: Value
    kernels: tuple[int, ...]
    nodes: list[Node]

    @classmethod
    def match(cls, node: Node, policy: Policy) -> Spp | None:
        if node.attrs.get("axis") not in (1, -3) or not 2 <= len(node.inputs) <= MOST_POOLS:
            return None
        chains = [_pools_of(value) for value in node.inputs]
        source = next(
            (value for value in chains[0] if all(value in chain for chain in chains)), None
        )
        if source is None:
            return None
        kernels = tuple(chain[source] for chain in chains)
        between = (value for chain in chains for value in list(chain)[: list(chain).index(source)])
        pools = [pool for value in dict.fromkeys(between) if (pool := value.producer)]
        if not pools or max(kernels) > LARGEST_KERNEL:
            return None
        if not all(is_read_only_by(pool.output, node, *pools) for pool in pools):
            return None
        return cls(source, kernels, [*pools, node])

    def rewrite(self, b: Builder) -> str:
        b.replace(self.nodes[-1].output, *ops.Spp(self.kernels).add(b, self.source))
        return ops.Spp.op_type


def _pools_of(value: Value) -> dict[Value, int]:
    """Each tensor that the value is a centred pool of, nearest first, with the kernel."""
    kernels, kernel = {origin(value): 1}, 1
    while (node := origin(value).made_by("MaxPool")) and (side := _centred_side(node)):
        value, kernel = node.inputs[0], kernel + side - 1
        kernels[origin(value)] = kernel
    return kernels


def _centred_side(node: Node) -> int | None:
    try:
        pool = replace(read_pool(node), ceil_mode=False)  # it changes nothing at stride 1
    except Refusal:
        return None
    side = pool.kernel_shape[0]
    square = ops.MaxPool((side, side))
    centred = (
        replace(square, pads=(side // 2,) * 4),
        *(replace(square, auto_pad=n) for n in (1, 2)),
    )
    return side if side % 2 and pool in centred else None
