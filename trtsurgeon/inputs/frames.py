"""The sets of frames that an end-to-end model is compared on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from trtsurgeon.graph import Array, Tensors
from trtsurgeon.inputs.samples import Picture, Sample, as_picture, title_of
from trtsurgeon.pipeline import FRAMES, FramePipeline
from trtsurgeon.pipeline.preparation import place
from trtsurgeon.pipeline.resizing import resize
from trtsurgeon.progress import log
from trtsurgeon.runtime.frames import describe_range, takes_frame
from trtsurgeon.runtime.tensors import Profile


def photo_frames(
    files: Sequence[Path | Picture], pipeline: FramePipeline, batch: int, profile: Profile | None
) -> Iterator[Sample]:
    """Each photo at its own size. The rest of a batch, which has one size, is its mirror image."""
    resized = []
    for file in files:
        picture = as_picture(file)
        name, photo = picture.title, picture.pixels
        if profile is not None and not takes_frame(profile, *photo.shape[:2]):
            resized.append(f"{title_of(file)} is {photo.shape[0]}x{photo.shape[1]}")
            photo = _into_range(photo, profile)
        views = {name: photo, f"{name}, mirrored": photo[:, ::-1]}
        chosen = [list(views.items())[index % 2] for index in range(batch)]
        frames = np.stack([pixels for _, pixels in chosen])
        feed = {FRAMES: np.ascontiguousarray(pipeline.reordered(frames))}
        yield Sample(title_of(file), feed, tuple(_picture(*view, pipeline) for view in chosen))
    if profile is not None and resized:
        log.warning(
            "%s, and the engine takes %s. Both sides got such photos resized to fit: %d of %d.",
            *(resized[0], describe_range(profile), len(resized), len(files)),
        )


def given_frames(pipeline: FramePipeline, feeds: Mapping[str, Tensors]) -> Iterator[Sample]:
    """Those that came as arrays, by title."""
    for title, feed in feeds.items():
        in_rgb = pipeline.reordered(feed[FRAMES])
        pictures = (_picture(f"{FRAMES}[{i}]", frame, pipeline) for i, frame in enumerate(in_rgb))
        yield Sample(title, feed, tuple(pictures))


def _picture(title: str, pixels: Array, pipeline: FramePipeline) -> Picture:
    return Picture(title, pixels, place(pixels.shape[0], pixels.shape[1], pipeline.preparation))


def _into_range(photo: Array, profile: Profile) -> Array:
    own, least, most = np.array([photo.shape[:2], profile.min[1:3], profile.max[1:3]])
    height, width = np.clip(np.rint(own * min((most / own).min(), 1)), least, most).astype(int)
    return resize(photo, height, width)
