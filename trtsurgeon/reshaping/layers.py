"""How the ops that compute follow the change. Each gives its outputs' layouts."""

from __future__ import annotations

import math
from collections.abc import Callable

from trtsurgeon.graph import Builder, Node
from trtsurgeon.graph.matching import pad_amounts
from trtsurgeon.reshaping.axes import (
    OPEN,
    Axis,
    Factor,
    Layout,
    Misfit,
    NotUnderstood,
    kinds,
    new_length,
    old_length,
    varies,
)
from trtsurgeon.reshaping.walk import (
    Meaning,
    Walk,
    broadcast,
    common_axis,
    require_fixed,
    require_no_batch,
)

_MOST_BOX_WEIGHTS = 16  # a matrix that turns centres and sizes into corners
_WEIGHED = "has a weight for each of its places"


def elementwise(walk: Walk, node: Node) -> list[Layout]:
    operands = {index: walk.layout(value) for index, value in enumerate(node.inputs) if value}
    layout = broadcast(list(operands.values()))
    walk.align(node, {i: layout[len(layout) - len(own) :] for i, own in operands.items()})
    return [layout]


def per_channel(walk: Walk, node: Node) -> list[Layout]:
    """Normalizations and quantization, whose further inputs have an entry for each channel."""
    layout = walk.layout(node.inputs[0])
    if any(value.size != 1 for value in node.inputs[1:] if value):
        require_fixed([layout[node.attrs.get("axis", 1)]], _WEIGHED)
    return [layout]


def layer_norm(walk: Walk, node: Node) -> list[Layout]:
    layout = walk.layout(node.inputs[0])
    require_fixed(layout[node.attrs.get("axis", -1) :], _WEIGHED)
    return [layout]


def softmax(walk: Walk, node: Node) -> list[Layout]:
    layout, is_old = walk.layout(node.inputs[0]), walk.model.opset < 13
    place = node.attrs.get("axis", 1 if is_old else -1)
    require_no_batch(layout[place:] if is_old else [layout[place]])
    return [layout]


def reduce(walk: Walk, node: Node) -> list[Layout]:
    source, is_index = walk.layout(node.inputs[0]), node.is_op("ArgMax", "ArgMin")
    axes = [node.attrs.get("axis", 0)] if is_index else node.integers("axes", 1)
    if node.op.startswith("Global"):
        axes = list(range(2, len(source)))
    if axes is None:
        raise NotUnderstood("has axes that are only known at run time")
    if not axes and not node.attrs.get("noop_with_empty_axes"):
        axes = list(range(len(source)))
    places = sorted(axis % len(source) for axis in axes)
    require_no_batch(source[place] for place in places)
    counted = Meaning.over(tuple(factor for place in places for factor in source[place]))
    if is_index or node.is_op("ReduceSum"):
        walk.meanings[node.output] = counted | (
            Meaning() if is_index else walk.meaning(node.inputs)
        )
    if node.attrs.get("keepdims", 1):
        return [tuple(() if place in places else axis for place, axis in enumerate(source))]
    return [tuple(axis for place, axis in enumerate(source) if place not in places)]


def require_no_coordinates(walk: Walk, node: Node) -> None:
    """Weights that were trained on a grid may expect it to span the picture."""
    is_small = any((value.size or math.inf) <= _MOST_BOX_WEIGHTS for value in node.inputs[:2])
    if walk.meaning(node.inputs).follows and not is_small:
        raise NotUnderstood("is a layer that reads a table of positions")


def _contract(first: Axis, second: Axis) -> None:
    require_no_batch([first, second])
    if varies(first) != varies(second):
        raise NotUnderstood(_WEIGHED)
    common_axis([first, second])


def mat_mul(walk: Walk, node: Node) -> list[Layout]:
    a, b = map(walk.layout, node.inputs)
    _contract(a[-1], b[-2:][0])
    outer = broadcast([a[:-2], b[:-2]])
    stacked = {index: own for index, own in enumerate((a, b)) if len(own) > 2}
    walk.align(node, {i: (*outer[2 - len(own) :], (), ()) for i, own in stacked.items()})
    return [(*outer, *a[-2:-1], *b[1:][-1:])]


def gemm(walk: Walk, node: Node) -> list[Layout]:
    a, b = (
        walk.layout(value)[:: -1 if node.attrs.get(flag) else 1]
        for value, flag in zip(node.inputs, ("transA", "transB"), strict=False)
    )
    _contract(a[1], b[0])
    if (bias := node.input(2)) and (rank := len(walk.layout(bias))):
        walk.align(node, {2: (a[0], b[1])[-rank:]})
    return [(a[0], b[1])]


def einsum(walk: Walk, node: Node) -> list[Layout]:
    terms, arrow, result = node.attrs["equation"].replace(" ", "").partition("->")
    if not arrow or "." in terms:
        raise NotUnderstood("does not spell out its axes")
    letters: dict[str, list[Axis]] = {}
    for term, value in zip(terms.split(","), node.inputs, strict=True):
        for letter, axis in zip(term, walk.layout(value), strict=True):
            letters.setdefault(letter, []).append(axis)
    for letter, axes in letters.items():
        require_no_batch(() if letter in result else axes)
        if any(map(varies, axes)) and any(axis and not varies(axis) for axis in axes):
            raise NotUnderstood(_WEIGHED)
    return [tuple(common_axis(letters[letter]) for letter in result)]


