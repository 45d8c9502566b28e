"""Reading attention over tokens or a map's pixels, however its operands are rearranged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from trtsurgeon.graph import Array, Node, Value
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.lowering.chain.axes import Size
from trtsurgeon.lowering.chain.facts import Facts, Unfit, require
from trtsurgeon.lowering.chain.layers import Attention, Channel, Channels, Conv, Layer, Map, Reading
from trtsurgeon.lowering.chain.tracing import Places, are_same_places, sample_pixels
from trtsurgeon.ops.chain.steps import MOST_HEAD_CHANNELS, Window, padded

REARRANGING = (*RESHAPES, "Transpose")
# The step reads all keys for every 16 queries. That suits a DETR's few hundred, and not a ViT's.
_MOST_KEY_TOKENS = 1024


def read_attention(node: Node, facts: Facts) -> Reading:
    """`node` lays the heads of the product of the shares and the values side by side."""
    product = node
    while product.is_op(*REARRANGING) and product.inputs[0].producer:
        product = product.inputs[0].producer
    require(product.is_op("MatMul"))
    readings = [
        _Reader(facts, node.output, index).read(product) for index in range(len(facts.trials))
    ]
    require(all(reading == readings[0] for reading in readings[1:]))
    return readings[0]


def on_whole_packs(
    op: Attention, inputs: list[Channels], node: Node
) -> tuple[list[Layer], Channels]:
    """Layers that pad each head with zeros and attend, and the result's channels among theirs.

    The padding is a pointwise convolution, which the dense layer before it takes in.
    """
    layers = []
    for channels in inputs:
        depth = len(channels) // op.heads
        head, place = np.divmod(np.arange(len(channels)), depth)
        places = head * padded(depth) + place
        filters = np.equal.outer(np.arange(op.heads * padded(depth)), places).astype(np.float32)
        spread = Conv(filters[..., None, None], np.zeros(len(filters), np.float32), Window())
        layers.append(Layer(spread, [channels], Map(len(filters)), node))
    wide = Map(layers[-1].output.count)
    attention = Layer(op, [layer.output.whole for layer in layers], wide, node)
    return [*layers, attention], tuple(Channel(wide, place) for place in places.tolist())


class _Reader:
    """At one trial's size. The matrices' places are those of a sample of pixels, for each head."""

    def __init__(self, facts: Facts, result: Value, index: int) -> None:
        self.facts, self.result, self.index = facts, result, index
        self.trial, self.size = facts.trials[index], facts.sizes(result)[index]
        self.scale = 1.0

    def read(self, product: Node) -> Reading:
        is_second = self._softmax_behind(product.inputs[0]) is None
        shares, values = product.inputs[::-1] if is_second else product.inputs
        softmax, is_swapped = self._softmax_behind(shares) or (None, False)
        if softmax is None or is_swapped != is_second:  # it must sum along the Softmax's axis
            raise Unfit
        _, self.heads, query_count, key_count = self._shape(softmax.output)
        is_tokens = self.facts.token_order(self.result)
        require(key_count <= _MOST_KEY_TOKENS if is_tokens else key_count == query_count)
        attended = self.size._replace(height=key_count) if is_tokens else self.size
        logits = self._unscaled(softmax.inputs[0]).made_by("MatMul")
        if logits is None or self._shape(logits.output) != self._shape(softmax.output):
            raise Unfit
        queries, keys = logits.inputs
        operands = (
            (self._behind_scales(queries, self._places(queries, self.size, False)), self.size),
            (self._behind_scales(keys, self._places(keys, attended, True)), attended),
            (self._trace(values, self._places(values, attended, is_second)), attended),
        )
        inputs = [self._channels(*operand) for operand in operands]
        self._check_result(product.output, is_second)
        require(all(n.output.dtype == np.float16 for n in (logits, softmax, product)))
        return Attention(self.heads, self.scale), inputs

    def _shape(self, value: Value) -> tuple[int, ...]:
        """PyTorch's own attention has the images and the heads on one axis."""
        shape, images = self.trial.shapes.get(value, ()), self.size.images
        if len(shape) == 3 and shape[0] % images == 0:
            return images, shape[0] // images, *shape[1:]
        require(len(shape) == 4 and shape[0] == images)
        return shape

    def _softmax_behind(self, value: Value) -> tuple[Node, bool] | None:
        """And whether its last two axes are swapped on the way."""
        rank, swap = len(self.trial.shapes.get(value, ())), value.made_by("Transpose")
        if swap and list(swap.attrs.get("perm", ())) != [*range(rank - 2), rank - 1, rank - 2]:
            return None
        value = swap.inputs[0] if swap else value
        if (guard := value.made_by("Where")) and (test := guard.inputs[0].made_by("IsNaN")):
            value = test.inputs[0] if test.inputs[0] is guard.inputs[2] else value
        node = value.made_by("Softmax")
        axis = node and node.attrs.get("axis", -1 if node.graph.model.opset >= 13 else 1)
        return (node, swap is not None) if node and axis in (-1, rank - 1) else None

    def _unscaled(self, value: Value) -> Value:
        while node := value.made_by("Mul", "Div"):
            first, second = map(self.facts.number, node.inputs)
            if second:
                value = node.inputs[0]
                self.scale *= second if node.is_op("Mul") else 1 / second
            elif first and node.is_op("Mul"):
                value = node.inputs[1]
                self.scale *= first
            else:
                break
        return value

    def _places(self, matrices: Value, size: Size, pixels_last: bool) -> list[Array]:
        _, heads, *sides = self._shape(matrices)
        depth, pixels = sides if pixels_last else sides[::-1]
        require((heads, pixels) == (self.heads, size.height * size.width))
        require(depth <= MOST_HEAD_CHANNELS)
        image, y, x = sample_pixels(*size)
        head, channel = np.divmod(np.arange(heads * depth)[:, None], depth)
        inner = [y * size.width + x, channel][:: -1 if pixels_last else 1]
        is_merged = len(self.trial.shapes[matrices]) == 3
        return [image * heads + head, *inner] if is_merged else [image, head, *inner]

    def _trace(self, value: Value, places: Places) -> Iterator[tuple[Value, Places]]:
        """With one head, the matrices may be the tokens themselves."""
        yield value, places
        yield from self.facts.trace(value, places, self.trial)

    def _behind_scales(self, value: Value, places: Places) -> Iterator[tuple[Value, Places]]:
        """As `_trace`. The factors that it passes go into the scale of the logits."""
        while True:
            for value, places in self._trace(value, places):  # noqa: B020
                yield value, places
            scaled, value = value, self._unscaled(value)
            if self.trial.shapes.get(value) != self.trial.shapes[scaled] or value is scaled:
                return

    def _channels(self, ancestors: Iterable[tuple[Value, Places]], size: Size) -> Channels:
        image, y, x = sample_pixels(*size)
        for source, earlier in ancestors:
            if not self.facts.is_map(source) or self.facts.sizes(source)[self.index] != size:
                continue
            found = self.facts.axes(source)[self.index].coordinates(earlier)
            picked = np.broadcast_arrays(*found)[1][:, :1]
            if are_same_places(found, [image, picked, y, x]):
                channels = self.facts.channels(source)
                return tuple(channels[index] for index in picked[:, 0].tolist())
        raise Unfit

    def _check_result(self, product: Value, pixels_last: bool) -> None:
        """Its heads lie side by side."""
        wanted, count = self._places(product, self.size, pixels_last), self.facts.count(self.result)
        require(np.broadcast(*wanted).shape[0] == count)
        image, y, x = sample_pixels(*self.size)
        places = self.facts.axes(self.result)[self.index].places(
            image, np.arange(count)[:, None], y, x
        )
        found = dict(self.facts.trace(self.result, places, self.trial)).get(product)
        require(found is not None and are_same_places(found, wanted))
