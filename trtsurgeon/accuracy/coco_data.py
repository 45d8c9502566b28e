"""Reading COCO's JSON, and finding its images."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from trtsurgeon.accuracy.dataset import Category, Dataset, Label, Sample
from trtsurgeon.accuracy.foreign_paths import by_its_end, exists, is_foreign
from trtsurgeon.accuracy.run_lengths import checked_rle
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array
from trtsurgeon.pipeline.coco import Rle

_LISTS = ("images", "annotations", "categories")


def read_coco_data(path: Path, folder: Path | None, flag: str) -> Dataset:
    """`flag` is the one that names the images' folder."""
    content = _load(path)
    categories: dict[Any, Category] = {}
    for place, entry in _entries(content, "categories"):
        with _blaming(path, place):
            category = Category(int(entry["id"]), str(entry["name"]), place, entry["id"])
            _add(categories, category.id, category)
    numbers = {key: number for number, key in enumerate(sorted(categories))}

    images: dict[Any, tuple[str, tuple[int, int]]] = {}
    spellings: dict[int | str, list[Any]] = {}
    for place, entry in _entries(content, "images"):
        with _blaming(path, place):
            name = entry["file_name"].replace("\\", "/")
            _add(images, entry["id"], (name, (int(entry["height"]), int(entry["width"]))))
            spellings.setdefault(_id(entry["id"]), []).append(entry["id"])

    labels: dict[Any, list[Label]] = {key: [] for key in images}
    for place, entry in _entries(content, "annotations"):
        with _blaming(path, place):
            image, category_id = entry["image_id"], _id(entry["category_id"])
            if len(alike := spellings.get(_id(image), [])) == 1:
                image = alike[0]
            if image not in images:
                raise ValueError(f"its image_id {image!r} is not among the images")
            if category_id not in numbers:
                raise ValueError(f"its category_id {category_id!r} is not among the categories")
            labels[image].append(_label(entry, numbers[category_id], place, images[image][1]))

    files = _image_files(path, [name for name, _ in images.values()], folder, flag)
    samples = tuple(
        Sample(key, files[name], path, tuple(labels[key]), size)
        for key, (name, size) in images.items()
    )
    return Dataset(path, tuple(categories[key] for key in numbers), samples, ids_are_classes=False)


def _load(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise BadInput(
            f"{path}, line {error.lineno}, column {error.colno}: This is not JSON ({error.msg}). "
            "Mend it, or export it again."
        ) from error
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not JSON in UTF-8. Export it again.") from error
    for key in _LISTS:
        if not isinstance(content, dict) or not content.get(key) or type(content[key]) is not list:
            raise BadInput(
                f"{path} has no list of '{key}'. Name a file of COCO's labels, such as "
                "instances_val2017.json."
            )
    return dict(content)


def _entries(content: Mapping[str, Any], key: str) -> Iterator[tuple[str, Any]]:
    """Such files are mostly one line, so an entry's place is its index."""
    return ((f"{key}[{index}]", entry) for index, entry in enumerate(content[key]))


@contextmanager
def _blaming(path: Path, place: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise BadInput(
            f"{path}, {place}: It has no {error}. Add that, or remove the entry."
        ) from error
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise BadInput(
            f"{path}, {place}: It does not follow COCO's format: {error}. Mend it, or remove it."
        ) from error


def _id(given: Any) -> int | str:
    """Some tools write 7 in one place and "7" or 7.0 in another."""
    if isinstance(given, str):
        return int(given) if given.isdecimal() else given
    if given != int(given):
        raise ValueError(f"{given} is not a valid id")
    return int(given)


def _add(entries: dict[Any, Any], key: Any, entry: Any) -> None:
    if key in entries:
        raise ValueError(f"an earlier one has the id {key!r} too")
    entries[key] = entry


def _label(entry: Mapping[str, Any], category: int, place: str, size: tuple[int, int]) -> Label:
    box = _numbers(entry["bbox"], "bbox", 4)
    if len(box) != 1 or (box[0, 2:] < 0).any():
        raise ValueError("its bbox is not x, y, width and height")
    area, points = entry.get("area"), entry.get("keypoints")
    return Label(
        category,
        box[0],
        place,
        outline=_outline(entry.get("segmentation"), size),
        keypoints=_numbers(points, "keypoints", 3) if points else None,
        given_area=float(_numbers([area], "area", 1)[0, 0]) if area else None,
        is_crowd=bool(int(entry.get("iscrowd") or 0)),
    )


def _numbers(given: Any, name: str, width: int) -> Array:
    numbers = np.array(given, np.float64)
    if numbers.ndim != 1 or numbers.size % width or not np.isfinite(numbers).all():
        raise ValueError(f"its {name} is not a list of numbers in groups of {width}")
    return numbers.reshape(-1, width)


def _outline(given: Any, size: tuple[int, int]) -> tuple[Array, ...] | Rle | None:
    if not given or given == [[]]:
        return None
    if isinstance(given, dict):
        return checked_rle(given, size)
    parts = given if isinstance(given[0], list) else [given]
    polygons = [_numbers(part, "segmentation", 2) for part in parts]
    if any(np.abs(polygon).max(initial=0) > 4 * max(size) for polygon in polygons):
        raise ValueError("its segmentation lies far outside the image")
    return tuple(polygon for polygon in polygons if len(polygon) >= 3)  # a line covers nothing


def _image_files(path: Path, names: list[str], given: Path | None, flag: str) -> dict[str, Path]:
    folder = given or _usual_folder(path, names[0], flag)
    found = {name: file for name in names if (file := _in_folder(folder, name, given is not None))}
    if missing := [name for name in names if name not in found]:
        raise BadInput(
            f"{folder} lacks {len(missing)} of the {len(names)} images of {path}, such as "
            f"{missing[0]}. Add them, or name their folder with {flag}."
        )
    owners: dict[Path, str] = {}
    for name, file in found.items():
        if Path(owners.setdefault(file, name)) != Path(name):
            raise BadInput(
                f"{path} names {owners[file]} and {name}, and {file} may be either. Put each in a "
                f"folder that is named like its own, inside {folder}."
            )
    return found


def _in_folder(folder: Path, name: str, is_given: bool = False) -> Path | None:
    """A folder that the user names comes before an absolute path."""
    is_overruled = is_given and Path(name).is_absolute()
    ending = by_its_end(folder, name) if is_overruled or is_foreign(folder, name) else None
    return next((f for f in (ending, folder / name) if f and exists(f) and f.is_file()), None)


def _usual_folder(path: Path, name: str, flag: str) -> Path:
    """Beside the file, or as in COCO: val2017 for annotations/instances_val2017.json."""
    split = re.split(r"[_-]", path.stem)[-1]
    bases = path.parent, path.absolute().parent.parent
    for inner in (split, f"images/{split}"), ("", "images", "data"):
        places = [base / folder for base in bases for folder in inner]
        found = {file.resolve(): place for place in places if (file := _in_folder(place, name))}
        if len(found) > 1:
            choices = " and in ".join(map(str, found.values()))
            raise BadInput(f"{path} names {name}, which is in {choices}. Choose with {flag}.")
        if found:
            return found.popitem()[1]
    raise BadInput(f"{path} names {name}, which is not beside it. Name its folder with {flag}.")
