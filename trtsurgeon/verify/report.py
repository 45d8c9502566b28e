"""A comparison as one HTML page that needs no other file and runs no script."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from trtsurgeon.files import atomic_write
from trtsurgeon.graph import Array
from trtsurgeon.inputs.samples import Picture
from trtsurgeon.verify.boxes import Boxes, Detection, boxes_of
from trtsurgeon.verify.results import Pairing

_LONGEST_SIDE = 960  # of a picture as it is stored in the page


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    width: float
    height: float
    jpeg: str | None  # in base64
    detections: list[Detection]  # in the picture's pixels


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
        title, jpeg = "No one picture goes with these boxes", None
    else:
        height, width = picture.pixels.shape[:2]
        title, jpeg = picture.title, _jpeg(picture.pixels)
    scale = (width, height) * 2 if are_shares else (1,) * 4
    scaled = [
        replace(found, corners=tuple(a * b for a, b in zip(found.corners, scale, strict=True)))
        for found in detections
    ]
    return Figure(title, caption, width, height, jpeg, scaled)


def _jpeg(pixels: Array) -> str:
    if pixels.dtype != np.uint8:  # normalised in some way, so stretch it over the visible range
        values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        pixels = np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
    image = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).copy())
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(stored := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(stored.getvalue()).decode()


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


def write_report(path: Path, result: object, figures: Sequence[Sequence[Figure]]) -> None:
    """`result` is `compare`'s, and `figures` has an entry for each of its cases."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    source = files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    page = environment.from_string(source).render(
        result=result, figures=figures, rectangle=_rectangle
    )
    with atomic_write(path) as file:
        file.write(page.encode(errors="backslashreplace"))  # a file's name need not be UTF-8
