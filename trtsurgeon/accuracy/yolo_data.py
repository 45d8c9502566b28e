"""Reading ultralytics' data.yaml, and finding the images and label files that it names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from trtsurgeon.accuracy.dataset import Category, Dataset, Sample, from_extra
from trtsurgeon.accuracy.foreign_paths import as_path, by_its_end, exists, is_foreign
from trtsurgeon.accuracy.yolo_files import images_of, label_file, stray_labels
from trtsurgeon.accuracy.yolo_labels import read_labels
from trtsurgeon.errors import BadInput
from trtsurgeon.sources.photos import is_image

_SPLITS = ("train", "val", "test")


def read_yolo_data(path: Path, split: str) -> Dataset:
    fields = _Fields(path)
    categories = _categories(fields)
    keypoints = _keypoint_shape(fields)
    notes: list[str] = []
    root = _root(fields, notes)
    entries = list(_entries(fields, split, root, notes))
    images = list(dict.fromkeys(image for entry in entries for image in images_of(entry, root)))
    if not images:
        raise fields.error(split, f"'{split}' holds no images. Name the folder that has them.")
    samples, repeats = [], 0
    for image_id, image in zip(_image_ids(images), images, strict=True):
        source = label_file(image)
        labels, repeated = read_labels(source, len(categories), keypoints)
        samples.append(Sample(image_id, image, source, labels))
        repeats += repeated
    missing = [sample.source for sample in samples if not sample.source.exists()]
    if len(missing) == len(samples):
        raise BadInput(
            f"No image of '{split}' in {path} has a label file. For {images[0]}, that would be "
            f"{missing[0]}. Put the labels there."
        )
    if strays := stray_labels(entries, {sample.source for sample in samples}):
        notes.append(f"Label files with no image are left out: {len(strays)}, such as {strays[0]}.")
    if missing:
        notes.append(f"Images with no label file count as empty: {len(missing)} of {len(samples)}.")
    if repeats:
        notes.append(f"Lines that repeat another in their label file count once: {repeats}.")
    sigmas = _sigmas(fields, keypoints)
    listings = tuple(entry for entry in entries if entry.is_file() and not is_image(entry))
    return Dataset(path, categories, tuple(samples), True, sigmas, tuple(notes), listings)


def read_yolo_names(path: Path) -> list[str]:
    return [category.name or str(category.id) for category in _categories(_Fields(path))]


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


def _entries(fields: _Fields, split: str, root: Path, notes: list[str]) -> Iterator[Path]:
    """The folders, images and lists of images that make up the split."""
    if split not in fields.nodes:
        others = " or ".join(f"--split {name}" for name in _SPLITS if name in fields.nodes)
        cure = f"Add it, or use {others}." if others else "Add it."
        raise BadInput(f"{fields.path} has no '{split}'. {cure}")
    for text in fields.texts(split):
        entry = as_path(text)
        places = [root / entry]
        # Roboflow writes ../valid/images for a folder that lies beside the file.
        if entry.parts[:1] == ("..",):
            places.append(root.joinpath(*entry.parts[1:]))
        found = next(filter(exists, places), None)
        if found is None and _is_rooted(text) and (found := by_its_end(root, text)):
            notes.append(f"{text} is not on this machine, so {found} was read.")
        if found is None:
            raise fields.error(split, f"{places[0]} does not exist. Correct '{split}' or 'path'.")
        yield found


def _root(fields: _Fields, notes: list[str]) -> Path:
    folder = fields.path.parent
    if "path" not in fields.nodes:
        return folder
    text = " ".join(fields.texts("path"))
    given = as_path(text)
    if exists(folder / given):
        return folder / given
    if not _is_rooted(text) and given.name == folder.resolve().name:
        return folder  # ultralytics reads it from its own folder of data sets
    if not _is_rooted(text) and not is_foreign(folder, text):
        raise fields.error(
            "path",
            f"{folder / given} is not a folder. Correct 'path', or remove it to mean {folder}.",
        )
    found = by_its_end(folder, text) or folder
    notes.append(f"{text} is not on this machine, so {found} was read.")
    return found


def _is_rooted(text: str) -> bool:
    return as_path(text).is_absolute() or PureWindowsPath(text).is_absolute()


def _image_ids(images: list[Path]) -> list[int | str]:
    """COCO names its files after their ids."""
    ids = [int(image.stem) if image.stem.isdecimal() else image.stem for image in images]
    uses = Counter(ids)
    return [one if uses[one] == 1 else str(image) for one, image in zip(ids, images, strict=True)]
