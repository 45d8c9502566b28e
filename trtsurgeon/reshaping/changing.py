"""Giving a model another size, and then another batch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from onnx import helper

from trtsurgeon.errors import REPLACE_AGAIN, BadInput
from trtsurgeon.graph import Builder, Dim, Model, Node, Value
from trtsurgeon.graph.convert import element_type, read_type
from trtsurgeon.graph.folding import fold
from trtsurgeon.graph.inference import analyse
from trtsurgeon.ops import DOMAIN
from trtsurgeon.pipeline.steps import END_TO_END_KEY
from trtsurgeon.reshaping.assignments import join_assignments
from trtsurgeon.reshaping.axes import OPEN, Factor, Misfit, NotUnderstood, new_length
from trtsurgeon.reshaping.decoding import Decoding, ends
from trtsurgeon.reshaping.following import follow
from trtsurgeon.reshaping.tails import repeat, tail_from
from trtsurgeon.reshaping.walk import Meaning, Walk
from trtsurgeon.reshaping.wanted import ANY, Wanted

_LARGEST_FOLDED = 1 << 21  # room for a detector's anchors
_BATCH = "batch"  # the name of an open one
_CHANNELS = (3, 1, 4)  # by how surely they mark an image


def reshape(model: Model, wanted: Wanted) -> bool:
    """Edit the model, and say whether it had to. BadInput names a node that cannot follow."""
    if not wanted or wanted == Wanted.read(model.metadata):
        return False
    if END_TO_END_KEY in model.metadata:
        raise BadInput.of("The model is end-to-end already.", "Start from the original model.")
    image, places = image_input(model)
    batch, sides = (image.shape or ())[0], tuple((image.shape or ())[place] for place in places)
    size, new_batch = wanted.size or sides, _BATCH if wanted.batch == ANY else wanted.batch or batch
    moves_batch = batch != new_batch and not (isinstance(batch, str) and wanted.batch == ANY)
    if size == sides and not moves_batch:
        return False
    _forget_declared(model)
    # An open length needs no edit. The others are changed with all lengths fixed.
    opened = {
        p: new for p, old, new in zip(places, sides, size, strict=True) if isinstance(old, str)
    }
    _pin(model, image, opened)
    if any(isinstance(old, int) and old != new for old, new in zip(sides, size, strict=True)):
        _pin(model, image, {0: 1} if isinstance(batch, str) else {})
        _change_size(model, image, places, wanted)
    batch = (image.shape or ())[0]
    if isinstance(batch, str):
        _pin(model, image, {0: new_batch} if isinstance(new_batch, int) else {})
    elif batch != new_batch:
        _change_batch(model, image, new_batch if isinstance(new_batch, int) else OPEN)
    _declare_outputs(model, image)
    wanted.write(model.metadata)
    return True


def image_input(model: Model) -> tuple[Value, tuple[int, int]]:
    """The input that holds images, and the places of their height and width."""
    inputs = [value for value in model.graph.fed_inputs if value.rank == 4]
    for channels in _CHANNELS:
        for place, places in ((1, (2, 3)), (3, (1, 2))):
            if found := [value for value in inputs if (value.shape or ())[place] == channels]:
                return found[0], places
    raise BadInput.of(
        "The model takes no image of [B,C,H,W] or [B,H,W,C].", "Leave out --batch and --input-size."
    )


def has_open_size(model: Model) -> bool:
    image, places = image_input(model)
    return all(isinstance((image.shape or ())[place], str) for place in places)


def _forget_declared(model: Model) -> None:
    """Shapes that the file notes, and that weights may be fed, which hides their content."""
    graph = model.graph
    graph.inputs = graph.fed_inputs
    for value in (*graph.initializers, *(value for node in graph.nodes for value in node.outputs)):
        if value not in graph.outputs and not (value.producer and value.producer.domain):
            value.declared = None
    analyse(graph)


def _declare(value: Value, shape: Sequence[Dim | None]) -> None:
    value.declared = helper.make_tensor_value_info(value.name, element_type(value.dtype), shape)


def _pin(model: Model, image: Value, lengths: dict[int, Dim]) -> None:
    """Fix open axes of the image, and those of the same name in the other inputs."""
    named = {(image.shape or ())[place]: length for place, length in lengths.items()}
    for value in model.graph.inputs:
        if named.keys() & set(value.shape or ()):
            _declare(value, [named.get(dim, dim) for dim in value.shape or ()])
    analyse(model.graph)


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


def _change_size(model: Model, image: Value, places: tuple[int, int], wanted: Wanted) -> None:
    walk = _start(model, image)
    assert image.static_shape is not None and wanted.size is not None
    (height, width), (new_height, new_width) = (image.static_shape[p] for p in places), wanted.size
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
        with _naming(walk, node):
            follow(walk, node)
    for value in model.graph.outputs:
        if value not in walk.meanings:
            raise _refusal(
                walk, f"The output '{value.name}' is a constant, such as a table of priors"
            )
    decodings = []
    for end in ends(walk):
        with _naming(walk, end.producer):
            decodings.append(Decoding.of(walk, end))
    _edit(walk)
    for decoding in decodings:
        with _naming(walk, decoding.end.producer):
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
            with _naming(walk, node):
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
            raise _refusal(walk, f"The output '{value.name}' has no axis for the batch alone")
    walk.edits = [(node, edit) for node, edit in walk.edits if node not in tail]
    repeat(walk, tail, new)
    _edit(walk)
    for value in walk.layouts.keys() & model.graph.outputs:
        _declare(value, _new_shape(walk, value))


def _new_shape(walk: Walk, value: Value) -> list[Dim]:
    lengths = map(new_length, walk.layouts[value])
    return [_BATCH if length < 0 else length for length in lengths]


def _edit(walk: Walk) -> None:
    graph = walk.model.graph
    for node, edit in walk.edits:
        edit(Builder.replacing(node))
    for value in walk.layouts.keys() & graph.inputs:
        _declare(value, _new_shape(walk, value))
    analyse(graph)
    for value, layout in walk.layouts.items():  # inference is a second opinion on each shape
        pairs = zip(value.shape or (), layout, strict=False)
        if any(isinstance(n, int) and n != new_length(axis) for n, axis in pairs):
            with _naming(walk, value.producer):
                raise NotUnderstood("would get a shape that does not fit its axes")


def _declare_outputs(model: Model, image: Value) -> None:
    """Each length that is known, and the file's own names for the others."""
    batch = (image.shape or ())[0]
    for value in model.graph.outputs:
        own = read_type(value.declared.type)[1] if value.declared else None
        if value.shape is not None:
            names = own if own and len(own) == value.rank else [None] * len(value.shape)
            _declare(
                value,
                [
                    dim if isinstance(dim, int) or dim == batch else _if_text(name)
                    for dim, name in zip(value.shape, names, strict=True)
                ],
            )


