"""A comparison as one HTML page that needs no other file and runs no script."""

from __future__ import annotations

import base64
import io
import itertools
import math
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import IO

import jinja2
import numpy as np
from PIL import Image

from trtsurgeon.compare.boxes import Boxes, Detection, boxes_of
from trtsurgeon.compare.results import Pairing
from trtsurgeon.files import atomic_write
from trtsurgeon.graph import Array
from trtsurgeon.inputs.samples import Picture

_LONGEST_SIDE = 960  # of a picture as it is stored in the page
_TINTS = [(0, 255, 170, 130), (90, 140, 255, 130), (255, 240, 60, 130), (255, 255, 255, 130)]
_ON_ONE_SIDE = (255, 45, 111, 255)


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    width: float
    height: float
    jpeg: str | None  # in base64
    detections: list[Detection]  # in the picture's pixels
    masks: str | None = None  # a PNG to lay over it, in base64


def draw(pictures: Sequence[Picture], pairings: Sequence[Pairing]) -> list[Figure]:
    """Each picture with its boxes. Boxes that belong to no picture get an empty field."""
    groups = [boxes for pairing in pairings if (boxes := boxes_of(pairing))]
    lists = [boxes for boxes in groups if not boxes.per_image]
    figures = []
    for boxes in groups:
        for picture, detections in _by_picture(boxes, lists, pictures):
            figures.append(_figure(picture, boxes.caption, detections, boxes.are_shares))
    return figures or [_figure(p, "No output holds boxes to draw", [], False) for p in pictures]


def _by_picture(
    boxes: Boxes, lists: Sequence[Boxes], pictures: Sequence[Picture]
) -> Iterator[tuple[Picture | None, list[Detection]]]:
    if boxes.per_image:
        count = max([len(pictures), *(found.image + 1 for found in boxes.detections)])
        for index in range(count):
            picture = pictures[index] if count == len(pictures) else None
            yield picture, [found for found in boxes.detections if found.image == index]
    elif len(pictures) == 1:
        yield pictures[0], boxes.detections
    elif len(pictures) == len(lists):  # torchvision gives each image outputs of its own
        yield pictures[lists.index(boxes)], boxes.detections
    else:
        yield None, boxes.detections


def _figure(
    picture: Picture | None, caption: str, detections: list[Detection], are_shares: bool
) -> Figure:
    if picture is None:
        ends = [end for found in detections for end in found.corners if math.isfinite(end)]
        width = height = 1000 if are_shares else max([1.0, *ends])
        title, jpeg = "These boxes belong to no single image", None
    else:
        height, width = picture.pixels.shape[:2]
        title, jpeg = picture.title, _jpeg(picture.pixels)
    scale = (width, height) * 2 if are_shares else (1,) * 4
    scaled = [
        replace(
            found,
            corners=tuple(a * b for a, b in zip(found.corners, scale, strict=True)),
            keypoints=tuple((x * scale[0], y * scale[1]) for x, y in found.keypoints),
            mask=None,
        )
        for found in detections
    ]
    masks = _masks(picture, detections) if picture else None
    return Figure(title, caption, width, height, jpeg, scaled, masks)


def _masks(picture: Picture, detections: Sequence[Detection]) -> str | None:
    """The candidate's, each in a colour of its own, and the pixels that only one side covers."""
    masks = [(found.side, found.mask) for found in detections if found.mask is not None]
    if not masks or not (picture.placement or masks[0][1].shape == picture.pixels.shape[:2]):
        return None
    overlay = np.zeros((*masks[0][1].shape, 4), np.uint8)
    covered = {side: np.zeros(overlay.shape[:2], bool) for side in ("reference", "candidate")}
    for (side, mask), tint in zip(masks[::-1], itertools.cycle(_TINTS)):
        covered[side] |= mask
        if side == "candidate":
            overlay[mask] = tint
    overlay[covered["reference"] != covered["candidate"]] = _ON_ONE_SIDE
    if picture.placement:
        left, top, right, bottom = picture.placement.window
        overlay = overlay[top:bottom, left:right]
    return _encoded(Image.fromarray(overlay), "PNG")


def _encoded(image: Image.Image, kind: str) -> str:
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(stored := io.BytesIO(), kind, quality=85)
    return base64.b64encode(stored.getvalue()).decode()


def _jpeg(pixels: Array) -> str:
    if pixels.dtype != np.uint8:  # normalised in some way, so stretch it over the visible range
        values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        pixels = np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
    return _encoded(Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).copy()), "JPEG")


def _rectangle(found: Detection) -> dict[str, str] | None:
    if not all(map(math.isfinite, (*found.corners, found.angle))):
        return None
    left, top, right, bottom = found.corners
    sides = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    turn = (
        f"rotate({math.degrees(found.angle):.6g} {(left + right) / 2:.6g} {(top + bottom) / 2:.6g})"
    )
    attributes = {name: f"{length:.6g}" for name, length in sides.items()}
    return attributes | {"transform": turn} if found.angle else attributes


def _label_place(found: Detection, figure: Figure, size: float) -> tuple[float, float]:
    """Above the box, or in the middle of a rotated one, and inside the picture."""
    left, top, right, bottom = found.corners
    length = 0.55 * size * len(found.label)
    x, y = ((left + right - length) / 2, (top + bottom) / 2) if found.angle else (left, top)
    return max(min(x, figure.width - length), 0), min(max(y - size / 4, size), figure.height)


class Report:
    """Its figures wait in the file `spool`, so that memory does not grow with their number."""

    def __init__(self, path: Path, spool: IO[bytes]) -> None:
        self._path, self._spool, self._has_figures = path, spool, False

    def add(self, pictures: Sequence[Picture], pairings: Sequence[Pairing]) -> None:
        """Those of the next case."""
        figures = draw(pictures, pairings)
        self._has_figures |= bool(figures)
        pickle.dump(figures, self._spool)

    def write(self, result: object) -> None:
        """`result` is `compare`'s."""
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        source = files(__package__).joinpath("report.html.jinja").read_text("utf-8")
        self._spool.seek(0)
        page = environment.from_string(source).stream(
            result=result,
            has_figures=self._has_figures,
            next_figures=lambda: pickle.load(self._spool),
            rectangle=_rectangle,
            label_place=_label_place,
        )
        with atomic_write(self._path) as file:
            page.dump(file, "utf-8", "backslashreplace")  # a file's name need not be UTF-8
