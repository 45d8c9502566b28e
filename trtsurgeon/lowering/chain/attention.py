"""Reading attention over a map's pixels, as YOLO11 has it, however its operands are rearranged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from trtsurgeon.graph import Array, Node, Value
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.lowering.chain.facts import Facts, Size, Unfit, require
from trtsurgeon.lowering.chain.layers import Attention, Channels
from trtsurgeon.lowering.chain.tracing import Places, sample_pixels
from trtsurgeon.lowering.chain.windows import Reading
from trtsurgeon.ops.chain.steps import MOST_HEAD_CHANNELS, PACK

REARRANGING = (*RESHAPES, "Transpose")


def read_attention(node: Node, facts: Facts) -> Reading:
    """`node` makes a map of the product of the shares and the values."""
    product = node
    while product.is_op(*REARRANGING) and product.inputs[0].producer:
        product = product.inputs[0].producer
    require(product.is_op("MatMul"))
    readings = [
        _Reader(facts, node.output, index).read(product) for index in range(len(facts.trials))
    ]
    require(all(reading == readings[0] for reading in readings[1:]))
    return readings[0]


class _Reader:
    """At one trial's size. The matrices' places are those of a sample of pixels, for each head."""

    def __init__(self, facts: Facts, result: Value, index: int) -> None:
        self.facts, self.result, self.index = facts, result, index
        self.trial, self.size = facts.trials[index], facts.sizes(result)[index]
        self.image, self.y, self.x = sample_pixels(*self.size)
        self.pixel = self.y * self.size.width + self.x
        self.scale = 1.0

    def read(self, product: Node) -> Reading:
        is_second = self._softmax_behind(product.inputs[0]) is None
        shares, values = product.inputs[::-1] if is_second else product.inputs
        softmax, is_swapped = self._softmax_behind(shares) or (None, False)
        if softmax is None or is_swapped != is_second:  # it must sum along the Softmax's axis
            raise Unfit
        images, self.heads, *pixels = self._shape(softmax.output)
        require([images, *pixels] == [self.size.images, *[self.size.height * self.size.width] * 2])
        logits = self._unscaled(softmax.inputs[0]).made_by("MatMul")
        if logits is None or self._shape(logits.output) != self._shape(softmax.output):
            raise Unfit
        queries, keys = logits.inputs
        inputs = [
            self._channels(self._behind_scales(queries, self._places(queries, pixels_last=False))),
            self._channels(self._behind_scales(keys, self._places(keys, pixels_last=True))),
            self._channels(self.facts.trace(values, self._places(values, is_second), self.trial)),
        ]
        self._check_result(product.output, is_second)
        require(all(n.output.dtype == np.float16 for n in (logits, softmax, product)))
        return Attention(self.heads, self.scale), inputs

    def _shape(self, value: Value) -> tuple[int, ...]:
        shape = self.trial.shapes.get(value, ())
        require(len(shape) == 4)
        return shape

    def _softmax_behind(self, value: Value) -> tuple[Node, bool] | None:
        """And whether its last two axes are swapped on the way."""
        swap = value.made_by("Transpose")
        if swap and list(swap.attrs.get("perm", ())) != [0, 1, 3, 2]:
            return None
        value = swap.inputs[0] if swap else value
        if (guard := value.made_by("Where")) and (test := guard.inputs[0].made_by("IsNaN")):
            value = test.inputs[0] if test.inputs[0] is guard.inputs[2] else value
        node = value.made_by("Softmax")
        axis = node and node.attrs.get("axis", -1 if node.graph.model.opset >= 13 else 1)
        return (node, swap is not None) if node and axis in (-1, 3) else None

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

    def _places(self, matrices: Value, pixels_last: bool) -> list[Array]:
        images, heads, *sides = self._shape(matrices)
        depth, pixels = sides if pixels_last else sides[::-1]
        require((images, heads) == (self.size.images, self.heads))
        require(pixels == self.size.height * self.size.width)
        require(depth % PACK == 0 and depth <= MOST_HEAD_CHANNELS)
        head, channel = np.divmod(np.arange(heads * depth)[:, None], depth)
        return [
            self.image,
            head,
            *((channel, self.pixel) if pixels_last else (self.pixel, channel)),
        ]

    def _behind_scales(self, value: Value, places: Places) -> Iterator[tuple[Value, Places]]:
        """As `Facts.trace`. The factors that it passes go into the scale of the logits."""
        while True:
            for value, places in self.facts.trace(value, places, self.trial):  # noqa: B020
                yield value, places
            scaled, value = value, self._unscaled(value)
            if self.trial.shapes.get(value) != self.trial.shapes[scaled] or value is scaled:
                return

    def _channels(self, ancestors: Iterable[tuple[Value, Places]]) -> Channels:
        for source, earlier in ancestors:
            if len(earlier) != 4 or not self._is_map_of_its_size(source):
                continue
            picked = np.broadcast_arrays(*earlier)[1][:, :1]
            if _are_equal(earlier, [self.image, picked, self.y, self.x]):
                channels = self.facts.channels(source)
                return tuple(channels[index] for index in picked[:, 0].tolist())
        raise Unfit

    def _is_map_of_its_size(self, value: Value) -> bool:
        sizes: list[Size] = self.facts.sizes(value) if self.facts.is_map(value) else []
        return sizes == self.facts.sizes(self.result)

    def _check_result(self, product: Value, pixels_last: bool) -> None:
        """Its heads lie side by side."""
        wanted, count = self._places(product, pixels_last), self.facts.count(self.result)
        require(len(wanted[1]) == count and len(self.trial.shapes[self.result]) == 4)
        places = [self.image, np.arange(count)[:, None], self.y, self.x]
        found = dict(self.facts.trace(self.result, places, self.trial)).get(product)
        require(found is not None and _are_equal(found, wanted))


def _are_equal(places: Places, others: Sequence[Array]) -> bool:
    return all((one == other).all() for one, other in zip(places, others, strict=True))
