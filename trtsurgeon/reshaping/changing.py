"""Giving a model another size, and then another batch."""

from __future__ import annotations

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Builder, Dim, Model, Node, Value
from trtsurgeon.graph.folding import fold
from trtsurgeon.graph.inference import analyse
from trtsurgeon.pipeline.steps import END_TO_END_KEY
from trtsurgeon.reshaping.assignments import join_assignments
from trtsurgeon.reshaping.axes import OPEN, Factor, NotUnderstood, new_length
from trtsurgeon.reshaping.decoding import Decoding, ends, require_no_shares_without_grid
from trtsurgeon.reshaping.following import follow
from trtsurgeon.reshaping.interface import (
    batch_of,
    declare,
    declare_outputs,
    forget_declared,
    image_input,
    pin,
    share_batch,
)
from trtsurgeon.reshaping.refusals import naming, refusal
from trtsurgeon.reshaping.tails import repeat, tail_from
from trtsurgeon.reshaping.walk import Meaning, Walk
from trtsurgeon.reshaping.wanted import ANY, Wanted

_LARGEST_FOLDED = 1 << 21  # room for a detector's anchors
_BATCH = "batch"  # the name of an open one


def reshape(model: Model, wanted: Wanted) -> bool:
    """Edit the model, and say whether it had to. BadInput names a node that cannot follow.

    An end-to-end model stays as it is, since its input is not the network's.
    """
    if not wanted or END_TO_END_KEY in model.metadata:
        return False
    image, places = image_input(model)
    batch, sides = batch_of(model), [(image.shape or ())[place] for place in places]
    size = list(wanted.size or sides)
    is_any = wanted.batch == ANY and isinstance(batch, str)
    if size == sides and (is_any or wanted.batch in (None, batch)):
        return False
    forget_declared(model)
    share_batch(model)
    # A length that is open only has to be fixed. The others are changed with all lengths fixed.
    changes = list(zip(places, sides, size, strict=True))
    pin(model, image, {place: new for place, old, new in changes if isinstance(old, str)})
    if wanted.size and any(isinstance(old, int) and old != new for _, old, new in changes):
        pin(model, image, {0: 1} if isinstance(batch, str) else {})
        _change_size(model, image, places, wanted.size)
    now, new_batch = (image.shape or ())[0], wanted.batch or batch
    if isinstance(now, str):
        pin(model, image, {0: new_batch} if isinstance(new_batch, int) else {})
    elif now != new_batch:
        _change_batch(model, image, new_batch if isinstance(new_batch, int) else OPEN)
    declare_outputs(model, (image.shape or ())[0])
    wanted.write(model.metadata)
    return True


def _start(model: Model, image: Value) -> Walk:
    if image.static_shape is None:
        raise BadInput.of(
            f"The size of '{image.name}' is dynamic, and its batch is fixed.",
            "Add the size to run it at, such as --input-size 640x640.",
        )
    fold(model.graph, _LARGEST_FOLDED)
    join_assignments(model.graph)
    analyse(model.graph)
    return Walk(model, image, meanings=dict.fromkeys(model.graph.inputs, Meaning()))


def _change_size(
    model: Model, image: Value, places: tuple[int, int], size: tuple[int, int]
) -> None:
    walk = _start(model, image)
    assert image.static_shape is not None
    (height, width), (new_height, new_width) = (image.static_shape[p] for p in places), size
    y, x = Factor("y", height, new_height), Factor("x", width, new_width)
    walk.sides = {"y": y, "x": x}
    walk.levels = {(side.kind, side.old): side for side in (y, x)}
    for value in model.graph.inputs:  # a mask of the pixels follows the image
        layout = list(walk.layout(value))
        if value is image or (value.shape or ())[-2:] == (height, width):
            rows, columns = places if value is image else (-2, -1)
            layout[rows], layout[columns] = (y,), (x,)
            walk.layouts[value] = tuple(layout)
    for node in model.graph.nodes:
        with naming(walk, node):
            follow(walk, node)
    for value in model.graph.outputs:
        if value not in walk.meanings:
            raise refusal(
                walk, f"The output '{value.name}' is a constant, such as a table of priors"
            )
    require_no_shares_without_grid(walk)
    decodings = []
    for end in ends(walk):
        with naming(walk, end.producer):
            decodings.append(Decoding.of(walk, end))
    _edit(walk)
    for decoding in decodings:
        with naming(walk, decoding.end.producer):
            decoding.check()
    for decoding in decodings:
        decoding.rescale()
    analyse(model.graph)


def _change_batch(model: Model, image: Value, new: int) -> None:
    walk = _start(model, image)
    assert image.static_shape is not None
    batch = Factor("batch", image.static_shape[0], new)
    for value in model.graph.inputs:
        if (value.shape or ())[:1] == (batch.old,):
            walk.layouts[value] = ((batch,), *walk.layout(value)[1:])
    tail: set[Node] = set()
    for node in model.graph.nodes:
        try:
            with naming(walk, node):
                if node not in tail:
                    follow(walk, node)
        except BadInput as error:
            if (nodes := tail_from(walk, node)) is None:
                raise
            if new == OPEN:
                cure = "Give --batch a number, or export the model with a dynamic batch."
                raise BadInput.of(str(error.cause), cure, error.nodes) from error
            tail |= nodes
    for value in model.graph.outputs:
        if value.producer not in tail and (batch,) not in walk.layouts.get(value, ()):
            raise refusal(walk, f"The output '{value.name}' has no axis for the batch alone")
    walk.edits = [(node, edit) for node, edit in walk.edits if node not in tail]
    repeat(walk, tail, new)
    _edit(walk)
    for value in walk.layouts.keys() & model.graph.outputs:
        declare(value, _new_shape(walk, value))


def _new_shape(walk: Walk, value: Value) -> list[Dim]:
    lengths = map(new_length, walk.layouts[value])
    return [_BATCH if length < 0 else length for length in lengths]


def _edit(walk: Walk) -> None:
    graph = walk.model.graph
    for node, edit in walk.edits:
        edit(Builder.replacing(node))
    for value in walk.layouts.keys() & graph.inputs:
        declare(value, _new_shape(walk, value))
    analyse(graph)
    for value, layout in walk.layouts.items():  # inference is a second opinion on each shape
        pairs = zip(value.shape or (), layout, strict=False)
        if any(isinstance(n, int) and n != new_length(axis) for n, axis in pairs):
            with naming(walk, value.producer):
                raise NotUnderstood("would get a shape that does not fit its axes")
