"""Finding the images of a data.yaml's split, and their label files."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from trtsurgeon.accuracy.foreign_paths import as_path, by_its_end, exists, is_foreign
from trtsurgeon.accuracy.yolo_labels import lines_of
from trtsurgeon.errors import BadInput
from trtsurgeon.sources.photos import is_image

_CLASS_LIST = "classes.txt"  # labelImg writes it among the labels


def images_of(entry: Path, root: Path) -> Iterator[Path]:
    """Those in a folder or in a text file of paths, or the image itself."""
    if entry.is_dir():
        return filter(is_image, _files_under(entry))
    return iter([entry]) if is_image(entry) else _listed_images(entry, root)


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if not entry.is_dir():
            yield entry
        elif not entry.name.startswith("."):
            yield from _files_under(entry)


def _listed_images(listing: Path, root: Path) -> Iterator[Path]:
    for number, line in lines_of(listing):
        places = [base / as_path(line) for base in (listing.parent, root)]
        image = next(filter(exists, places), None)
        if image is None and is_foreign(root, line):
            image = by_its_end(root, line)
        if image is None or not image.is_file():
            raise BadInput(
                f"{listing}, line {number}: {places[0]} is not a file. Correct or remove the line."
            )
        yield image


def _label_folder(folder: Path) -> Path:
    """With `labels` in place of the last folder named `images`."""
    parts = list(folder.absolute().parts)
    if "images" in parts:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts)


def label_file(image: Path) -> Path:
    """In its folder of labels, or else beside the image."""
    folder = _label_folder(image.parent)
    places = [folder] if folder.is_dir() else [folder, image.parent]
    files = [place / f"{image.stem}{suffix}" for place in places for suffix in (".txt", ".TXT")]
    return next(filter(exists, files), files[0])


def stray_labels(entries: Iterable[Path], used: Collection[Path]) -> list[Path]:
    """The label files of these folders that hold something, and belong to none of the images."""
    known = {file.absolute() for file in used}
    folders = {_label_folder(entry) for entry in entries if entry.is_dir()}
    return [
        file
        for folder in sorted(filter(Path.is_dir, folders))
        for file in _files_under(folder)
        if file.suffix.lower() == ".txt" and file not in known and file.is_file()
        if file.name != _CLASS_LIST and not file.name.startswith("._") and file.stat().st_size
    ]
