"""Reading ultralytics' data.yaml, and finding the images and label files that it names."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trtsurgeon.accuracy.dataset import Category, Dataset, Sample, from_extra
from trtsurgeon.accuracy.yolo_labels import lines_of, read_labels
from trtsurgeon.errors import BadInput

_SPLITS = ("train", "val", "test")
# With those that we cannot read, so that no labelled image is passed over in silence.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".gif", ".mpo"),
    *(".avif", ".heic", ".heif", ".jp2", ".dng", ".pfm"),
}


def read_yolo_data(path: Path, split: str) -> Dataset:
    fields = _Fields(path)
    categories = _categories(fields)
    keypoints = _keypoint_shape(fields)
    images = list(dict.fromkeys(_images(fields, split)))
    if not images:
        raise fields.error(split, f"'{split}' holds no images. Name the folder that has them.")
    samples, repeats = [], 0
    for image_id, image in zip(_image_ids(images), images, strict=True):
        source = _label_file(image)
        labels, repeated = read_labels(source, len(categories), keypoints)
        samples.append(Sample(image_id, image, source, labels))
        repeats += repeated
    missing = [sample.source for sample in samples if not sample.source.exists()]
    if len(missing) == len(samples):
        raise BadInput(
            f"No image of '{split}' in {path} has a label file. For {images[0]}, that would be "
            f"{missing[0]}. Put the labels there."
        )
    notes = []
    if missing:
        notes.append(f"Images with no label file count as empty: {len(missing)} of {len(samples)}.")
    if repeats:
        notes.append(f"Lines that repeat another in their label file count once: {repeats}.")
    sigmas = _sigmas(fields, keypoints)
    return Dataset(path, categories, tuple(samples), True, sigmas, tuple(notes))


class _Fields:
    """YAML's nodes, which know their lines and leave a class named `no` or `007` as it is."""

    def __init__(self, path: Path) -> None:
        self.path, yaml = path, from_extra("yaml")
        try:
            root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            place = f"{path}, line {mark.line + 1}" if mark else path
            problem = getattr(error, "problem", None) or "it is not UTF-8 text"
            raise BadInput(f"{place}: This is not YAML ({problem}). Mend it.") from error
        if root is None or root.id != "mapping":
            raise BadInput(
                f"{path} describes no data. Name a data.yaml with 'names' and 'val', or a .json "
                "file of COCO's."
            )
        self._keys = {key.value: key for key, _ in root.value if key.id == "scalar"}
        self.nodes = {
            key.value: node
            for key, node in root.value
            if key.id == "scalar" and not node.tag.endswith(":null")
        }

    def error(self, key: str, message: str) -> BadInput:
        return BadInput(f"{self.path}, {_line(self._keys[key])}: {message}")

    def texts(self, key: str) -> list[str]:
        """One value, or a list of them."""
        node = self.nodes[key]
        items = node.value if node.id == "sequence" else [node]
        if any(item.id != "scalar" for item in items):
            raise self.error(key, f"'{key}' must be a value or a list of values.")
        return [item.value for item in items]

    def numbers(self, key: str) -> list[float]:
        try:
            return [float(text) for text in self.texts(key)]
        except ValueError as error:
            raise self.error(key, f"'{key}' must hold numbers.") from error


def _line(node: Any) -> str:
    return f"line {node.start_mark.line + 1}"


def _categories(fields: _Fields) -> tuple[Category, ...]:
    names = fields.nodes.get("names")
    counts = fields.numbers("nc") if "nc" in fields.nodes else None
    if names is None:
        if counts is None:
            raise BadInput(f"{fields.path} has no 'names'. Add the classes, as names: [cat, dog].")
        if len(counts) != 1 or not 1 <= counts[0] <= 1e6 or counts[0] % 1:
            raise fields.error("nc", "'nc' must be the number of classes.")
        return tuple(Category(n, None, _line(fields.nodes["nc"])) for n in range(int(counts[0])))
    if names.id == "scalar" or not names.value:
        raise fields.error("names", "'names' must list the classes, as names: [cat, dog].")
    nodes = names.value
    if names.id == "mapping":
        numbered = {str(key.value): node for key, node in names.value}
        nodes = [numbered.get(str(number)) for number in range(len(names.value))]
        if None in nodes:
            raise fields.error(
                "names",
                f"'names' has no class {nodes.index(None)}. Number them from 0, without gaps.",
            )
    if any(node.id != "scalar" for node in nodes):
        raise fields.error("names", "A class in 'names' is not a plain name. Put it in quotes.")
    if counts not in (None, [len(nodes)]):
        raise fields.error(
            "nc", f"'nc' must be {len(nodes)}, the length of 'names'. Correct it, or remove it."
        )
    return tuple(Category(n, node.value, _line(node)) for n, node in enumerate(nodes))


