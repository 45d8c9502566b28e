"""From what a user names to sources, each with a name of its own and no password in it."""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

from PIL import Image

from trtsurgeon.errors import BadInput
from trtsurgeon.files import require_file
from trtsurgeon.progress import log
from trtsurgeon.sources.frames import Source
from trtsurgeon.sources.photos import SUFFIXES, is_image

WEBCAM = re.compile(r"/dev/(video\d+|v4l/.+)")
_VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".3gp", ".ogv"}
    | {".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".mxf", ".dav", ".y4m", ".ivf"}
    | {".dv", ".vob", ".vro", ".mod", ".tod", ".m2t", ".m2v", ".3g2", ".f4v", ".divx", ".qt"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
)
_LABEL_SUFFIXES = ".txt", ".json", ".xml"  # one may lie beside each photo, and is not opened
_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
# Up to the last @, since people type a password's own @, / and # as they are.
_LOGIN = re.compile(r"(\w+://).*@|.*:.*@", re.DOTALL)
_SECRET = re.compile(
    r"((?:pass\w*|pwd?|pas|psw|token|jwt|hmac|secret|key|auth\w*|sig\w*|credentials?)=)[^&]*",
    re.IGNORECASE,
)


def without_password(address: str) -> str:
    """Cameras take one before the host, and in the path or the query."""
    scheme = ""
    if login := _LOGIN.match(address):
        across = [each.end() for each in _SECRET.finditer(address) if each.start() < login.end()]
        scheme, address = login[1] or "", address[max([login.end(), *across]) :]
    return scheme + _SECRET.sub(r"\1***", address)


def find_sources(given: Any) -> list[Source]:
    sources = list(_sources(given))
    if not sources:
        raise BadInput("There are no sources. Name a photo, a folder, a video or a camera.")
    _keep_apart(sources)
    return sources


def _sources(given: Any) -> Iterator[Source]:
    if isinstance(given, str | os.PathLike | int):
        yield from _named(str(given) if isinstance(given, int) else os.fspath(given))
    elif _is_frame(given):
        yield _arrays([given])
    elif isinstance(given, list | tuple) and not all(map(_is_frame, given)):
        yield from chain.from_iterable(map(_sources, given))
    elif isinstance(given, list | tuple) or hasattr(given, "shape"):
        yield _arrays(given)
    elif isinstance(given, Iterable) and not isinstance(given, bytes):
        rest = iter(given)
        first = list(islice(rest, 1))
        if first and isinstance(first[0], str | os.PathLike):
            yield from _sources([*first, *rest])
        else:
            yield _arrays(chain(first, rest))
    else:
        raise BadInput(
            f"A source cannot be a {type(given).__name__}. Pass a path, a URL, a webcam's number, "
            "an array, or an iterable of those."
        )


def _is_frame(given: Any) -> bool:
    return isinstance(given, Image.Image) or (hasattr(given, "shape") and len(given.shape) != 4)


def _arrays(frames: Any) -> Source:
    length = len(frames) if hasattr(frames, "__len__") else None
    return Source("arrays", frames, "arrays", PurePath("arrays"), length)


def _named(text: str) -> Iterator[Source]:
    if text.lower().startswith("file://"):  # as a file manager copies it
        text = unquote(text[len("file://") :], errors="surrogateescape")
    path = Path(text)
    if _URL.match(text) or WEBCAM.fullmatch(text):
        yield _camera(text)
    elif not text:
        raise BadInput("A source's name is empty. Name a photo, a folder, a video or a camera.")
    elif text.isdecimal() and not path.exists():
        yield _camera(f"/dev/video{text}")
    elif path.is_dir():
        yield from _among(path, sorted(path.iterdir(), key=attrgetter("name")))
    elif path.exists():
        require_file(path, "a photo or a video")
        yield _file(path, _is_photo(path))
    elif matches := glob.glob(text, recursive=True):  # noqa: PTH207 (it may be absolute)
        yield from _among(path, _once(map(Path, matches)))
    else:
        raise BadInput(
            f"{without_password(text)} does not exist. Name a photo, a folder, a video, a URL "
            "such as rtsp://host/stream, or a webcam's number."
        )


def _once(matches: Iterable[Path]) -> Iterable[Path]:
    """Links can lead a pattern to one folder again and again."""
    real, firsts = cache(Path.resolve), dict[tuple[Path, str], Path]()
    for path in sorted(matches, key=lambda path: len(path.parts)):
        firsts.setdefault((real(path.parent), path.name), path)
    return sorted(firsts.values(), key=str)


def _is_photo(path: Path) -> bool:
    """Motion JPEG begins with a photo."""
    suffix = path.suffix.lower()
    return suffix in SUFFIXES or (suffix not in _VIDEO_SUFFIXES and is_image(path))


def _among(place: Path, entries: Iterable[Path]) -> list[Source]:
    sources, folders = [], []
    for entry in entries:
        if entry.name.startswith(".") or entry.suffix in _LABEL_SUFFIXES:
            continue
        if entry.suffix.lower() in _VIDEO_SUFFIXES and not entry.is_dir():
            sources.append(_file(entry, is_photo=False))
        elif is_image(entry):
            sources.append(_file(entry, is_photo=True))
        elif entry.is_dir() and place.is_dir():
            folders.append(entry)
    pattern = shlex.quote(f"{glob.escape(str(place))}/**")
    deeper = f" To read the folders inside it, name {pattern} in quotes." if folders else ""
    if not sources:
        raise BadInput(f"{place} holds no photos or videos.{deeper or ' Name another folder.'}")
    if folders:
        log.warning("Only the files of %s itself are read.%s", place, deeper)
    return sources


def _file(path: Path, is_photo: bool) -> Source:
    name = os.fsencode(path).decode(errors="backslashreplace")  # JSON holds Unicode alone
    return Source("photo" if is_photo else "video", path, name, PurePath(path.stem))


def _camera(address: str) -> Source:
    name = without_password(address)
    if PurePath(name).suffix.lower() in SUFFIXES:
        raise BadInput(f"{name} is a photo's URL. Download the photo, and name the file.")
    stem = re.sub(r"[^\w.]+", "-", name.rpartition("://")[2]).strip("-.")[:100]
    return Source("camera", address, name, PurePath(stem or "camera"))


def _keep_apart(sources: list[Source]) -> None:
    """Files of one name keep the folders in which they differ. What is still alike is numbered."""
    files = [source for source in sources if isinstance(source.address, Path)]
    if len({source.stem for source in files}) < len(files):
        folders = [os.path.abspath(source.address.parent) for source in files]  # noqa: PTH100
        common = os.path.commonpath(folders)
        for source, folder in zip(files, folders, strict=True):
            source.stem = PurePath(folder).relative_to(common) / source.stem
    names = _numbered([source.name for source in sources], "#", str)
    stems = _numbered([str(source.stem) for source in sources], "-", str.casefold)
    for source, name, stem in zip(sources, names, stems, strict=True):
        source.name, source.stem = name, PurePath(stem)


def _numbered(texts: list[str], mark: str, key: Callable[[str], str]) -> Iterator[str]:
    """Each repeat gets the next number that makes it new."""
    taken, last = set(map(key, texts)), dict[str, int]()
    for text in texts:
        number = last.get(key(text), 0) + 1
        while number > 1 and key(f"{text}{mark}{number}") in taken:
            number += 1
        last[key(text)] = number
        yield f"{text}{mark}{number}" if number > 1 else text
