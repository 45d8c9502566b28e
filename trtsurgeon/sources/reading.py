"""How sources are read, and the frames of photos and arrays."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

import numpy as np
from PIL import Image

from trtsurgeon.errors import BadInput
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.sources.frames import Faults, Frame, Source
from trtsurgeon.sources.pages import further_pages
from trtsurgeon.sources.photos import as_rgb, decode_image, refusing
from trtsurgeon.sources.prefetch import CORES, prefetched

Chunks = Generator[list[Frame]]  # handing frames to another thread costs the same for one or many
_CHUNK_BYTES, _MOST_IN_CHUNK = 8 << 20, 8
_PHOTO_THREADS = min(max(CORES - 2, 2), 32)


@dataclass(frozen=True)
class Reading:
    """What the readers of one run share."""

    every: int = 1
    bgr_arrays: bool = False
    gpu: int | None = None  # whose decoders to use, which leaves the frames there
    reconnect: float = 60  # seconds for which a camera that dropped is tried again
    faults: Faults = field(default_factory=Faults)
    stopped: threading.Event = field(default_factory=threading.Event)


def read_photos(photos: Sequence[Source], reading: Reading) -> Chunks:
    """In their order. Small ones go to the threads several at a time, and large ones singly."""
    chunk_length = 1

    def chunks() -> Iterator[list[Source]]:
        rest = iter(photos)
        while chunk := list(islice(rest, chunk_length)):
            yield chunk

    def read(chunk: list[Source]) -> list[Frame]:
        return [frame for photo in chunk if (frame := _read_photo(photo, reading.faults))]

    with closing(prefetched(read, chunks(), _PHOTO_THREADS)) as decoded:
        for frames in filter(None, decoded):
            largest = max(frame.pixels.nbytes for frame in frames)
            chunk_length = min(max(_CHUNK_BYTES // largest, 1), _MOST_IN_CHUNK)
            for kind, group in groupby(frames, attrgetter("source.kind")):
                alike = list(group)
                yield from [alike] if kind == "photo" else _with_pages(alike, reading)


def _read_photo(photo: Source, faults: Faults) -> Frame | None:
    try:
        with photo.address.open("rb", buffering=0) as file:
            content = file.read()
        pixels = decode_image(content, photo.name)
        if next(further_pages(content, photo.name), None) is not None:
            photo.kind = "pages"
        return Frame(photo, 0, None, pixels)
    except OSError as error:
        faults.add_unreadable(photo, f"{photo.name} cannot be read: {error.strerror}.")
    except BadInput as error:
        faults.add_unreadable(photo, str(error))
    return None


def _with_pages(firsts: Iterable[Frame], reading: Reading) -> Chunks:
    """One at a time, since an animation can be long."""
    for first in firsts:
        yield [first]
        source, every = first.source, reading.every
        try:
            pages = enumerate(further_pages(source.address.read_bytes(), source.name), 1)
            for number, page in islice(pages, every - 1, None, every):
                with refusing(source.name):
                    pixels = as_rgb(page)
                yield [Frame(source, number, None, pixels)]
        except BadInput as error:
            reading.faults.add(source, str(error), is_final=True)


def read_arrays(source: Source, reading: Reading) -> Chunks:
    for number, given in islice(enumerate(source.address), 0, None, reading.every):
        if source.is_refused:
            return
        if isinstance(given, Image.Image):
            yield [Frame(source, number, None, as_rgb(given))]
            continue
        pixels = _checked(given, number)
        if not isinstance(source.address, list | tuple | np.ndarray):
            pixels = pixels.copy()  # a generator may fill it again, while this frame still waits
        yield [Frame(source, number, None, pixels, reading.bgr_arrays)]


def _checked(given: Any, number: int) -> Array:
    if hasattr(given, "__cuda_array_interface__"):
        raise BadInput("`predict` takes arrays on the host. Give these to `Engine.detect`.")
    pixels = np.asarray(given)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise BadInput(
            f"Frame {number} is {pixels.dtype} {list(pixels.shape)}. Pass uint8 [H, W, 3], as "
            "the pixels were decoded."
        )
    return pixels
