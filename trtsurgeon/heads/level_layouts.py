"""How a library lays out an undecoded head, and the readings of some maps that fit a layout."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, permutations, product
from typing import Literal, NamedTuple

from trtsurgeon.heads.level_maps import Run, Traced
from trtsurgeon.ops.levels import MOST_LEVELS
from trtsurgeon.pipeline.levels import Coding, Level, Levels, Plane

# A "box" has all four values; a "step" to the centre and a "size" have two each.
Part = Literal["score", "objectness", "box", "step", "size", "keypoints"]
_WIDTHS: Mapping[Part, int] = {"objectness": 1, "step": 2, "size": 2}


@dataclass(frozen=True)
class LevelLayout:
    """Each level has a map for each part, in any order, or one map with all in this order."""

    coding: Coding
    parts: tuple[Part, ...]
    bins: tuple[int, ...] = (1,)  # each of these may be the case, and so for the anchors
    anchors: tuple[int, ...] = (1,)  # for each cell
    classes: int | None = None  # None for any number
    keypoints: Sequence[int] = ()  # how many it may have; in a further map, unless they are a part
    strides: tuple[int, ...] | None = None  # None for any
    y_first: bool = False
    published_anchors: str = ""  # of a squashed coding, as --anchors takes them
    ignores_lone_class: bool = False  # with one class, the objectness alone is the score
    is_common: bool = False  # other detectors have such maps too, so they show no library


class _Slot(NamedTuple):
    """Where a part lies in each level's runs."""

    run: int
    first: int
    anchor_step: int
    width: int


class _Unfit(Exception):
    pass


def runs_by_stride(runs: Sequence[Run], size: tuple[int, int]) -> dict[int, list[Run]]:
    """The finest level first, and its narrowest run.

    Empty unless each map is the input's size over a power of two.
    """
    levels = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.width, run.is_squashed)):
        stride = 2 ** round(math.log2(max(size) / max(run.cells)))
        errors = (abs(side / stride - cells) for side, cells in zip(size, run.cells, strict=True))
        if stride < 2 or max(errors) >= 1:
            return {}
        levels[stride].append(run)
    forms = {tuple((run.width, run.holds_logits) for run in level) for level in levels.values()}
    is_even = all(len({run.cells for run in level}) == 1 for level in levels.values())
    return dict(sorted(levels.items())) if len(forms) == 1 and is_even else {}


def readings(
    layout: LevelLayout, traced: Traced, outputs: Sequence[str], size: tuple[int, int]
) -> Iterator[Levels]:
    """The library's own order of parts comes first. Each anchor has the size of a cell."""
    by_stride = runs_by_stride(traced.runs, size)
    if not by_stride or layout.strides not in (None, tuple(by_stride)):
        return
    widths = [run.width for run in next(iter(by_stride.values()))]
    for anchors, bins in product(layout.anchors, layout.bins):
        if anchors * len(by_stride) > MOST_LEVELS or any(width % anchors for width in widths):
            continue
        for slots in _slots(layout, bins, [width // anchors for width in widths]):
            coding = replace(layout.coding, bins=bins)
            try:
                levels = tuple(
                    _level(layout, coding, slots, runs, stride, anchor)
                    for (stride, runs), anchor in product(by_stride.items(), range(anchors))
                )
            except _Unfit:
                continue
            points = slots["keypoints"].width // coding.keypoint_width if levels[0].keypoints else 0
            classes = slots["score"].width
            yield Levels(tuple(outputs), traced.image_values, coding, classes, points, levels)


def _slots(layout: LevelLayout, bins: int, widths: Sequence[int]) -> Iterator[dict[Part, _Slot]]:
    """`widths` are those of each run, for one anchor."""
    fixed = {**_WIDTHS, "box": 4 * bins}
    if "keypoints" in layout.parts:
        fixed["keypoints"] = layout.keypoints[0] * layout.coding.keypoint_width

    def fits(part: Part, width: int) -> bool:
        if part == "keypoints":
            points, rest = divmod(width, layout.coding.keypoint_width)
            return points in layout.keypoints and not rest
        return width == fixed[part] if part in fixed else 0 < width == (layout.classes or width)

    parts = list(dict[Part, None].fromkeys((*layout.parts, "keypoints")))
    if len(widths) == 1:
        classes = widths[0] - sum(fixed.get(part, 0) for part in layout.parts)
        own = [fixed.get(part, classes) for part in layout.parts]
        places = zip(layout.parts, accumulate([0, *own]), own, strict=False)
        if fits("score", classes):
            yield {part: _Slot(0, first, widths[0], width) for part, first, width in places}
    elif len(layout.parts) <= len(widths) <= len(parts):
        for order in permutations(parts[: len(widths)]):
            if all(map(fits, order, widths)):
                yield {part: _Slot(n, 0, widths[n], widths[n]) for n, part in enumerate(order)}


def _level(
    layout: LevelLayout,
    coding: Coding,
    slots: Mapping[Part, _Slot],
    runs: Sequence[Run],
    stride: int,
    anchor: int,
) -> Level:
    def plane(part: Part, skipped: int = 0, width: int | None = None) -> Plane:
        slot = slots[part]
        run, first = runs[slot.run], slot.first + anchor * slot.anchor_step + skipped
        starts = run.starts[first : first + (width or slot.width)]
        step = starts[1] - starts[0] if starts[1:] else 0
        is_chance = part in ("score", "objectness") or (part, coding.box) == ("box", "squashed")
        may_be_computed = part == "score" and "objectness" not in slots and not run.is_squashed
        if (
            starts != tuple(starts[0] + step * n for n in range(len(starts)))
            or (run.is_squashed and not is_chance)
            or not (run.holds_logits or may_be_computed)
            or (run.is_masked and not coding.peaks)
        ):
            raise _Unfit
        needs_sigmoid = is_chance and run.holds_logits and not run.is_squashed
        return Plane(run.output, starts[0], step, run.cell_step, int(needs_sigmoid))

    if "box" in slots:
        box = tuple(plane("box", side * coding.bins, coding.bins) for side in range(4))
    else:
        axes = (1, 0) if layout.y_first else (0, 1)
        halves: tuple[Part, ...] = ("step", "size")
        box = tuple(plane(part, axis, 1) for part, axis in product(halves, axes))
    scores, objectness = plane("score"), plane("objectness") if "objectness" in slots else None
    if objectness and layout.ignores_lone_class and slots["score"].width == 1:
        scores, objectness = objectness, None
    keypoints = plane("keypoints") if "keypoints" in slots else None
    return Level(*runs[0].cells, stride, (stride, stride), scores, objectness, box, keypoints)
