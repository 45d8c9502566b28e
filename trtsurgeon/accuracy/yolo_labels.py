"""YOLO's label files: a class and a box, a polygon or a box with keypoints on each line."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from trtsurgeon.accuracy.dataset import Label
from trtsurgeon.errors import BadInput
from trtsurgeon.pipeline.arrays import Array

# Corners and keypoints can lie outside the image. Farther than this, the numbers are pixels.
_MOST_OUTSIDE = 1


def lines_of(path: Path) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    stripped = (line.strip() for line in text.split("\n"))
    return ((number, line) for number, line in enumerate(stripped, 1) if line)


def read_labels(
    path: Path, classes: int, keypoints: tuple[int, int] | None
) -> tuple[tuple[Label, ...], int]:
    """Its labels, and how many lines only repeat one. A missing file has none."""
    labels: dict[bytes, Label] = {}
    lines = list(lines_of(path)) if path.exists() else []
    for number, line in lines:
        try:
            row = _numbers(line)
            labels.setdefault(row.tobytes(), _label(row, f"line {number}", classes, keypoints))
        except ValueError as error:
            raise BadInput(f"{path}, line {number}: {error}") from error
    return tuple(labels.values()), len(lines) - len(labels)


def _numbers(line: str) -> Array:
    numbers = []
    for word in line.split():
        try:
            numbers.append(float(word))
        except ValueError:
            numbers.append(np.nan)
        if not np.isfinite(numbers[-1]):
            raise ValueError(
                f"{word[:40]!r} is not a number. Write numbers such as 0.25, with spaces between."
            )
    return np.array(numbers)


def _label(row: Array, place: str, classes: int, shape: tuple[int, int] | None) -> Label:
    category, numbers = row[0], row[1:]
    if category % 1 or not 0 <= category < classes:
        raise ValueError(
            f"The class is {category:g}, and the data's classes are 0 to {classes - 1}. "
            "Correct the line, or 'names'."
        )
    if shape is not None:
        if len(numbers) != 4 + shape[0] * shape[1]:
            raise ValueError(
                f"It has {len(row)} numbers, and a class, a box and kpt_shape {list(shape)} make "
                f"{5 + shape[0] * shape[1]}. Correct the line, or 'kpt_shape'."
            )
        points = _keypoints(numbers[4:].reshape(shape))
        return Label(int(category), _box(numbers[:4]), place, keypoints=points)
    if len(numbers) == 4:
        return Label(int(category), _box(numbers), place)
    if len(numbers) < 6 or len(numbers) % 2:
        raise ValueError(
            f"It has {len(row)} numbers. Write a class and then x y width height, or three or "
            "more points. Keypoints need 'kpt_shape' in the data's file."
        )
    polygon = _shares(numbers).reshape(-1, 2)
    low, high = polygon.min(0), polygon.max(0)
    return Label(int(category), np.hstack([low, high - low]), place, outline=(polygon,))


def _box(numbers: Array) -> Array:
    centre, sides = np.split(_shares(numbers), 2)
    if (sides < 0).any():
        raise ValueError("The box has a negative side. Write it as x y width height.")
    return np.hstack([centre - sides / 2, sides])


def _keypoints(points: Array) -> Array:
    is_labelled = points[:, 2] > 0 if points.shape[1] == 3 else (points >= 0).all(1)
    _shares(points[is_labelled, :2])
    return np.column_stack([points[:, :2], is_labelled])


def _shares(numbers: Array) -> Array:
    outside = numbers[(numbers < -_MOST_OUTSIDE) | (numbers > 1 + _MOST_OUTSIDE)]
    if outside.size:
        raise ValueError(
            f"{outside[0]:g} is not a normalized coordinate, from 0 to 1. Divide pixels by the "
            "image's width and height."
        )
    return numbers
