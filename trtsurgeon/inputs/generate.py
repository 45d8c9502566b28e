"""Random inputs that suit what the model does with them: boxes that overlap, indices in range."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Model, Node, Value
from trtsurgeon.graph.neighbours import reach
from trtsurgeon.lowering.precision.half_region import is_dense
from trtsurgeon.lowering.profiles import typical_shape
from trtsurgeon.runtime.tensors import Lengths

_OPEN_LENGTH = 256
_CANVAS = 640.0
_ROLES = {
    "NonMaxSuppression": ("boxes", "scores", "limit", "iou", "threshold"),
    "RoiAlign": ("", "rois", "images"),
}


@cache
def trial_picture() -> Array:
    """What a model is run on before the reading of its head is believed."""
    from trtsurgeon.inputs.scenes import scenes  # Pillow is slow to import

    return next(scenes())


def generate_inputs(model: Model, shapes: Mapping[str, Lengths], seed: int) -> dict[str, Array]:
    """The model must hold no plugin nodes."""
    random = np.random.default_rng(seed)
    inputs = model.graph.fed_inputs
    lengths: dict[object, int] = {}
    for value in sorted(inputs, key=lambda value: value.name not in shapes):
        if value.dtype is None or (value.shape is None and value.name not in shapes):
            raise BadInput(
                f"The model does not declare the input '{value.name}' fully. Pass it with --inputs."
            )
        guess = shapes.get(value.name) or typical_shape(value, _OPEN_LENGTH)
        for dim, length in zip(value.shape or (), guess, strict=False):
            lengths.setdefault(dim, length)
    uses = _uses(model)
    feed = {}
    for value in inputs:
        shape = shapes.get(value.name) or tuple(lengths[dim] for dim in value.shape or ())
        feed[value.name] = np.asarray(
            _draw(random, value, shape, uses[value], lengths), value.dtype
        )
    return feed


def _uses(model: Model) -> dict[Value, dict[str, Node]]:
    """For each value, the NMS and RoiAlign operands that it flows into short of a dense layer."""
    uses: dict[Value, dict[str, Node]] = defaultdict(dict)
    for node in model.graph.walk():
        for role, operand in zip(_ROLES.get(node.kind, ()), node.inputs, strict=False):
            for value in {operand} | reach([operand], _sources) if role else ():
                uses[value][role] = node
    return uses


def _sources(value: Value) -> list[Value]:
    node = value.producer
    if node is None or is_dense(node) or node.is_op("Shape", "NonZero", "NonMaxSuppression"):
        return []
    return node.reads()


def _draw(
    random: np.random.Generator,
    value: Value,
    shape: Lengths,
    roles: dict[str, Node],
    lengths: dict[object, int],
) -> Array:
    pooling = roles.get("rois") or roles.get("images")
    maps = [lengths.get(dim, dim) for dim in (pooling.inputs[0].shape or ())] if pooling else []
    images = maps[0] if maps and isinstance(maps[0], int) else 1
    is_image = len(shape) == 4 and bool({shape[1], shape[3]} & {3})
    if is_image and value.dtype == np.uint8:
        return random.integers(0, 256, shape, np.uint8)
    if not value.is_float:
        if "limit" in roles:
            return np.full(shape, 100)
        return random.integers(0, images if "images" in roles else 4 if roles else 2, shape)
    if "iou" in roles or "threshold" in roles:
        return np.full(shape, 0.5 if "iou" in roles else 0.25)
    canvas = np.array([_CANVAS, _CANVAS])
    if pooling and len(maps) == 4 and all(isinstance(side, int) for side in maps[2:]):
        canvas = np.array(maps[:1:-1]) / (pooling.attrs.get("spatial_scale", 1.0) or 1.0)
    if shape[-1:] == (5,) and {"rois", "images"} <= set(roles):
        indices = random.integers(0, images, (*shape[:-1], 1))
        return np.concatenate([indices, _boxes(random, shape[:-1], canvas, centred=False)], -1)
    if shape[-1:] == (4,) and (pooling or "boxes" in roles):
        centred = "boxes" in roles and bool(roles["boxes"].attrs.get("center_point_box"))
        return _boxes(random, shape[:-1], canvas, centred)
    # Images and scores lie in [0, 1). Feature maps need both signs to try a LeakyRelu or a pad.
    return random.random(shape) if roles or is_image else random.standard_normal(shape)


def _boxes(random: np.random.Generator, shape: Lengths, canvas: Array, centred: bool) -> Array:
    """Boxes of all sizes in clusters, so that some suppress others."""
    count = int(np.prod(shape))
    objects = count // 4 + 1
    sides = canvas * np.exp(random.uniform(-3.5, -0.1, (objects, 1)))
    centres = sides / 2 + random.random((objects, 2)) * (canvas - sides)
    which = random.integers(0, objects, count)
    sides, centres = (
        sides[which] * random.uniform(0.8, 1.1, (count, 2)),
        centres[which] + sides[which] * random.uniform(-0.1, 0.1, (count, 2)),
    )
    parts = (
        [centres, sides] if centred else [np.maximum(centres - sides / 2, 0), centres + sides / 2]
    )
    return np.concatenate(parts, -1).reshape(*shape, 4)
