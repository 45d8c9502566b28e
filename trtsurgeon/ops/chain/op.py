"""SurgeonChain, which runs a whole region of a network from a plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import FLOAT32, PluginOp, dims
from trtsurgeon.ops.chain import steps
from trtsurgeon.ops.chain.definition import define
from trtsurgeon.ops.chain.sizes import buffer_sizes, pixels, view_size
from trtsurgeon.ops.chain.words import from_words


@dataclass(frozen=True)
class Chain(PluginOp):
    """A region of a network, run step by step; see docs/ops/chain.md. A `Draft` makes one.

    Inputs: the region's own, and then all its weights as one vector: halves, in pairs as INT32.
    """

    op_type = "SurgeonChain"
    rounds = True

    plan: tuple[int, ...]

    @property
    def decoded(self) -> steps.Plan:
        return from_words(self.plan)

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        shapes = [dims(value, value.rank or 4) for value in inputs[:-1]]
        known = [tuple(n if isinstance(n, int) else None for n in shape) for shape in shapes]
        plan = self.decoded.steps
        sizes = buffer_sizes(plan, known)
        outputs: dict[int, Signature] = {}
        for step in plan:
            if isinstance(step, steps.LoadFrames):
                outputs[step.output] = FLOAT32, [6]
            elif isinstance(step, steps.Store):
                dtype = FLOAT32 if step.form == steps.Form.PLANAR_FLOAT else np.dtype(np.float16)
                shape = [shapes[0][0], step.channels, *view_size(step.source, sizes)]
                outputs[step.output] = dtype, shape
            elif isinstance(step, steps.StoreTokens):
                shape = [shapes[0][0], pixels([step.source], sizes), *step.token_shape]
                outputs[step.output] = np.dtype(np.float16), shape
        return [outputs[index] for index in range(len(outputs))]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        return define(b, self.decoded, inputs)
