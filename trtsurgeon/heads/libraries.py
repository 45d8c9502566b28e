"""Each library's preprocessing, coding and thresholds, and recognising which exported a model.

docs/libraries.md names the files that each row's values come from.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from trtsurgeon.heads.level_layouts import LevelLayout
from trtsurgeon.heads.metadata import Declared
from trtsurgeon.pipeline import Head, Selection
from trtsurgeon.pipeline.levels import Coding

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_EVERY_CANDIDATE = 0.001  # the threshold of a validation


@dataclass(frozen=True)
class Library:
    name: str | None
    predicts: Selection
    # Fields of a Preparation. Empty where models with this head differ in it.
    prepares: Mapping[str, Any] = field(default_factory=dict)
    # Fields of the Selection that it measures mAP with, where they are not those of `predicts`.
    validation: Mapping[str, Any] = field(default_factory=dict)
    in_shares: bool | None = None
    layouts: tuple[LevelLayout, ...] = ()  # of its exports that are not decoded
    limit: int | None = None  # of a DETR that keeps fewer rows than it has queries
    weighs_lone_class: bool = False  # with one class too, a score is objectness times class
    vit_prepares: Mapping[str, Any] | None = None  # for its models with a ViT, if they differ
    size: tuple[int, int] | None = None  # for an export whose own is a placeholder

    @property
    def validates(self) -> Selection:
        return replace(self.predicts, **{"score_threshold": _EVERY_CANDIDATE, **self.validation})

    @property
    def needs_maps(self) -> bool:
        """Whether it picks peaks in place of an NMS."""
        return any(layout.coding.peaks for layout in self.layouts)

    @property
    def is_detr(self) -> bool:
        return self.predicts.suppression is None and not self.needs_maps


def _queries(threshold: float, clip: bool = False) -> Selection:
    return Selection(threshold, suppression=None, best_class=False, clip=clip)


_STRETCHED = {"resize": "stretch"}
_NORMALIZED = {"resize": "stretch", **IMAGENET}
_LETTERBOXED = {"resize": "letterbox"}
_EVERY_CLASS = {"best_class": False}
_YOLOV5_MAPS = LevelLayout(
    Coding("squashed", -0.5), ("box", "objectness", "score"), anchors=(3,), is_common=True
)
_YOLOV8_MAPS = LevelLayout(
    Coding("distances", 0.5, keypoint_width=3, keypoint_scale=2),
    ("box", "score"),
    bins=(16,),
    is_common=True,
)
_NANODET = Library(
    "NanoDet",
    Selection(0.35, 0.6, 100, best_class=False, clip=True),
    {
        **{"resize": "letterbox", "fill": 0, "bgr": True, "pixel_max": 255},
        **{"mean": (103.53, 116.28, 123.675), "std": (57.375, 57.12, 58.395)},
    },
    {"score_threshold": 0.05},
    layouts=(
        LevelLayout(
            Coding("distances", 0.5, bounds="clipped"),
            ("score", "box"),
            (8, 11, 17),
            is_common=True,
        ),
    ),
)
_PPYOLOE = Library(
    "PP-YOLOE+", Selection(0.5, 0.7, best_class=False), _STRETCHED, {"score_threshold": 0.01}, False
)

LIBRARIES: Mapping[str, Library] = {
    "ultralytics": Library(
        "ultralytics",
        Selection(0.25, 0.7, clip=True),
        _LETTERBOXED,
        _EVERY_CLASS,
        in_shares=False,
        layouts=(
            replace(_YOLOV8_MAPS, keypoints=range(2, 256), is_common=False),
            LevelLayout(Coding("distances", 0.5), ("box", "score"), is_common=True),
        ),
    ),
    "yolov5": Library(
        "YOLOv5",
        Selection(0.25, 0.45, 1000, clip=True),
        _LETTERBOXED,
        {"iou_threshold": 0.6, "max_detections": 300, **_EVERY_CLASS},
        in_shares=False,
        weighs_lone_class=True,
        layouts=(
            replace(
                _YOLOV5_MAPS,
                published_anchors="10,13,16,30,33,23,30,61,62,45,59,119,116,90,156,198,373,326",
            ),
        ),
    ),
    "yolov5-face": Library(
        "YOLOv5-face",
        Selection(0.6, 0.5, 1000, best_class=False, clip=True),
        _LETTERBOXED,
        {"score_threshold": 0.02},
        in_shares=False,
        weighs_lone_class=True,
        layouts=(
            replace(
                _YOLOV5_MAPS,
                parts=("box", "objectness", "keypoints", "score"),
                keypoints=(5,),
                published_anchors="4,5,8,10,13,16,23,29,43,55,73,105,146,217,231,300,335,433",
            ),
        ),
    ),
    "yolov7": Library(
        "YOLOv7",
        Selection(0.25, 0.45, clip=True),
        _LETTERBOXED,
        {"iou_threshold": 0.65, **_EVERY_CLASS},
        in_shares=False,
        layouts=(replace(_YOLOV5_MAPS, ignores_lone_class=True),),  # its models' anchors differ
    ),
    "yolov9": Library(
        "YOLOv9",
        Selection(0.25, 0.45, 1000, clip=True),
        _LETTERBOXED,
        {"iou_threshold": 0.7, "max_detections": 300, **_EVERY_CLASS},
        in_shares=False,
        layouts=(_YOLOV8_MAPS,),
    ),
    "yolox": Library(
        "YOLOX",
        Selection(0.3, 0.45, class_agnostic=True, pixel_offset=1),
        {"resize": "top-left", "bgr": True, "pixel_max": 255},
        {"iou_threshold": 0.65, "class_agnostic": False, "pixel_offset": 0},
        in_shares=False,
        layouts=(LevelLayout(Coding("log-size"), ("box", "objectness", "score"), is_common=True),),
    ),
    "darknet": Library(
        "darknet",
        Selection(0.25, 0.45, best_class=False),
        _STRETCHED,
        {"score_threshold": 0.005},
        weighs_lone_class=True,
    ),
    "ppyoloe": _PPYOLOE,
    "ppyoloe-legacy": replace(_PPYOLOE, name="PP-YOLOE", prepares=_NORMALIZED),
    "nanodet": _NANODET,
    "nanodet-plus": replace(
        _NANODET,
        name="NanoDet-Plus",
        prepares={**_NANODET.prepares, **_STRETCHED},
        layouts=(LevelLayout(Coding("distances", bounds="clipped"), ("score", "box"), (8,)),),
    ),
    "picodet": Library(
        "PicoDet",
        Selection(0.5, 0.6, 100, best_class=False),
        _NORMALIZED,
        {"score_threshold": 0.025},
        layouts=(LevelLayout(Coding("distances", 0.5), ("score", "box"), (8,)),),
    ),
    "centernet": Library(
        "CenterNet",
        Selection(0.3, max_detections=100, suppression=None, best_class=False),
        {
            **{"resize": "letterbox", "fill": 0, "bgr": True},
            **{"mean": (0.408, 0.447, 0.47), "std": (0.289, 0.274, 0.278)},
        },
        layouts=(LevelLayout(Coding("size", peaks=True), ("score", "size", "step"), strides=(4,)),),
    ),
    "scrfd": Library(
        "SCRFD",
        Selection(0.5, 0.4, 1000, pixel_offset=1),
        {
            "resize": "top-left",
            "fill": 0,
            "pixel_max": 255,
            "mean": (127.5,) * 3,
            "std": (128,) * 3,
        },
        {"score_threshold": 0.02, "iou_threshold": 0.45},
        layouts=(
            LevelLayout(
                Coding("distances"), ("score", "box"), anchors=(2, 1), classes=1, keypoints=(5,)
            ),
        ),
    ),
    "yunet": Library(
        "YuNet",
        Selection(0.5, 0.45, 1000),
        {"resize": "top-left", "fill": 0, "bgr": True, "pixel_max": 255},
        {"score_threshold": 0.02},
        layouts=(
            LevelLayout(
                Coding("log-size", root=True),
                ("score", "objectness", "box"),
                classes=1,
                keypoints=(5,),
            ),
        ),
    ),
    "centerface": Library(
        "CenterFace",
        Selection(0.5, 0.3, 1000, pixel_offset=1),
        {"resize": "stretch", "fill": 0, "pixel_max": 255},
        {"score_threshold": 0.05},
        layouts=(
            LevelLayout(
                Coding("log-size", 0.5, bounds="shifted", keypoints_in_box=True),
                ("score", "size", "step"),
                classes=1,
                keypoints=(5,),
                strides=(4,),
                y_first=True,
            ),
        ),
        size=(512, 512),
    ),
    "ultraface": Library(
        "UltraFace",
        Selection(0.7, 0.3, best_class=False),
        {"resize": "stretch", "pixel_max": 255, "mean": (127,) * 3, "std": (128,) * 3},
        {"score_threshold": 0.1},
    ),
    "detr": Library("DETR", Selection(0.5, suppression=None), _NORMALIZED),
    "deformable-detr": Library("Deformable DETR", _queries(0.5), _NORMALIZED, limit=100),
    "rtdetr": Library("RT-DETR", _queries(0.6), _STRETCHED),
    "dfine": Library("D-FINE", _queries(0.4), _STRETCHED),
    "deim": Library("DEIM", _queries(0.4), _STRETCHED, vit_prepares=_NORMALIZED),
    "rf-detr": Library("RF-DETR", _queries(0.5, clip=True), _NORMALIZED),
}
# For a kind of head that many libraries have, where none is named.
_NMS = Library(None, Selection(0.25, 0.45), validation={"iou_threshold": 0.6, **_EVERY_CLASS})
_SSD = Library("SSD", Selection(0.7, 0.5, best_class=False), validation={"score_threshold": 0.01})
_REFINING_DETR = Library("DETR with sigmoids", _queries(0.5))
_NANODET_LEVELS = 3  # NanoDet-Plus adds a fourth


def named_library(name: str, levels: int = 0) -> str:
    """NanoDet's repository has two heads, which measure from different points of a cell."""
    return "nanodet-plus" if name == "nanodet" and levels > _NANODET_LEVELS else name


