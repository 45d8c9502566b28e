"""What a network takes: its image, and inputs that never change."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model, Tensors, Value
from trtsurgeon.graph.inference import analyse
from trtsurgeon.heads.metadata import Declared
from trtsurgeon.heads.other_inputs import fixed_input
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.pipeline import FixedInput, Preparation

_USUAL_STRIDES, _USUAL_SIZE = (32, 64, 128), (640, 640)
_PLACEHOLDER = 32  # no detector is meant to run at a side of one coarsest cell


@dataclass(frozen=True)
class NetworkInputs:
    image: Value
    height: int
    width: int
    channels_last: bool
    fixed: tuple[FixedInput, ...]

    @property
    def batch(self) -> int:
        """The least that it takes."""
        length = (self.image.shape or ())[0]
        return length if isinstance(length, int) else 1

    @property
    def pairs(self) -> list[FixedInput]:
        """The sizes and scales among its further inputs."""
        return [fixed for fixed in self.fixed if fixed.shape == (2,)]

    @property
    def blank(self) -> Preparation:
        """With what the input settles, and nothing chosen yet."""
        name, dtype = self.image.name, str(np.dtype(self.image.dtype))
        return Preparation(
            name, self.height, self.width, "stretch", channels_last=self.channels_last, dtype=dtype
        )

    def blank_feed(self) -> Tensors:
        sides = self.height, self.width
        shape = (self.batch, *sides, 3) if self.channels_last else (self.batch, 3, *sides)
        feed = {fixed.name: fixed.array(self.batch) for fixed in self.fixed}
        return feed | {self.image.name: np.zeros(shape, self.image.dtype)}


def settle_inputs(
    model: Model, size: tuple[int, int] | None, otherwise: tuple[int, int] | None = None
) -> NetworkInputs:
    """Finds the image, and fixes its size in the model if that is open.

    `size` goes before the metadata's, and `otherwise` after it.
    """
    inputs = model.graph.fed_inputs
    images = [v for v in inputs if v.shape and v.rank == 4 and 3 in (v.shape[1], v.shape[3])]
    if len(images) != 1 or not np.can_cast(np.uint8, np.dtype(images[0].dtype)):
        listed = ", ".join(f"'{v.name}' {v.dtype} {list(v.shape or ())}" for v in inputs)
        raise BadInput.of(
            f"The model takes {listed}, and not one image of [B,3,H,W] or [B,H,W,3].",
            "Export it with such an input, as floats or as uint8.",
        )
    (image,) = images
    shape = [n if isinstance(n, int) else None for n in image.shape or ()]
    channels_last = shape[1] != 3
    sides = slice(1, 3) if channels_last else slice(2, 4)
    height, width = _size(
        image, shape[sides], size, Declared.read(model.metadata).size or otherwise
    )
    if None in shape[sides]:
        if size:
            _check_size(model, image, channels_last, size, shape[sides])
        declared = list(image.shape or ())
        declared[sides] = height, width
        assert image.declared is not None
        element = image.declared.type.tensor_type.elem_type
        image.declared.type.CopyFrom(helper.make_tensor_type_proto(element, declared))
        analyse(model.graph)
    return _at_size(model, image, channels_last, height, width)


def has_placeholder_size(model: Model) -> bool:
    shapes = (value.static_shape for value in model.graph.fed_inputs if value.rank == 4)
    return any(shape and max(shape[1:]) <= _PLACEHOLDER for shape in shapes)


def _at_size(
    model: Model, image: Value, channels_last: bool, height: int, width: int
) -> NetworkInputs:
    others = (value for value in model.graph.fed_inputs if value is not image)
    fixed = tuple(_fixed(value, height, width) for value in others)
    return NetworkInputs(image, height, width, channels_last, fixed)


def _check_size(
    model: Model, image: Value, channels_last: bool, size: tuple[int, int], own: list[int | None]
) -> None:
    """A network that joins its levels takes only multiples of its largest stride."""
    rounded = [(-(-size[0] // n) * n, -(-size[1] // n) * n) for n in _USUAL_STRIDES]
    others = [*rounded, Declared.read(model.metadata).size or _USUAL_SIZE]
    others = [(own[0] or height, own[1] or width) for height, width in others]
    working = None
    # The trial reports a model that onnxruntime runs at no size.
    with suppress(BadInput):
        run = on_cpu(model, "the model")
        for each in dict.fromkeys([size, *others]):
            with suppress(BadInput):
                run(_at_size(model, image, channels_last, *each).blank_feed())
                working = each
                break
    if working not in (None, size):
        raise BadInput.of(
            "The model does not run at {}x{}.".format(*size),
            "Use --input-size {}x{}. Frames of any size are fitted to that.".format(*working or ()),
        )


def _size(
    image: Value,
    own: list[int | None],
    given: tuple[int, int] | None,
    declared: tuple[int, int] | None,
) -> tuple[int, int]:
    wanted = given or declared or (None, None)
    height, width = (side or other for side, other in zip(own, wanted, strict=True))
    if height is None or width is None:
        raise BadInput.of(
            f"The size of '{image.name}' is dynamic, and the model's metadata names none.",
            "Add the size to run it at, such as --input-size 640x640. A model that stretches its "
            "frames, as a DETR does, is best at a size with their aspect.",
        )
    if given not in (None, (height, width)):
        raise BadInput.of(
            f"'{image.name}' is fixed at {'x'.join(str(side or '?') for side in own)}.",
            "Leave out --input-size, or change the model first, with `trtsurgeon replace MODEL "
            "--input-size {}x{}`.".format(*given or ()),
        )
    return height, width


def _fixed(value: Value, height: int, width: int) -> FixedInput:
    if fixed := fixed_input(value, height, width):
        return replace(fixed, is_shared=(value.shape or ())[0] == 1)
    raise BadInput.of(
        f"Besides its image the model takes '{value.name}', which a frame does not give.",
        "Export it with the image as its only input.",
    )
