"""What a comparison runs on: the user's arrays or photos, or else inputs that it makes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model, Tensors, Value
from trtsurgeon.heads import read_heads
from trtsurgeon.heads.choices import Choices, first_flag
from trtsurgeon.heads.preparing import check_told
from trtsurgeon.inputs.drawn import Guess, drawn_samples
from trtsurgeon.inputs.frames import given_frames, photo_frames
from trtsurgeon.inputs.image_inputs import find_image_inputs
from trtsurgeon.inputs.input_files import given_inputs
from trtsurgeon.inputs.samples import (
    Inputs,
    Picture,
    Sample,
    follows_the_image,
    image_samples,
    tensor_samples,
)
from trtsurgeon.lowering.profiles import ShapesLike, checked_shapes
from trtsurgeon.pipeline import FRAMES, FramePipeline, Pipeline
from trtsurgeon.runtime.tensors import Lengths, Profile

_SHORTEST_SIDE = 16


@dataclass(frozen=True)
class Source:
    photos: Sequence[Path]
    inputs: Inputs
    shapes: ShapesLike
    seed: int
    choices: Choices
    usual: dict[str, Lengths]  # the shapes that the candidate is tuned for
    profile: Profile | None  # of an engine's first input
    compared: Callable[[], int]  # the detections so far
    guess: Guess

    def samples(self, model: Model, added: Pipeline | None) -> Iterator[Sample]:
        """`added` are the steps that the candidate has around the model."""
        if own := FramePipeline.read(model.metadata):
            self._refuse_flags("does not apply to a reference that takes frames. Leave it out.")
            return self._frames(model, FRAMES, own)
        if isinstance(added, FramePipeline):
            check_told(model, added, self.choices)
            return self._frames(model, added.preparation.input, added)
        if self.photos:
            return image_samples(
                model, self.photos, self.choices, self.inputs, self.shapes, self.usual
            )
        arrays = tensor_samples(model, self.inputs, self.shapes, self.usual, self.seed)
        if self.inputs is None and _is_detector(model, added):
            sample = next(arrays)
            arrays = iter([sample])
            if drawn := self._in_place_of(model, sample.feed):
                return drawn
        self._refuse_flags("only applies with --images. Add that.")
        return arrays

    def _in_place_of(self, model: Model, noise: Tensors) -> Iterator[Sample] | None:
        """Masks and sizes follow from the image, and other inputs stay as they were generated."""
        sizes, inputs = {n: array.shape for n, array in noise.items()}, model.graph.fed_inputs
        images = find_image_inputs(inputs, sizes)
        size = (images[0].height or 0, images[0].width or 0) if images else (0, 0)
        if min(size) < _SHORTEST_SIDE:
            return None
        rest = (value for value in inputs if all(value is not i.value for i in images))
        others = {value.name: noise[value.name] for value in rest if not follows_the_image(value)}

        def prepare(pictures: Sequence[Picture]) -> Iterator[Sample]:
            return image_samples(model, pictures, self.choices, others or None, None, sizes)

        return drawn_samples(prepare, size, self.seed, self.compared, self.guess)

    def _frames(self, model: Model, image: str, pipeline: FramePipeline) -> Iterator[Sample]:
        if self.photos and (self.inputs is not None or self.shapes):
            raise BadInput(
                "An end-to-end model takes each photo at its own size. With --images, leave out "
                "--inputs and --shapes."
            )
        shape = next(value.shape for value in model.graph.inputs if value.name == image)
        frames = Value(FRAMES, "uint8", (shape[0] if shape else "batch", "height", "width", 3))
        if self.inputs is not None:
            return given_frames(pipeline, given_inputs(self.inputs, self.shapes, [frames]))
        sizes = self.usual | checked_shapes(self.shapes, "--shapes", [frames])
        batch = shape[0] if shape and isinstance(shape[0], int) else 1
        wide = pipeline.preparation.height, pipeline.preparation.width * 4 // 3  # so it is padded
        batch, height, width, _ = sizes.get(FRAMES, (batch, *wide, 3))

        def prepare(photos: Sequence[Path | Picture]) -> Iterator[Sample]:
            return photo_frames(photos, pipeline, batch, None if self.shapes else self.profile)

        if self.photos:
            return prepare(self.photos)
        return drawn_samples(prepare, (height, width), self.seed, self.compared, self.guess)

    def _refuse_flags(self, why: str) -> None:
        if self.choices.given:
            raise BadInput(f"{first_flag(self.choices.given)} {why}")


def _is_detector(model: Model, added: Pipeline | None) -> bool:
    if not any(node.is_op("Conv") for node in model.graph.nodes):
        return False
    return added is not None or any(head.field("box") for head in read_heads(model))