def library_of(head: Head, declared: Declared, name: str | None = None) -> Library:
    """The one that is named, or else that the model shows, as it applies to this head."""
    if name is not None:
        library = LIBRARIES[named_library(name, len(head.levels.levels) if head.levels else 0)]
    else:
        library = _recognised(head, declared)
    if library.name == "ultralytics":
        library = _for_task(library, head)
    if library.name == "RF-DETR" and declared.rf_detr:
        library = replace(library, prepares={**_STRETCHED, **declared.rf_detr.normalisation})
        library = replace(library, limit=declared.rf_detr.limit)
    if _is_final(head):
        predicts = replace(library.predicts, suppression=None, pixel_offset=0)
        in_shares = head.has_queries or library.in_shares
        return replace(library, predicts=predicts, validation={}, in_shares=in_shares)
    if library.is_detr:  # its export's top rows are given an NMS
        predicts = replace(library.predicts, suppression="greedy", iou_threshold=0.45)
        return replace(library, predicts=predicts)
    return library


def _is_final(head: Head) -> bool:
    return head.has_queries or bool(head.field("class") and head.selection)


def _recognised(head: Head, declared: Declared) -> Library:
    """Where several libraries have such a head, it comes without a preparation."""
    if declared.task and head.box_format != "yolox":
        return LIBRARIES["ultralytics"]
    if _is_final(head):
        if declared.rf_detr:
            return LIBRARIES["rf-detr"]
        if head.activation == "softmax":
            return LIBRARIES["detr"]
        if head.activation == "sigmoid":
            return _REFINING_DETR
        return Library(None, Selection(0.5 if head.has_queries else 0.25))
    if [field.role for field in head.fields] == ["box", "objectness", "keypoint", "score"]:
        return LIBRARIES["yolov5-face"]
    if declared.names and declared.has_stride and head.field("objectness"):
        return LIBRARIES["yolov5"]
    if head.box_format == "yolox":
        return LIBRARIES["yolox"]
    return _NMS if head.background is None else _SSD


def _for_task(ultralytics: Library, head: Head) -> Library:
    predicts = ultralytics.predicts
    if head.has_queries:
        return replace(ultralytics, predicts=replace(predicts, clip=False), prepares=_STRETCHED)
    if head.field("angle"):
        predicts = replace(predicts, suppression="fast", clip=False)
        validation = {**ultralytics.validation, "score_threshold": 0.01}
        return replace(ultralytics, predicts=predicts, validation=validation)
    return ultralytics
