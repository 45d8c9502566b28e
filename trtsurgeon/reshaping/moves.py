"""How the ops that move or select elements follow the change. Each gives its outputs' layouts."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from trtsurgeon.graph import Array, Builder, Node, Value
from trtsurgeon.graph.builder import INT64_MAX
from trtsurgeon.graph.matching import slice_ranges
from trtsurgeon.reshaping.axes import (
    OPEN,
    Axis,
    Factor,
    Layout,
    NotUnderstood,
    fixed,
    has_batch,
    joined,
    joined_parts,
    kinds,
    new_length,
    old_length,
    regrouped,
    varies,
)
from trtsurgeon.reshaping.walk import (
    Meaning,
    Walk,
    common_axis,
    require_no_batch,
)

_PICKS_IMAGE = "takes one image out of the batch"


def _with(layout: Layout, place: int, *axes: Axis) -> Layout:
    return (*layout[:place], *axes, *layout[place + 1 :])


def reshape(walk: Walk, node: Node) -> list[Layout]:
    """Also Flatten and Squeeze, which become a Reshape unless they are right as they are."""
    source, shape = walk.layout(node.inputs[0]), node.output.static_shape
    if shape is None:
        raise NotUnderstood("has a shape that is only known at run time")
    axes = node.integers("axes", 1) if node.is_op("Squeeze") else None
    dropped = [axis % len(source) for axis in axes or ()]
    if dropped and not any(varies(source[place]) for place in dropped):
        return [tuple(axis for place, axis in enumerate(source) if place not in dropped)]
    layout = regrouped(source, shape)
    lengths = [max(new_length(axis), OPEN) for axis in layout]
    # Inference cannot tell an open batch again once it has shared an axis, so it is read anew.
    is_recovered = OPEN in map(new_length, layout) and OPEN not in map(new_length, source)
    holder = _with_batch_alone(walk, node.inputs[0]) if is_recovered else None

    def edit(b: Builder) -> None:
        node.op, node.attrs = "Reshape", {}
        node.keep_inputs(1)
        node.inputs.append(walk.shape_operand(b, lengths, holder) if holder else b.shape(*lengths))

    walk.edits.append((node, edit))
    return [layout]


def _with_batch_alone(walk: Walk, value: Value) -> Value:
    """The nearest that it comes from. A Shape of the image would cost the chain its letterbox."""
    while value.producer and new_length(walk.layouts[value][0]) != OPEN:
        value = next(read for read in value.producer.inputs if read in walk.layouts)
    return value


def unsqueeze(walk: Walk, node: Node) -> list[Layout]:
    rank, source = len(walk.layout(node.output)), iter(walk.layout(node.inputs[0]))
    added = {axis % rank for axis in node.integers("axes", 1) or ()}
    return [tuple(() if place in added else next(source, ()) for place in range(rank))]


def transpose(walk: Walk, node: Node) -> list[Layout]:
    source = walk.layout(node.inputs[0])
    return [tuple(source[place] for place in node.attrs.get("perm", range(len(source))[::-1]))]


def concat(walk: Walk, node: Node) -> list[Layout]:
    layouts = [walk.layout(value) for value in node.inputs]
    place = node.attrs["axis"] % len(layouts[0])
    parts = [layout[place] for layout in layouts]
    require_no_batch(parts)
    others = tuple(
        map(common_axis, zip(*(_with(each, place, ()) for each in layouts), strict=True))
    )
    walk.align(node, dict.fromkeys(range(len(layouts)), others), spreads=True)
    return [_with(others, place, joined(parts))]


def _between(axis: Axis, start: int, end: int) -> tuple[int, int, Axis]:
    """The new bounds of whole parts of a joined axis, and what lies between them."""
    parts = joined_parts(axis)
    olds, news = ([0, *accumulate(map(length, parts))] for length in (old_length, new_length))
    if has_batch(axis):
        raise NotUnderstood(_PICKS_IMAGE)
    if start not in olds or end not in olds or start >= end:
        raise NotUnderstood("cuts a map at a fixed place")
    first, last = olds.index(start), olds.index(end)
    return news[first], news[last], joined(parts[first:last])


def split(walk: Walk, node: Node) -> list[Layout]:
    source = walk.layout(node.inputs[0])
    place = node.attrs.get("axis", 0) % len(source)
    parts = [walk.layout(value)[place] for value in node.outputs]
    if varies(source[place]):
        ends = [0, *accumulate(map(old_length, parts))]
        parts = [_between(source[place], *ends[n : n + 2])[2] for n in range(len(parts))]
        lengths = [new_length(part) for part in parts]
        if walk.model.opset < 13:
            walk.set_attribute(node, "split", lengths)
        else:
            walk.set_operand(node, 1, lengths)
            walk.edits.append((node, lambda _: node.attrs.pop("num_outputs", None)))
    return [_with(source, place, part) for part in parts]


def slice_(walk: Walk, node: Node) -> list[Layout]:
    ranges, result = slice_ranges(node), list(walk.layout(node.inputs[0]))
    if ranges is None:
        raise NotUnderstood("has bounds that are only known at run time")
    bounds = {place: (start, end) for place, (start, end, _) in ranges.items()}
    for place, (start, end, step) in ranges.items():
        axis, length = result[place], old_length(result[place])
        taken = range(length)[start:end:step]
        is_to_the_end = taken == range(length)[start::step]
        if not varies(axis):
            result[place] = fixed(len(taken))
        elif taken == range(length):
            bounds[place] = 0, INT64_MAX
        elif kinds(axis) in ({"y"}, {"x"}) and 0 <= start < step and is_to_the_end:
            new = len(range(new_length(axis))[start::step])  # every other pixel, as in Focus
            result[place] = (Factor(kinds(axis).pop(), len(taken), new),)
            bounds[place] = start, INT64_MAX
        elif step == 1:
            first, last, result[place] = _between(axis, taken.start, taken.stop)
            bounds[place] = first, last
        else:
            raise NotUnderstood(_PICKS_IMAGE if has_batch(axis) else "cuts a map at fixed places")
    if any(bounds[place] != ranges[place][:2] for place in ranges):
        for index, numbers in enumerate(zip(*bounds.values(), strict=True), 1):
            walk.set_operand(node, index, _typed_like(node, index, numbers))
    return [tuple(result)]


def _typed_like(node: Node, index: int, numbers: Sequence[int]) -> Array:
    dtype = str(node.inputs[index].dtype)
    return np.minimum(numbers, np.iinfo(dtype).max).astype(dtype)


def expand(walk: Walk, node: Node) -> list[Layout]:
    source, target = walk.layout(node.inputs[0]), walk.layout(node.output)
    if node.output.static_shape is None:
        raise NotUnderstood("has a shape that is only known at run time")
    pairs = list(zip(((),) * (len(target) - len(source)) + source, target, strict=True))
    if any(varies(own) and old_length(own) != old_length(full) for own, full in pairs):
        raise NotUnderstood("spreads it along another axis")
    walk.set_operand(node, 1, [1 if varies(own) else old_length(full) for own, full in pairs])
    return [tuple(own if varies(own) else full for own, full in pairs)]


def tile(walk: Walk, node: Node) -> list[Layout]:
    source, counts = walk.layout(node.inputs[0]), node.integers("repeats", 1)
    if counts is None:
        raise NotUnderstood("has a shape that is only known at run time")
    return [tuple((*fixed(count), *axis) for count, axis in zip(counts, source, strict=True))]


def _indexed(walk: Walk, node: Node, place: int) -> Layout:
    """The layout of what a node gathers from. A table that cells' indices pick from is extended."""
    data, indices = node.inputs
    layout, counts = walk.layout(data), walk.meaning([indices]).counts
    walk.meanings[node.output] = walk.meaning([data])
    if has_batch(layout[place]):
        raise NotUnderstood(_PICKS_IMAGE)
    if varies(layout[place]) and not counts:
        raise NotUnderstood("takes cells at fixed places")
    if data not in walk.meanings:
        for axis in counts:
            if old_length(axis) != old_length(layout[place]) or len(counts) > 1:
                raise NotUnderstood("looks cells up in a table that does not fit them")
            walk.align(node, {0: _with(layout, place, axis)})
    return layout


