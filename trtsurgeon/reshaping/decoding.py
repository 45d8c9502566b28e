"""Where two sizes meet: a cell that exists at both must decode alike from the same maps.

Running the decoding also shows the boxes' unit. Normalized ones are rescaled to the new size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trtsurgeon.graph import Array, Builder, Node, Value
from trtsurgeon.graph.evaluate import ELEMENTWISE, MOVES
from trtsurgeon.graph.probing import Probe, ProbeFailed
from trtsurgeon.reshaping.axes import (
    Factor,
    Layout,
    NotUnderstood,
    new_length,
    old_length,
    shared_cells,
    varies,
)
from trtsurgeon.reshaping.fractions import Fraction, fractions
from trtsurgeon.reshaping.refusals import naming
from trtsurgeon.reshaping.walk import Walk

_SLACK = 0.3  # of a grid's span: a side that the stride does not divide has a cell more
_ROUNDING = 16  # in units of the last place of the largest value
_NO_BOX = "gives normalized coordinates that are not the four columns of a box"


@dataclass(frozen=True)
class Decoding:
    """The original's way from its last layers to `end`, the last tensor that has all cells."""

    walk: Walk
    end: Value
    maps: dict[Value, Array]  # random
    decoded: Array
    scales: Array  # what takes `end` from the old size's unit to the new one's

    @classmethod
    def of(cls, walk: Walk, end: Value) -> Decoding:
        has_grids = walk.meaning(walk.layouts).follows
        if has_grids and any(level.old == 1 < level.new for level in walk.levels.values()):
            raise NotUnderstood("decodes a map of one cell, which does not show its grid")
        random = np.random.default_rng(0)
        maps = {
            value: random.uniform(0.5, 1, value.static_shape).astype(value.dtype)
            for value in _sources(walk, end)
            if value in walk.meanings
        }
        level = {value: np.ones_like(array) for value, array in maps.items()}
        decoded, grid = _run(walk, end, maps, level)
        decoding = cls(walk, end, maps, decoded, np.ones(()))
        if not walk.meanings[end].follows or np.isnan(scales := _scales(walk, end, grid)).all():
            return decoding
        return replace(decoding, scales=decoding._with_sides(scales))

    def check(self) -> None:
        """After the edits."""
        if self.walk.moves_boxes:
            return
        maps = {}
        for value, old in self.maps.items():
            layout = self.walk.layout(value)
            maps[value] = np.ones([new_length(axis) for axis in layout], old.dtype)
            before, after = _shared(layout)
            maps[value][after] = old[before]
        before, after = _shared(self.walk.layout(self.end))
        expected, found = self.decoded[before], _run(self.walk, self.end, maps)[0][after]
        unit = np.finfo(found.dtype).eps if self.end.is_float else 0
        expected, found = expected.astype(np.float64), found.astype(np.float64)
        peak = np.abs(expected).max(initial=0, where=np.isfinite(expected))
        if not np.allclose(found, expected, 0, _ROUNDING * unit * peak, equal_nan=True):
            raise NotUnderstood("would decode the cells that both sizes have differently")

    def rescale(self) -> None:
        if (self.scales != 1).any():
            assert self.end.producer is not None
            b, readers = Builder.replacing(self.end.producer), _last_readers(self.walk, self.end)
            b.replace(self.end, b.op("Mul", self.end, self.scales.astype(self.end.dtype)), readers)

    def _with_sides(self, scales: Array) -> Array:
        """A width and a height rise with no cell. They go with the two columns before them, if a
        factor shows that they are shares too."""
        walk, (place, row) = self.walk, _box_columns(scales)
        is_side = np.isnan(row) & np.isin(np.arange(len(row)), (2, 3))
        row[2:4] = np.where(is_side[2:4], row[:2], row[2:4])
        if (is_side & ~self._scaled(place, lambda each: each.shows_size(walk))).any():
            raise NotUnderstood(_NO_BOX)
        if (np.isnan(row) & self._scaled(place, lambda each: each.shrinks)).any():
            raise NotUnderstood("has further columns that may be shares of the size")
        y, x = walk.sides.values()
        for side in (y, x) if y.old != x.old else ():
            divided = self._scaled(place, partial(Fraction.divides_by, sides=[side]))
            row[is_side & divided] = side.old / side.new  # the height may come first
        shape = [-1 if at == place else 1 for at in range(scales.ndim)]
        return np.where(np.isnan(row), 1, row).reshape(shape)

    def _scaled(self, place: int, chosen: Callable[[Fraction], Array]) -> Array:
        """Which columns along this axis change with the chosen entries of the fractions."""
        feed = dict(self.maps)
        for each in fractions(self.walk, [self.end]):
            content = np.asarray(self.walk.content(each.constant))
            feed[each.constant] = np.where(chosen(each), content * 2, content).astype(content.dtype)
        (changed,) = _run(self.walk, self.end, feed)
        differs = ~np.isclose(changed, self.decoded, 1e-2, 0, equal_nan=True)
        return np.asarray(differs.any(tuple(at for at in range(differs.ndim) if at != place)))


