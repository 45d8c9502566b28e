"""A Loop over the images of a batch, as TensorFlow's map_fn and scripted torch export it.

TensorRT builds no plugin inside a loop, and padding cannot be followed through a loop's state. So
it is unrolled: by `replace` if the batch is fixed, and else by `build`, which knows its range.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trtsurgeon import ops
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Builder, Model, Node
from trtsurgeon.graph.inference import analyse, infer
from trtsurgeon.graph.symbols import Capped
from trtsurgeon.graph.trips import trip_count
from trtsurgeon.graph.unrolling import MOST_NODES, unroll, unrolled_size
from trtsurgeon.rules.base import Policy, Refusal, Rule

Ranges = Mapping[str, tuple[Sequence[int], Sequence[int]]]


@dataclass
class FixedLoop(Rule):
    kind = "loop"
    anchors = ("Loop",)

    trips: int
    nodes: list[Node]

    @classmethod
    def match(cls, node: Node, policy: Policy) -> FixedLoop | None:
        inner = [part for body in node.bodies for part in body.walk()]
        if not any(part.is_op("NonMaxSuppression", "NonZero") for part in inner):
            return None
        trips = trip_count(node)
        if not isinstance(trips, int) or trips < 1:
            return None
        if unrolled_size(node, trips) > MOST_NODES:
            raise Refusal(f"unrolling its {trips} iterations would take over {MOST_NODES} nodes")
        return cls(trips, [node, *inner])

    def rewrite(self, b: Builder) -> str:
        unroll(self.nodes[0], self.trips)
        return "a copy of its body for each iteration"


def unroll_batch_loops(model: Model, ranges: Ranges) -> None:
    """For a build. `ranges` holds the smallest and the largest shape of each input that varies."""
    tried: set[Node] = set()
    while loop := next((n for n in model.graph.walk() if n.is_op("Loop") and n not in tried), None):
        tried.add(loop)
        if _unroll_for_build(model, loop, ranges):
            analyse(model.graph)


def _unroll_for_build(model: Model, loop: Node, ranges: Ranges) -> bool:
    trips = trip_count(loop) if len(loop.bodies) == 1 else None
    if trips is None:
        return False
    # The results of a loop that is unrolled already are its copies', cut to the batch.
    formula = model.symbols.formula(trips)
    length = formula.length if isinstance(formula, Capped) else trips
    inputs = [value for value in model.graph.fed_inputs if value.shape]
    inner = list(loop.bodies[0].walk())
    has_plugin = any(node.domain == ops.DOMAIN for node in inner)
    is_over_batch = any(length == (value.shape or ())[0] for value in inputs)
    # TensorFlow also resizes each image in a loop; unrolled, the engine needs no loop at all.
    if not has_plugin and not (is_over_batch and any(map(_resizes_an_image, inner))):
        return False
    b, cap = Builder.replacing(loop), model.symbols.most(trips)
    least, most, count = (trips, trips, None) if isinstance(trips, int) else (0, 0, None)
    for value in inputs:
        shape = value.shape or ()
        if isinstance(length, str) and length in shape and value.name in ranges:
            axis = shape.index(length)
            least, most = (min(bound[axis], cap) for bound in ranges[value.name])
            count = b.smaller(b.length(value, axis), most)
    if least < 1 or (count and not _keeps_its_shapes(loop)):
        return False
    if unrolled_size(loop, most) > MOST_NODES:
        if not has_plugin:
            return False
        raise BadInput(
            f"The loop '{loop.label}' holds plugins and must be unrolled, and its {most} "
            f"iterations would take over {MOST_NODES} nodes. Build for a smaller batch."
        )
    unroll(loop, most, count)
    return True


def _resizes_an_image(node: Node) -> bool:
    """TensorFlow's crop_and_resize loops over boxes, and TensorRT lacks its mode in any case."""
    crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return node.is_op("Resize") and not crops


def _keeps_its_shapes(loop: Node) -> bool:
    """Whether a trip that starts from the first state's shapes ends with them."""
    body, first = loop.bodies[0], loop.inputs[2:]
    for state, given in zip(body.inputs[2:], first, strict=True):
        state.shape = given.shape
    for node in body.nodes:
        infer(node)
    keeps_them = all(
        given.static_shape is not None and given.shape == result.shape
        for given, result in zip(first, body.outputs[1:], strict=False)
    )
    analyse(body)
    return keeps_them