def _if_text(dim: Dim | None) -> str | None:
    return dim if isinstance(dim, str) else None


@contextmanager
def _naming(walk: Walk, node: Node | None) -> Iterator[None]:
    assert node is not None
    try:
        yield
    except NotUnderstood as error:
        raise _refusal(walk, f"The {node.op} '{node.label}' {error}", node) from error
    except Misfit as error:
        raise _misfit(walk, node) from error


def _refusal(walk: Walk, reason: str, *nodes: Node) -> BadInput:
    what, flag = ("size", "--input-size") if walk.sides else ("batch", "--batch")
    cure = f"Leave out {flag}, or export the model with the {what} that you need."
    is_rewritten = any(entry.domain == DOMAIN for entry in walk.model.proto.opset_import)
    return BadInput.of(
        f"The model's {what} cannot be changed. {reason}.",
        REPLACE_AGAIN if is_rewritten else cure,
        [node.label for node in nodes],
    )


def _misfit(walk: Walk, node: Node) -> BadInput:
    if not walk.sides:
        return _refusal(walk, f"The {node.op} '{node.label}' joins images unevenly", node)
    pitches = (walk.sides[level.kind].old / level.old for level in walk.levels.values())
    stride = 2 ** round(math.log2(max(pitches)))
    size = [side.new for side in walk.sides.values()]
    stride *= 2 if all(side % stride == 0 for side in size) else 1
    return BadInput.of(
        "The model cannot take {}x{}: ".format(*size)
        + f"the {node.op} '{node.label}' needs multiples of {stride}.",
        "Use --input-size {}x{}.".format(*(-(-side // stride) * stride for side in size)),
        [node.label],
    )
