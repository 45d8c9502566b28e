"""Reading a transformer's layers. Its tokens are a map of one column, so most need no new step."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph import Array, Node, Value
from trtsurgeon.graph.matching import either_way, uncast
from trtsurgeon.graph.neighbours import reach, sources_of
from trtsurgeon.lowering.chain.axes import Order
from trtsurgeon.lowering.chain.facts import Facts, Unfit, fits_half, require
from trtsurgeon.lowering.chain.layers import Channels, Conv, Join, Norm, Reading, Table, maps_of
from trtsurgeon.lowering.chain.tracing import are_same_places, sample_pixels
from trtsurgeon.lowering.precision.norms import Normalization, spelled_out_norm
from trtsurgeon.ops.chain.steps import MOST_SOURCES, Operation, Window

NORMS = ("LayerNormalization", "RMSNormalization")


def read_dense(node: Node, facts: Facts) -> Reading:
    """Of tokens, or of pooled maps, as a squeeze-and-excitation may have it."""
    source, attrs = node.inputs[0], node.attrs
    channels = facts.channels(source)
    is_pooled = source.rank == 2 and facts.made.issuperset(maps_of(channels))
    require((is_pooled or facts.token_order(source)) and not attrs.get("transA"))
    matrix = facts.weights(node.inputs[1])
    require(matrix.ndim == 2)
    filters = attrs.get("alpha", 1) * (matrix if attrs.get("transB") else matrix.T)
    bias = attrs.get("beta", 1) * _by_channel(node.input(2), 0, node.output, facts)
    require(fits_half(filters, bias))
    return Conv(filters[..., None, None], bias, Window()), [channels]


def read_norm(node: Node, facts: Facts) -> Reading:
    """In half, or in FP32 between half tensors. Maps may be turned to channels-last for it."""
    is_turned = node.is_op("Transpose")
    require(not is_turned or _has_order(node, 0, 3, 1, 2))
    result, gain, bias = node.output, None, None
    if is_turned:  # on the way, these could not be layers of their own
        result, bias = _before("Add", node.inputs[0], facts)
        result, gain = _before("Mul", result, facts)
    result = uncast(result)
    last = result.producer
    found = last and (_norm_of_op(last) or spelled_out_norm(last))
    if last is None or found is None or result is not last.output:
        raise Unfit
    source = _in_half(found.source)
    if is_turned:
        turn = source.made_by("Transpose")
        if turn is None or not _has_order(turn, 0, 2, 3, 1) or found.axis != 3:
            raise Unfit
        source = turn.inputs[0]
    require(facts.are_alike(source, node.output))
    require(is_turned or found.axis == facts.channel_axis(source))
    require(not any(map(facts.is_kept, _nodes_between(source, node))))
    if last.is_op(*NORMS):
        require(gain is None and bias is None)
        gain, bias = last.input(1), last.input(2)
    factors = _by_channel(gain, 1, source, facts), _by_channel(bias, 0, source, facts)
    return Norm(found.centres, found.epsilon, factors), [facts.channels(source)]


def _nodes_between(source: Value, last: Node) -> set[Node]:
    return reach([last], lambda node: (n for n in sources_of(node) if n is not source.producer))


def _before(op: str, value: Value, facts: Facts) -> tuple[Value, Value | None]:
    """The tensor and the constant, if this op made the value of such."""
    for tensor, other in either_way(uncast(value).made_by(op)):
        if facts.content(other) is not None:
            return tensor, other
    return value, None


def _has_order(transpose: Node, *order: int) -> bool:
    return tuple(transpose.attrs.get("perm", ())) == order


def _norm_of_op(node: Node) -> Normalization | None:
    rank = node.inputs[0].rank if node.is_op(*NORMS) else None
    if not rank or node.attrs.get("axis", -1) not in (-1, rank - 1):
        return None
    epsilon = node.attrs.get("epsilon", 1e-5)
    return Normalization(node.inputs[0], rank - 1, node.is_op("LayerNormalization"), epsilon)


def _in_half(value: Value) -> Value:
    """An FP32 tensor may be too large to round before it is normalized."""
    while value.dtype != np.float16:
        if (cast := value.made_by("Cast")) is None:
            raise Unfit
        value = cast.inputs[0]
    return value


def _by_channel(given: Value | None, usual: float, source: Value, facts: Facts) -> Array:
    content = facts.weights(given) if given else np.array(usual)
    require(content.size == (content.shape or (1,))[-1] and fits_half(content))
    return np.full(facts.count(source), content.reshape(-1), np.float32)


def read_table(node: Node, facts: Facts) -> Reading:
    """Tokens and a constant that differs from one token to the next."""
    require(facts.token_order(node.output) and node.is_op("Add", "Mul"))
    first, second = node.inputs
    source, table = (second, first) if facts.content(second) is None else (first, second)
    require(facts.are_alike(source, node.output))
    axes, content = facts.axes(source)[0], facts.weights(table)
    require(all(size.height == axes.size.height for size in facts.sizes(source)))
    require(content.ndim > 1)
    whole = np.broadcast_to(content, (*axes.shape[:-1], content.shape[-1]))
    image, token, channel = np.ix_(*map(range, (*axes.size[:2], content.shape[-1])))
    tables = whole[tuple(axes.places(image, channel, token, token))]
    require(fits_half(tables) and (tables == tables[0]).all())
    operation = Operation.MUL if node.is_op("Mul") else Operation.ADD
    return Table(operation, tables[0]), [facts.channels(source)]


def read_levels(node: Node, facts: Facts) -> Reading:
    """A Concat of tokens, such as those of a pyramid's levels."""
    order = facts.token_order(node.output)
    require(node.output.rank == 3 and len(node.inputs) <= MOST_SOURCES)
    require(node.attrs["axis"] % 3 == (1 if order is Order.BATCH_FIRST else 0))
    require(all(facts.is_map(value) and facts.token_order(value) is order for value in node.inputs))
    return Join(1), [_same_pixels(value, facts) or facts.channels(value) for value in node.inputs]


def read_flattening(node: Node, facts: Facts) -> Reading:
    """Tokens of a map, or a map of a fixed size of tokens."""
    result = node.output
    width = 1
    if not facts.token_order(result):
        size = facts.fixed_size(result)
        if size is None or result.rank != 4:
            raise Unfit
        _, width = size
    if (channels := _same_pixels(result, facts)) is None:
        raise Unfit
    return Join(width), [channels]


def _same_pixels(value: Value, facts: Facts) -> Channels | None:
    """The map that these tokens are made of, or the tokens that this map is."""
    first, *others = (_reordered(value, facts, index) for index in range(len(facts.trials)))
    is_sure = first is not None and all(source is first for source in others)
    return facts.channels(first) if first and is_sure else None


def _reordered(value: Value, facts: Facts, index: int) -> Value | None:
    size, count = facts.sizes(value)[index], facts.count(value)
    image, y, x = sample_pixels(*size)
    wanted = image, np.arange(count)[:, None], y * size.width + x
    places = facts.axes(value)[index].places(image, wanted[1], y, x)
    for source, earlier in facts.trace(value, places, facts.trials[index]):
        if not facts.is_map(source) or facts.count(source) != count:
            continue
        images, height, width = facts.sizes(source)[index]
        from_image, channel, from_y, from_x = facts.axes(source)[index].coordinates(earlier)
        found = from_image, channel, from_y * width + from_x
        is_whole = (images, height * width) == (size.images, size.height * size.width)
        if is_whole and are_same_places(found, wanted):
            is_other_kind = (
                source.rank == 4 if facts.token_order(value) else facts.token_order(source)
            )
            return source if is_other_kind else None
    return None
