"""What a comparison runs on: the user's arrays or photos, or else inputs that it makes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from trtsurgeon.compare.candidates import Candidate
from trtsurgeon.compare.reference import Reference
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Tensors
from trtsurgeon.heads import read_heads
from trtsurgeon.heads.choices import Choices, first_flag
from trtsurgeon.heads.network_inputs import fixed_input
from trtsurgeon.heads.preparing import check_told
from trtsurgeon.inputs.frames import photo_frames, tensor_frames
from trtsurgeon.inputs.image_inputs import find_image_inputs
from trtsurgeon.inputs.samples import Inputs, Picture, Sample, image_samples, tensor_samples
from trtsurgeon.lowering.profiles import Lengths, ShapesLike
from trtsurgeon.pipeline import FRAMES

_SHORTEST_SIDE = 16


@dataclass(frozen=True)
class Source:
    """The flags that say what to run on."""

    photos: Sequence[Path]
    inputs: Inputs
    shapes: ShapesLike
    seed: int
    choices: Choices


def samples(
    truth: Reference,
    side: Candidate,
    source: Source,
    usual: Mapping[str, Lengths],
    detections: Callable[[], int],
) -> Iterator[Sample]:
    """`usual` are the shapes that the candidate is for. `detections` counts those compared."""
    from trtsurgeon.compare.drawn import drawn_samples  # Pillow is slow to import

    model, pipeline, choices = truth.model, truth.frames, source.choices
    given = source.inputs, source.shapes, dict(usual), source.seed
    if pipeline is None and source.photos:
        return image_samples(model, source.photos, choices, source.inputs, source.shapes, usual)
    if pipeline is None:
        arrays = tensor_samples(model, *given)
        if source.inputs is not None or not _is_detector(truth):
            _refuse(choices, "only applies with --images. Add that.")
            return arrays
        noise = next(arrays).feed
        sizes = {name: array.shape for name, array in noise.items()}
        images = find_image_inputs(model.graph.fed_inputs, sizes)
        size = images[0].height or 0, images[0].width or 0
        if min(size) < _SHORTEST_SIDE:
            return tensor_samples(model, *given)
        others = _other_inputs(truth, noise, {image.value.name for image in images}, size)
        prepare = partial(
            image_samples, model, choices=choices, inputs=others, shapes=None, usual=sizes
        )
        return drawn_samples(truth, prepare, size, source.seed, detections)

    if truth.added:
        check_told(model, pipeline, choices)
    else:
        _refuse(choices, "does not apply: the reference prepares its frames itself. Leave it out.")
    if source.photos and (source.inputs is not None or source.shapes):
        raise BadInput(
            "An end-to-end model takes each photo at its own size. With --images, leave out "
            "--inputs and --shapes."
        )
    arrays = tensor_frames(pipeline, truth.batch, *given)
    if source.inputs is not None:
        return arrays
    batch, height, width, _ = next(arrays).feed[FRAMES].shape
    profile = side.engine.inputs[0].profile if side.engine else None
    if not source.shapes and FRAMES not in usual:
        height, width = pipeline.preparation.height, pipeline.preparation.width * 4 // 3

    def frames(photos: Sequence[Path | Picture]) -> Iterator[Sample]:
        return photo_frames(photos, pipeline, batch, None if source.shapes else profile)

    if source.photos:
        return frames(source.photos)
    return drawn_samples(truth, frames, (height, width), source.seed, detections)


def _refuse(choices: Choices, why: str) -> None:
    if choices.given:
        raise BadInput(f"{first_flag(choices.given)} {why}")


def _is_detector(truth: Reference) -> bool:
    graph = truth.model.graph
    if not find_image_inputs(graph.fed_inputs, {}):
        return False
    heads = [truth.added.head] if truth.added else read_heads(truth.model)
    return any(n.is_op("Conv") for n in graph.nodes) and any(h.field("box") for h in heads)


def _other_inputs(
    truth: Reference, noise: Tensors, images: set[str], size: tuple[int, int]
) -> Tensors | None:
    """Masks and sizes follow from the image, and the rest stay as they were generated."""
    others = {}
    for value in (value for value in truth.model.graph.fed_inputs if value.name not in images):
        array, fixed = noise[value.name], fixed_input(value, *size)
        others[value.name] = fixed.array(len(array)) if fixed else array
    return others or None
