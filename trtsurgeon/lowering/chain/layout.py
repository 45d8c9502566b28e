"""Where each map's channels lie in the chain's buffers.

Steps read and write whole packs of channels. A dense convolution takes its channels in any order
and with gaps, since its filters can be rearranged to fit. Other steps need them in order.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trtsurgeon.graph import Array
from trtsurgeon.lowering.chain.layers import Channels, Conv, Layer, Map, maps_of
from trtsurgeon.lowering.chain.regions import Region
from trtsurgeon.ops.chain.steps import MOST_CHANNELS, PACK, padded


@dataclass(frozen=True)
class Layout:
    places: dict[Map, Array]  # of each channel, from the start of its map
    buffers: list[list[Map]]  # side by side
    launches: list[list[Layer]]  # several are convolutions that run as one

    def width(self, each: Map) -> int:
        return padded(int(self.places[each].max()) + 1)


def lay_out(region: Region) -> Layout:
    made = [layer.output for layer in region.layers]
    places = {each: np.arange(each.count) for each in (*region.inputs, *made)}
    layout = Layout(places | _rearranged(region), [], [])
    # A border costs no copy if it is a whole buffer.
    rows = _Rows(layout, alone={*region.inputs, *region.outputs})

    latest: dict[object, list[Layer]] = {}
    for layer in region.layers:
        key = _kinship(layer) or layer
        if key in latest and rows.join(latest[key][-1].output, layer.output):
            latest[key].append(layer)
        else:
            latest[key] = [layer]
            layout.launches.append(latest[key])

    age = {each: place for place, each in enumerate(places)}
    reads = [
        (layer.takes_any_order(index), channels)
        for layer in region.layers
        for index, channels in enumerate(layer.inputs)
    ]
    for any_order, channels in sorted(reads, key=lambda read: read[0]):
        # Maps that lie side by side in a buffer have one size.
        maps = maps_of(tuple(channel for channel in channels if channel.upsampling == 1))
        for left, right in pairwise(sorted(maps, key=age.__getitem__) if any_order else maps):
            rows.join(left, right)
    layout.buffers.extend(rows.all())
    return layout


def _is_plain_conv(layer: Layer) -> bool:
    """Its filters can come in any order."""
    return layer.takes_any_order(0) and len(layer.inputs) == 1


def _kinship(layer: Layer) -> object:
    """What convolutions share that can run as one."""
    op = layer.op
    if not isinstance(op, Conv) or not _is_plain_conv(layer) or op.output_padding is not None:
        return None
    return layer.inputs[0], op.window, op.activation, op.last


def _rearranged(region: Region) -> dict[Map, Array]:
    """A convolution writes its channels as the steps that need an order will read them."""
    wanted: dict[Map, dict[Channels, None]] = defaultdict(dict)
    for layer in region.layers:
        for index, channels in enumerate(layer.inputs):
            if not layer.takes_any_order(index) and len(maps_of(channels)) == 1:
                wanted[channels[0].map][channels] = None
    found = {}
    for layer in filter(_is_plain_conv, region.layers):
        output = layer.output
        parts = sorted([channel.place for channel in part] for part in wanted[output])
        taken = [place for part in parts for place in part]
        if output in region.outputs or len(set(taken)) < len(taken) or all(map(_is_packs, parts)):
            continue
        places, start = np.empty(output.count, np.int64), 0
        for part in (*parts, sorted(set(range(output.count)) - set(taken))):
            places[part] = start + np.arange(len(part))
            start += padded(len(part))
        if start <= MOST_CHANNELS:
            found[output] = places
    return found


def _is_packs(places: list[int]) -> bool:
    is_run = places == list(range(places[0], places[0] + len(places)))
    return is_run and places[0] % PACK == len(places) % PACK == 0


class _Rows:
    """Maps that share a buffer, in their order."""

    def __init__(self, layout: Layout, alone: set[Map]) -> None:
        self._layout, self._alone = layout, alone
        self._rows = {each: [each] for each in layout.places}

    def join(self, left: Map, right: Map) -> bool:
        first, second = self._rows[left], self._rows[right]
        are_ends = first is not second and first[-1] is left and second[0] is right
        if not are_ends or not self._alone.isdisjoint((left, right)):
            return False
        if sum(map(self._layout.width, first + second)) > MOST_CHANNELS:
            return False
        first += second
        self._rows |= dict.fromkeys(second, first)
        return True

    def all(self) -> list[list[Map]]:
        return [row for each, row in self._rows.items() if row[0] is each]
