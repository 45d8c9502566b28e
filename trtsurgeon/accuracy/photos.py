"""The calibration images, as the network takes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Model, Tensors
from trtsurgeon.heads.choices import Choices
from trtsurgeon.heads.network_inputs import settle_inputs
from trtsurgeon.heads.planning import plan_preparation
from trtsurgeon.inputs.generate import trial_picture
from trtsurgeon.pipeline.preparation import prepare
from trtsurgeon.progress import log
from trtsurgeon.sources.photos import find_images, read_image
from trtsurgeon.sources.prefetch import prefetched

FEWEST_IMAGES = 8


class Photos:
    def __init__(self, folder: Path, model: Model, choices: Choices) -> None:
        self.files, others = find_images(folder)
        if len(self.files) < FEWEST_IMAGES:
            raise BadInput(
                f"{folder} has too few images to calibrate on: {len(self.files)}. Give at "
                f"least {FEWEST_IMAGES}, and better a few hundred, like those the model will see."
            )
        inner = [path.name for path in others if path.is_dir() and not path.name.startswith(".")]
        self.notes = [
            f"The folders inside {folder}, such as {name}, were not read." for name in inner[:1]
        ]
        self.preparation = plan_preparation(model, choices, trial_picture())
        inputs = settle_inputs(model, choices.size)
        self._batch, self._fixed = inputs.batch, inputs.fixed

    def batches(self, title: str) -> Iterator[Tensors]:
        starts = range(0, len(self.files), self._batch)
        for start, feed in zip(starts, self._feeds(self.files), strict=True):
            log.info("%s: image %d of %d", title, start + 1, len(self.files))
            yield feed

    def some(self, count: int) -> list[Tensors]:
        """Spread over the folder, whose neighbours are often frames of one scene."""
        count = min(count, len(self.files))
        return list(self._feeds([self.files[n * len(self.files) // count] for n in range(count)]))

    def _feeds(self, files: Sequence[Path]) -> Iterator[Tensors]:
        """The last batch is filled up from the start."""
        prepared = prefetched(
            self._image, (files[n % len(files)] for n in range(self._filled(files)))
        )
        fixed = {each.name: each.array(self._batch) for each in self._fixed}
        for images in zip(*[prepared] * self._batch, strict=True):
            yield fixed | {self.preparation.input: np.stack(images)}

    def _filled(self, files: Sequence[Path]) -> int:
        return len(files) + -len(files) % self._batch

    def _image(self, file: Path) -> Array:
        return prepare(read_image(file), self.preparation)[0]
