"""From a region's layers to the steps of a plan."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from trtsurgeon.graph import Array
from trtsurgeon.lowering.chain import layers
from trtsurgeon.lowering.chain.layers import Channel, Channels, Layer, Map
from trtsurgeon.lowering.chain.layout import Layout
from trtsurgeon.ops.chain import Draft, steps
from trtsurgeon.ops.chain.steps import PACK, View


class Writer:
    def __init__(self, layout: Layout) -> None:
        self.draft = Draft()
        self.views: dict[Map, View] = {}
        self._places = dict(layout.places)
        self._gathered: dict[Channels, Map] = {}
        for maps in layout.buffers:
            buffer, start = self.draft.buffer(sum(map(layout.width, maps))), 0
            for each in maps:
                self.views[each] = buffer.part(start, layout.width(each))
                start += layout.width(each)

    def write(self, launch: Sequence[Layer]) -> None:
        layer, draft = launch[0], self.draft
        op, target = layer.op, self.views[layer.output]
        draft.name = " + ".join(node.label for each in launch for node in (each.node, *each.folded))
        if isinstance(op, layers.Conv):
            self._convolve(op, launch)
            return
        source, *others = map(self._in_order, layer.inputs)
        match op:
            case layers.Elementwise(operation, broadcasts, factors, activation):
                draft.elementwise(
                    *(target, source, others[0] if others else None, operation),
                    broadcasts=broadcasts,
                    scale_and_shift=factors and (_padded(factors[0]), _padded(factors[1])),
                    activation=activation,
                )
            case layers.Pool(window, reduction, pads_are_zeros, activation):
                draft.add(steps.Pool(target, source, window, reduction, pads_are_zeros, activation))
            case layers.GlobalPool(reduction):
                draft.add(steps.GlobalPool(target, source, reduction))
            case layers.Spp(kernels):
                draft.add(steps.Spp(target, source, kernels))
            case layers.Resize(factors, interpolation):
                draft.add(steps.Resize(target, source, factors, interpolation))
            case layers.Attention(heads, scale):
                draft.add(steps.Attention(target, source, others[0], others[1], heads, scale))
            case layers.Norm(centres, epsilon, factors, activation):
                norm = steps.Norm(target, source, layer.output.count, centres, epsilon, activation)
                draft.add_weighted(norm, *map(_padded, factors))
            case layers.Table(operation, rows):
                draft.table(target, source, operation, rows)
            case layers.Join(width):
                draft.add(steps.Join(target, (source, *others), width))

    def _convolve(self, op: layers.Conv, launch: Sequence[Layer]) -> None:
        read, *added = launch[0].inputs
        first, last = self.views[launch[0].output], self.views[launch[-1].output]
        target = first.part(0, last.end - first.start)
        residual = self._in_order(added[0]) if added else None
        _, strides, dilations, pads = op.window
        if op.is_dense:
            sources, columns = self._in_any_order(read)
            depth = sum(source.channels for source in sources)
            parts = [self._spread(layer, columns, depth) for layer in launch]
            filters, bias = map(np.concatenate, zip(*parts, strict=True))
            groups = 1
        else:
            sources, filters, bias = [self._in_order(read)], _padded(op.filters), _padded(op.bias)
            groups = sources[0].channels // filters.shape[1]
        if op.output_padding is None:
            self.draft.conv(
                *(target, sources, filters, bias),
                strides=strides,
                dilations=dilations,
                pads=pads,
                groups=groups,
                activation=op.activation,
                residual=residual,
                last=op.last,
            )
        else:
            self.draft.conv_transpose(
                *(target, sources, filters.swapaxes(0, 1), bias),
                strides=strides,
                pads=pads,
                output_padding=op.output_padding,
                activation=op.activation,
                residual=residual,
                last=op.last,
            )

    def _spread(self, layer: Layer, columns: Array, depth: int) -> tuple[Array, Array]:
        """Its filters and bias over the channels as they lie, with zeros for the gaps."""
        op, rows = layer.op, self._places[layer.output]
        assert isinstance(op, layers.Conv)
        given, count = op.filters.swapaxes(0, op.filter_axis), self.views[layer.output].channels
        filters = np.zeros((count, depth, *op.window.kernel), np.float32)
        if len(np.unique(columns)) == len(columns):
            filters[rows[:, None], columns] = given
        else:  # much slower, and needed only for a map that is joined to itself
            np.add.at(filters, (rows[:, None], columns), given)
        bias = np.zeros(count, np.float32)
        bias[rows] = op.bias
        return filters, bias

    def _spot(self, channel: Channel) -> View:
        """Of one channel."""
        place = int(self._places[channel.map][channel.place])
        return self.views[channel.map].part(place, 1).upsampled(channel.upsampling)

    def _in_order(self, channels: Channels) -> View:
        spots = list(map(self._spot, channels))
        view = spots[0].part(0, steps.padded(len(spots)))
        is_run = all(spot == spots[0].part(place, 1) for place, spot in enumerate(spots))
        # The rest of its last pack must be padding: others' values could overflow in a product.
        rest = range(len(spots), view.channels)
        start = view.start - self.views[channels[-1].map].start
        is_padding = not np.isin(np.add(rest, start), self._places[channels[-1].map]).any()
        if is_run and view.start % PACK == 0 and is_padding:
            return view
        return self.views[self._gather(channels)]

    def _gather(self, channels: Channels) -> Map:
        if channels not in self._gathered:
            sources, columns = self._in_any_order(channels)
            copy = self._gathered[channels] = Map(len(channels))
            self.views[copy], self._places[copy] = (
                self.draft.buffer(copy.count),
                np.arange(copy.count),
            )
            reader, self.draft.name = self.draft.name, f"{self.draft.name}: copy of its input"
            self.draft.gather(self.views[copy], sources, _padded(columns, -1).tolist())
            self.draft.name = reader
        return self._gathered[channels]

    def _in_any_order(self, channels: Channels) -> tuple[list[View], Array]:
        """Views that hold the channels, and the place of each among theirs."""
        spots = list(map(self._spot, channels))
        runs = self._runs(spots)
        starts = np.cumsum([0, *(run.channels for run in runs)]).tolist()
        holders = [next(i for i, run in enumerate(runs) if _holds(run, spot)) for spot in spots]
        if len(runs) <= steps.MOST_SOURCES:
            pairs = zip(holders, spots, strict=True)
            return runs, np.array([starts[i] + spot.start - runs[i].start for i, spot in pairs])
        pairs_first = zip(channels, holders, strict=True)
        first = tuple(dict.fromkeys(c for c, i in pairs_first if i < steps.MOST_SOURCES))
        copies = dict(zip(first, self._gather(first).whole, strict=True))
        return self._in_any_order(tuple(copies.get(channel, channel) for channel in channels))

    def _runs(self, spots: Sequence[View]) -> list[View]:
        """Of whole packs. While they are too many, the nearest are joined across their gap."""
        packs = {spot._replace(start=spot.start // PACK * PACK, channels=PACK) for spot in spots}
        runs = sorted(packs, key=lambda pack: (pack.buffer, pack.upsampling, pack.start))
        gaps = sorted(
            (right.start - left.end, index)
            for index, (left, right) in enumerate(pairwise(runs))
            if (left.buffer, left.upsampling) == (right.buffer, right.upsampling)
        )
        bridged: set[int] = set()
        for gap, index in gaps:
            is_needed = len(runs) - len(bridged) > steps.MOST_SOURCES
            if not gap or (is_needed and self._is_written(runs[index].part(PACK, gap))):
                bridged.add(index)
        joined = [runs[0]]
        for index, run in enumerate(runs[1:]):
            if index in bridged:
                joined[-1] = joined[-1].part(0, run.end - joined[-1].start)
            else:
                joined.append(run)
        return joined

    def _is_written(self, view: View) -> bool:
        targets = filter(None, map(steps.writes, self.draft.steps))
        parts = (
            min(t.end, view.end) - max(t.start, view.start) for t in targets if t.overlaps(view)
        )
        return sum(parts) == view.channels


def _holds(run: View, spot: View) -> bool:
    return run.upsampling == spot.upsampling and run.overlaps(spot)


def _padded(rows: Array, filling: int = 0) -> Array:
    """To whole packs."""
    widths = [(0, -len(rows) % PACK), *[(0, 0)] * (rows.ndim - 1)]
    return np.pad(rows, widths, constant_values=filling)
