"""What the exporters of ultralytics and RF-DETR say about a head."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trtsurgeon.pipeline import Role


@dataclass(frozen=True)
class RfDetr:
    normalisation: Mapping[str, tuple[float, ...]]  # fields of a Preparation
    names: tuple[str, ...]
    limit: int | None

    @classmethod
    def read(cls, metadata: Mapping[str, str]) -> RfDetr | None:
        """None unless the entry is there, and whole."""
        try:
            entry = json.loads(metadata["rfdetr_inference"])
            mean, std = (tuple(map(float, entry[key])) for key in ("means", "stds"))
            names = _by_number(entry.get("class_id_to_name") or entry.get("class_names"))
            limit = int(entry.get("num_select", 0))
        except (LookupError, ValueError, TypeError, OverflowError, RecursionError):
            return None
        if not len(mean) == len(std) == 3 or not all(number > 0 for number in std):
            return None
        return cls({"mean": mean, "std": std}, names, limit if limit > 0 else None)


@dataclass(frozen=True)
class Declared:
    task: str | None
    names: tuple[str, ...]
    keypoints: tuple[int, int] | None  # how many, and the numbers of each
    has_nms: bool
    is_final: bool  # its rows are detections
    is_detr: bool
    size: tuple[int, int] | None  # that it was exported for
    has_stride: bool
    rf_detr: RfDetr | None

    @classmethod
    def read(cls, metadata: Mapping[str, str]) -> Declared:
        names, shape, args = (_literal(metadata, key) for key in ("names", "kpt_shape", "args"))
        is_shape = isinstance(shape, list | tuple) and [type(n) for n in shape] == [int, int]
        has_nms = isinstance(args, dict) and args.get("nms") is True
        is_detr = metadata.get("head") == "RTDETRDecoder"
        size = _literal(metadata, "imgsz")
        is_size = isinstance(size, list | tuple) and [type(n) for n in size] == [int, int]
        rf_detr = RfDetr.read(metadata)
        return cls(
            task=metadata.get("task"),
            names=_by_number(names) or (rf_detr.names if rf_detr else ()),
            keypoints=(shape[0], shape[1]) if is_shape and shape[1] in (2, 3) else None,
            has_nms=has_nms,
            is_final=has_nms or is_detr or _literal(metadata, "end2end") is True,
            is_detr=is_detr,
            size=(size[0], size[1]) if is_size and min(size) > 0 else None,
            has_stride="stride" in metadata,
            rf_detr=rf_detr,
        )

    def fits(self, width: int) -> bool:
        return any(self.roles(width, is_final) for is_final in {self.is_final, False})

    def roles(self, width: int, is_final: bool) -> list[Role] | None:
        """The columns that it promises, if there are that many."""
        if not is_final and not self.names:
            return None
        roles: list[Role] = ["box"] * 4
        roles += ["score", "class"] if is_final else ["score"] * len(self.names)
        if self.task == "pose" and self.keypoints:
            if self.keypoints[0] * self.keypoints[1] != width - len(roles):
                return None
            roles += ["keypoint"] * (width - len(roles))
        elif self.task == "segment" and width > len(roles):
            roles += ["coefficient"] * (width - len(roles))
        elif self.task == "obb":
            roles.append("angle")
        elif self.task != "detect":
            return None
        return roles if len(roles) == width else None


def _by_number(names: Any) -> tuple[str, ...]:
    """From a list, or from a mapping in any order. A number with no name stands for itself."""
    if isinstance(names, list | tuple):
        return tuple(map(str, names))
    if not isinstance(names, dict) or not all(re.fullmatch(r"\d{1,6}", str(key)) for key in names):
        return ()
    numbered = {int(key): str(name) for key, name in names.items()}
    return tuple(numbered.get(n, str(n)) for n in range(max(numbered, default=-1) + 1))


def _literal(metadata: Mapping[str, str], key: str) -> Any:
    """Other exporters use these keys too, so what is no Python literal says nothing."""
    try:
        return ast.literal_eval(metadata.get(key, "None"))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
