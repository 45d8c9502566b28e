"""Pictures that the reference finds something in, for a comparison that was given no inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from trtsurgeon.compare.reference import Reference
from trtsurgeon.inputs.samples import Picture, Sample
from trtsurgeon.inputs.scenes import scenes
from trtsurgeon.pipeline.resizing import resize

Prepare = Callable[[Sequence[Picture]], Iterator[Sample]]
_SCENES, _ENOUGH = 8, 30  # detections
_LONGEST_SIDE = 960  # as drawn


def drawn_samples(
    truth: Reference,
    prepare: Prepare,
    size: tuple[int, int],
    seed: int,
    detections: Callable[[], int],
) -> Iterator[Sample]:
    """Scenes until there are enough detections."""
    height, width = (max(side * _LONGEST_SIDE // max(*size, _LONGEST_SIDE), 1) for side in size)
    drawn = enumerate(islice(scenes(seed, height, width), _SCENES), 1)
    for sample in prepare([Picture(f"drawn scene {n}", resize(p, *size)) for n, p in drawn]):
        yield sample
        if detections() >= _ENOUGH:
            return
