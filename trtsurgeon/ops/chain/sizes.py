"""The size of each buffer's maps, which follows from those of the inputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from trtsurgeon.ops.chain import steps
from trtsurgeon.ops.chain.steps import Step, View

Size = tuple[int | None, ...]  # height and width, or an input's whole shape


def buffer_sizes(plan: Iterable[Step], shapes: Sequence[Size]) -> dict[int, Size]:
    sizes: dict[int, Size] = {}
    for step in plan:
        if isinstance(step, steps.Stores) or step.target.buffer in sizes:
            continue
        source: Size
        if isinstance(step, steps.LoadFrames):
            source = step.letterbox.height, step.letterbox.width
        elif isinstance(step, steps.Load):
            source = shapes[step.input][2:]
        elif isinstance(step, steps.LoadTokens):
            source = shapes[step.input][1], 1
        elif isinstance(step, steps.Join):
            count = pixels(step.sources, sizes)
            source = count and count // step.width, step.width
        else:
            source = view_size(steps.reads(step)[0], sizes)
        sizes[step.target.buffer] = tuple(_length(step, *pair) for pair in enumerate(source))
    return sizes


def view_size(view: View, sizes: dict[int, Size]) -> Size:
    return tuple(length and length * view.upsampling for length in sizes[view.buffer])


def pixels(views: Iterable[View], sizes: dict[int, Size]) -> int | None:
    areas = [math.prod(length or 0 for length in view_size(view, sizes)) for view in views]
    return sum(areas) if all(areas) else None


def _length(step: Step, axis: int, length: int | None) -> int | None:
    if isinstance(step, steps.GlobalPool):
        return 1
    if length is None:
        return None
    if isinstance(step, steps.Load | steps.LoadFrames) and step.blocks:
        return (length + sum(step.pads[axis::2])) // 2
    if isinstance(step, steps.Resize):
        return length * step.factors[axis]
    if isinstance(step, steps.Conv | steps.Depthwise | steps.Pool):
        length = (length + step.window.growth(axis)) // step.window.strides[axis]
    if isinstance(step, steps.Conv):
        return length * step.upscale[axis] - sum(step.crop[axis::2])
    return length
