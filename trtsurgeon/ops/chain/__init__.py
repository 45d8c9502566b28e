"""SurgeonChain: a region of a network as a plan of steps; see docs/ops/chain.md."""

from trtsurgeon.ops.chain.draft import Draft
from trtsurgeon.ops.chain.op import Chain

__all__ = ["Chain", "Draft"]