def gather(walk: Walk, node: Node) -> list[Layout]:
    place = node.attrs.get("axis", 0) % len(walk.layout(node.inputs[0]))
    return [_with(_indexed(walk, node, place), place, *walk.layout(node.inputs[1]))]


def gather_elements(walk: Walk, node: Node) -> list[Layout]:
    indices = walk.layout(node.inputs[1])
    place = node.attrs.get("axis", 0) % len(indices)
    require_no_batch([indices[place]])
    sides = _with(_indexed(walk, node, place), place, ()), _with(indices, place, ())
    others = tuple(map(common_axis, zip(*sides, strict=True)))
    walk.align(node, {0: others, 1: others}, spreads=True)
    return [_with(others, place, indices[place])]


def gather_nd(walk: Walk, node: Node) -> list[Layout]:
    data, indices = map(walk.layout, node.inputs)
    shared = node.attrs.get("batch_dims", 0)
    depth = shared + old_length(indices[-1])
    if node.inputs[0] not in walk.meanings:
        raise NotUnderstood("looks cells up in a table that does not fit them")
    for place in range(shared, depth):
        _indexed(walk, node, place)
    return [(*indices[:-1], *data[depth:])]


def top_k(walk: Walk, node: Node) -> list[Layout]:
    source = walk.layout(node.inputs[0])
    place = node.attrs.get("axis", -1) % len(source)
    axis, best = source[place], walk.layout(node.output)[place]
    require_no_batch([axis])
    if varies(axis) and old_length(best) == old_length(axis) != new_length(axis):
        raise NotUnderstood("sorts all cells, and does not show how many it would keep of more")
    if varies(axis) and old_length(best) > new_length(axis):
        raise NotUnderstood(f"keeps {old_length(best)} of what would be {new_length(axis)} rows")
    walk.meanings[node.outputs[1]] = Meaning.over(axis)
    return [_with(source, place, best)] * 2