def _mapped(walk: Walk, node: Node, length: Callable[[int, Axis], int], first: int = 2) -> Layout:
    """The result of an op that gives each axis from `first` on the new `length(place, axis)`."""
    source, result = walk.layout(node.inputs[0]), list(walk.layout(node.output))
    if first:
        require_fixed([source[1]], _WEIGHED)
        result[0] = source[0]
    for place, axis in list(enumerate(source))[first:]:
        if not varies(axis):
            continue
        old, new = old_length(result[place]), length(place, axis)
        if (old, new) == (old_length(axis), new_length(axis)):
            result[place] = axis
        elif kinds(axis) not in ({"y"}, {"x"}):
            raise NotUnderstood("slides along more than a map's rows or columns")
        elif new < 1:
            raise Misfit
        else:
            result[place] = (level := Factor(kinds(axis).pop(), old, new),)
            walk.levels[level.kind, old] = level
    return tuple(result)


def window(walk: Walk, node: Node) -> list[Layout]:
    """Convolutions and pools."""
    source, result, attrs = walk.layout(node.inputs[0]), walk.layout(node.output), node.attrs
    rank, is_pool = len(source) - 2, node.op.endswith("Pool")
    kernel = list(
        attrs["kernel_shape"] if is_pool else map(old_length, walk.layout(node.inputs[1])[2:])
    )
    strides, dilations = (attrs.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads, is_same = attrs.get("pads", [0] * 2 * rank), "SAME" in attrs.get("auto_pad", "")
    if not is_pool:
        require_fixed(walk.layout(node.inputs[1]), "has weights that depend on it")
    if "output_shape" in attrs and walk.sides:
        raise NotUnderstood("has a fixed output_shape")
    is_whole = kernel == [old_length(axis) for axis in source[2:]] and not (any(pads) or is_same)
    if is_pool and is_whole and walk.sides and max(kernel) > 2:  # or it only halves a tiny map
        walk.set_attribute(node, "kernel_shape", [new_length(axis) for axis in source[2:]])
        return [(*source[:2], *result[2:])]

    def length(place: int, axis: Axis) -> int:
        at, size = place - 2, new_length(axis)
        stride, reach = strides[at], dilations[at] * (kernel[at] - 1) + 1
        if reach > 1 and kinds(axis) not in ({"y"}, {"x"}):
            raise NotUnderstood("slides along more than a map's rows or columns")
        if is_pool and stride > 2:
            raise NotUnderstood("may be an adaptive pool, whose window follows the size")
        if node.is_op("ConvTranspose"):
            return int(old_length(result[place]) + (size - old_length(axis)) * stride)
        if is_same:
            return int(-(-size // stride))
        room = size + pads[at] + pads[at + rank] - reach
        return int(-(-room // stride) if attrs.get("ceil_mode") else room // stride) + 1

    return [_mapped(walk, node, length)]


def blocks(walk: Walk, node: Node) -> list[Layout]:
    """DepthToSpace and SpaceToDepth."""
    side = int(node.attrs["blocksize"])

    def length(_: int, axis: Axis) -> int:
        if node.is_op("SpaceToDepth") and new_length(axis) % side:
            raise Misfit
        return new_length(axis) * side if node.is_op("DepthToSpace") else new_length(axis) // side

    return [_mapped(walk, node, length)]


def pad(walk: Walk, node: Node) -> list[Layout]:
    amounts = pad_amounts(node)
    if amounts is None or node.output.static_shape is None:
        raise NotUnderstood("pads by amounts that are only known at run time")
    return [_mapped(walk, node, lambda place, axis: new_length(axis) + sum(amounts[place]), 0)]


def resize(walk: Walk, node: Node) -> list[Layout]:
    source, result = walk.layout(node.inputs[0]), walk.layout(node.output)
    places = [place % len(source) for place in node.attrs.get("axes", range(len(source)))]
    target = node.input(3) or node.inputs[min(2, len(node.inputs) - 1)]
    numbers = walk.content(target)
    if numbers is None or node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise NotUnderstood("has a size that is only known at run time")
    if target.is_float:
        scales = dict(zip(places, numbers, strict=True))
        return [_mapped(walk, node, lambda at, axis: int(new_length(axis) * scales.get(at, 1)), 0)]

    def length(place: int, axis: Axis) -> int:
        """Sizes are those of another map, or a multiple of its own."""
        old = old_length(result[place])
        if old == old_length(axis):
            return new_length(axis)
        if level := walk.levels.get((min(kinds(axis)), old)):
            return level.new
        if old % old_length(axis) or node.inputs[0] is walk.image:
            raise NotUnderstood("resizes to a fixed size")
        return new_length(axis) * old // old_length(axis)

    layout = _mapped(walk, node, length, 0)
    lengths = [new_length(layout[place]) for place in places]
    if min(lengths) < OPEN:
        raise NotUnderstood("resizes parts of images to a fixed size")

    def edit(b: Builder) -> None:
        node.inputs[3] = walk.shape_operand(b, lengths)

    walk.edits.append((node, edit))
    return [layout]


def grid_sample(walk: Walk, node: Node) -> list[Layout]:
    maps, grid = map(walk.layout, node.inputs)
    if walk.sides:
        raise NotUnderstood("samples at places that are shares of the size")
    if not (varies(maps[0]) and varies(grid[0])):
        raise NotUnderstood("has maps or places for a fixed number of images")
    return [(common_axis([maps[0], grid[0]]), maps[1], *grid[1:-1])]