def _keypoint_shape(fields: _Fields) -> tuple[int, int] | None:
    if "kpt_shape" not in fields.nodes:
        return None
    shape = fields.numbers("kpt_shape")
    if len(shape) != 2 or shape[1] not in (2, 3) or not shape[0] >= 1 or shape[0] % 1:
        raise fields.error("kpt_shape", "'kpt_shape' must be [points, 2] or [points, 3].")
    return int(shape[0]), int(shape[1])


def _sigmas(fields: _Fields, keypoints: tuple[int, int] | None) -> tuple[float, ...] | None:
    if keypoints is None or "kpt_oks_sigmas" not in fields.nodes:
        return None
    sigmas = fields.numbers("kpt_oks_sigmas")
    if len(sigmas) != keypoints[0] or not all(sigma > 0 for sigma in sigmas):
        raise fields.error(
            "kpt_oks_sigmas", f"'kpt_oks_sigmas' must be {keypoints[0]} numbers above 0."
        )
    return tuple(sigmas)


def _images(fields: _Fields, split: str) -> Iterator[Path]:
    if split not in fields.nodes:
        others = " or ".join(f"--split {name}" for name in _SPLITS if name in fields.nodes)
        cure = f"Add it, or use {others}." if others else "Add it."
        raise BadInput(f"{fields.path} has no '{split}'. {cure}")
    root = _root(fields)
    for text in fields.texts(split):
        entry = _as_path(text)
        places = [root / entry]
        # Roboflow writes ../valid/images for a folder that lies beside the file.
        if entry.parts[:1] == ("..",):
            places.append(root.joinpath(*entry.parts[1:]))
        found = next((place for place in places if place.exists()), None)
        if found is None:
            raise fields.error(split, f"{places[0]} does not exist. Correct '{split}' or 'path'.")
        if found.is_dir():
            yield from _images_under(found)
        else:
            yield from [found] if _is_image(found) else _listed_images(found, root)


def _root(fields: _Fields) -> Path:
    folder = fields.path.parent
    if "path" not in fields.nodes:
        return folder
    given = _as_path(" ".join(fields.texts("path")))
    if (folder / given).is_dir():
        return folder / given
    if not given.is_absolute() and given.name == folder.resolve().name:
        return folder  # ultralytics reads it from its own folder of data sets
    raise fields.error(
        "path", f"{folder / given} is not a folder. Correct 'path', or remove it to mean {folder}."
    )


def _as_path(text: str) -> Path:
    return Path(os.path.expanduser(text.replace("\\", "/")))  # noqa: PTH111, since Path's can raise


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")


def _images_under(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if _is_image(entry):
            yield entry
        elif entry.is_dir() and not entry.name.startswith("."):
            yield from _images_under(entry)


def _listed_images(listing: Path, root: Path) -> Iterator[Path]:
    for number, line in lines_of(listing):
        places = [base / _as_path(line) for base in (listing.parent, root)]
        image = next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113
        if image is None:
            raise BadInput(
                f"{listing}, line {number}: {places[0]} is not a file. Correct or remove the line."
            )
        yield image


def _label_file(image: Path) -> Path:
    """In `labels` in place of the last folder named `images`, or else beside the image."""
    folders = list(image.absolute().parent.parts)
    if "images" in folders:
        folders[len(folders) - 1 - folders[::-1].index("images")] = "labels"
    moved, beside = Path(*folders, f"{image.stem}.txt"), image.with_suffix(".txt")
    return beside if not moved.parent.is_dir() and beside.exists() else moved


def _image_ids(images: list[Path]) -> list[int | str]:
    """COCO names its files after their ids."""
    ids = [int(image.stem) if image.stem.isdecimal() else image.stem for image in images]
    uses = Counter(ids)
    return [one if uses[one] == 1 else str(image) for one, image in zip(ids, images, strict=True)]