def require_no_shares_without_grid(walk: Walk) -> None:
    """Only a grid shows a unit."""
    with_grid = {end for end in ends(walk) if walk.meanings[end].follows}
    for fraction in fractions(walk, walk.model.graph.outputs, with_grid):
        meaning = walk.meaning(fraction.node.outputs)
        if not (meaning.follows or meaning.counted):
            with naming(walk, fraction.node):
                raise NotUnderstood(
                    f"scales by {fraction.factors[fraction.shrinks].min():.3g}, which may be a "
                    "share of the size, and no grid shows its unit"
                )


def ends(walk: Walk) -> Iterator[Value]:
    """The outputs that have all cells, and the coordinates that cells are selected from."""
    sink = walk.model.graph.sink
    for value in walk.layouts:
        readers = _last_readers(walk, value)
        if value.producer and (sink in readers or (readers and walk.meanings[value].follows)):
            yield value


def _last_readers(walk: Walk, value: Value) -> list[Node]:
    return [node for node in value.consumers if walk.layouts.keys().isdisjoint(node.outputs)]


def _sources(walk: Walk, end: Value) -> list[Value]:
    """The maps and the stored tables that a decoding reads."""
    sources, seen, pending = [], {end}, [end]
    while pending:
        node = (value := pending.pop()).producer
        is_layer = value in walk.meanings and not walk.meanings[value].follows
        if value.constant is not None:
            continue
        if node is None or value.stored or (is_layer and node.kind not in MOVES | ELEMENTWISE):
            sources.append(value)
        else:
            pending += [each for each in node.reads() if each not in seen]
            seen.update(pending)
    return sources


def _run(walk: Walk, end: Value, *feeds: dict[Value, Array]) -> list[Array]:
    if end in feeds[0]:
        return [feed[end] for feed in feeds]
    tables = [value for value in _sources(walk, end) if value not in feeds[0]]
    contents = [np.asarray(walk.model.content(table)) for table in tables]
    try:
        probe = Probe([*feeds[0], *tables], [end])
        return [probe.run(*feed.values(), *contents)[0] for feed in feeds]
    except ProbeFailed as error:
        raise NotUnderstood(f"ends a decoding that cannot be checked: {error}") from error


def _shared(layout: Layout) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    before, after = zip(*map(shared_cells, layout), strict=True) if layout else ((), ())
    return np.ix_(*before), np.ix_(*after)


def _scales(walk: Walk, end: Value, grid: Array) -> Array:
    """From the decoding of level maps, in which a coordinate rises with its cell alone.

    NaN for each column that is no normalized coordinate.
    """
    layout = walk.layout(end)
    plain = [place for place, axis in enumerate(layout) if not varies(axis)]
    first, factors = _first_level(grid.astype(np.float64), layout)
    scales = np.full([old_length(layout[place]) for place in plain], np.nan)
    for place, factor in factors.items():
        side = walk.sides[factor.kind]
        steps = np.abs(np.diff(first, axis=place))
        steps = np.median(steps, [at for at in range(first.ndim) if at >= len(plain)])
        is_share, in_pixels = (
            abs(steps * factor.old / span - 1) < _SLACK for span in (1, side.old)
        )
        if not (is_share | in_pixels | (steps == 0) | (steps == 1)).all():
            raise NotUnderstood("gives coordinates that are neither pixels nor shares of the size")
        scales[is_share & (steps != 1)] = side.old / side.new
    return np.expand_dims(scales, [place for place, axis in enumerate(layout) if varies(axis)])


def _first_level(grid: Array, layout: Layout) -> tuple[Array, dict[int, Factor]]:
    """Its cells, with the fixed axes in front, and where its rows and columns then are."""
    order = sorted(range(len(layout)), key=lambda place: varies(layout[place]))
    grid, place = grid.transpose(order), sum(not varies(axis) for axis in layout)
    pending = [factor for at in order[place:] for factor in layout[at]]
    grid, factors = grid.reshape(*grid.shape[:place], -1), {}
    while pending:
        factor, rest = pending.pop(0), grid.shape[:-1]
        grid = grid.reshape(*rest, factor.old, -1)
        if factor.kind == "joined":
            grid = grid[..., : old_length(factor.parts[0]), :].reshape(*rest, -1)
            pending[:0] = factor.parts[0]
        elif factor.kind in ("y", "x") and factor.old > 1:
            factors[len(rest)] = factor
    return grid, factors


def _box_columns(scales: Array) -> tuple[int, Array]:
    """The axis whose columns begin with a box, and their scales."""
    for place in reversed([at for at in range(scales.ndim) if scales.shape[at] >= 4]):
        rows = np.moveaxis(scales, place, -1).reshape(-1, scales.shape[place])
        if not np.isnan(rows[0, :2]).any() and all(np.array_equal(r, rows[0], True) for r in rows):
            return place, rows[0].copy()
    raise NotUnderstood(_NO_BOX)