def select(walk: Walk, node: Node) -> list[Layout]:
    """NonZero and NonMaxSuppression, which list the rows of all images together."""
    axes = [axis for value in node.inputs if value for axis in walk.layout(value) if varies(axis)]
    if any(map(has_batch, axes)):
        raise NotUnderstood("lists the rows of all images together")
    if any(value not in walk.layouts for value in node.inputs[:2]):
        raise NotUnderstood("has boxes or scores whose number stays")
    walk.meanings[node.output] = Meaning.over(axes[-1])
    return [walk.layout(node.output)]


def detect(walk: Walk, node: Node) -> list[Layout]:
    """Our NMSs of whole detectors, which take the place of other vendors'."""
    boxes, scores, *priors = map(walk.layout, node.inputs)
    images = common_axis([boxes[0], scores[0]])
    anchors = common_axis([(), *filter(varies, (*boxes[1:], *scores[1:]))])
    if not all(value in walk.layouts for value in node.inputs[:2]) or has_batch(anchors):
        raise NotUnderstood("has boxes or scores whose number stays")
    if walk.sides and (priors or node.attrs.get("clip")):
        raise NotUnderstood("decodes or clips boxes by itself")
    for value in node.outputs:
        walk.meanings[value] = Meaning()
    walk.meanings[node.outputs[1]] = walk.meaning(node.inputs[:1])
    walk.meanings[node.outputs[-1]] = Meaning.over(anchors)
    return [(images, *walk.layout(value)[1:]) for value in node.outputs]
