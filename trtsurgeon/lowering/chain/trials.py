"""The graph's shapes at a few sizes of its inputs.

Exports with open sizes compute the operands of their Reshapes and Slices. At any one size those are
constants, so a stretch of such nodes is judged by what it does at each of these sizes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from trtsurgeon.graph import Array, Graph, Node, Value
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.shapes import declare_shapes, fix_shapes
from trtsurgeon.runtime.tensors import Lengths, Profile


@dataclass(frozen=True)
class Trial:
    shapes: Mapping[Value, Lengths]  # of the values that have a fixed one, and are not empty
    constants: Mapping[Value, Array]
    batch: int  # the model's

    @classmethod
    def of(cls, graph: Graph) -> Trial:
        made = (value for node in graph.nodes for value in node.outputs)
        values = [*graph.inputs, *graph.initializers, *made]
        return cls(
            {value: value.static_shape or () for value in values if value.size},
            {value: value.constant for value in values if value.constant is not None},
            next((shape[0] for value in graph.fed_inputs if (shape := value.static_shape)), 1),
        )

    def integers(self, node: Node, name: str, index: int) -> list[int] | None:
        """As `Node.integers`, at this size."""
        value = node.input(index)
        if value is None:
            return list(node.attrs.get(name, ()))
        return self.constants[value].reshape(-1).tolist() if value in self.constants else None


def run_trials(job: Job) -> list[Trial]:
    graph, varying = job.model.graph, job.settings.varying
    if not varying:
        return [Trial.of(graph)]
    trials = []
    for shapes in dict.fromkeys(zip(*map(_sizes, varying.values()), strict=True)):
        declare_shapes(job.model, dict(zip(varying, shapes, strict=True)))
        trials.append(Trial.of(graph))
    fix_shapes(job)
    return trials


def _sizes(profile: Profile) -> Iterator[Lengths]:
    yield from (profile.opt, profile.min, profile.max)
    yield *profile.max[:-1], *profile.min[-1:]  # no square, which would hide a swap of the axes
