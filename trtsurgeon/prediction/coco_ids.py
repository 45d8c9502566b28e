"""The ids in COCO's results, such that pycocotools scores them against COCO's own annotations."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from trtsurgeon.pipeline import Head
from trtsurgeon.prediction.filters import class_count, plain
from trtsurgeon.progress import log
from trtsurgeon.sources.frames import Source

_NAMES = """person bicycle car motorcycle airplane bus train truck boat traffic_light fire_hydrant
    stop_sign parking_meter bench bird cat dog horse sheep cow elephant bear zebra giraffe backpack
    umbrella handbag tie suitcase frisbee skis snowboard sports_ball kite baseball_bat
    baseball_glove skateboard surfboard tennis_racket bottle wine_glass cup fork knife spoon bowl
    banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair couch potted_plant
    bed dining_table toilet tv laptop mouse remote keyboard cell_phone microwave oven toaster sink
    refrigerator book clock vase scissors teddy_bear hair_drier toothbrush"""
_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
_BY_NAME = dict(zip(map(plain, _NAMES.split()), _IDS, strict=True))
# As Darknet spells them.
_BY_NAME |= {"motorbike": 4, "aeroplane": 5, "sofa": 63, "pottedplant": 64, "diningtable": 67}
_BY_NAME |= {"tvmonitor": 72}
_COCO_PHOTO = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})")


def category_ids(head: Head, sources: Sequence[Source]) -> dict[int, int]:
    """By class number. Empty for a model of other classes, or one whose numbers are the ids.

    A model with only some of COCO's names, or with 80 classes and no names, may have been trained
    on other data. It counts as COCO's on COCO's photos alone.
    """
    count = len(head.class_names) or class_count(head)
    numbers = [number for number in range(count or 0) if number != head.background]
    on_coco = all(s.kind == "photo" and _COCO_PHOTO.fullmatch(s.stem.name) for s in sources)
    if not head.class_names:
        if on_coco and count is None:
            log.warning(
                "The model does not show its classes. For COCO's ids, list them in --names."
            )
        return (
            dict(zip(numbers, _IDS, strict=True)) if on_coco and len(numbers) == len(_IDS) else {}
        )
    ids = {number: _BY_NAME.get(plain(head.class_names[number]), 0) for number in numbers}
    return ids if all(ids.values()) and (on_coco or len(set(ids.values())) == len(_IDS)) else {}


def image_ids(sources: Sequence[Source]) -> dict[Source, int | str]:
    """COCO names its photos after their ids. Those that would share one keep their names."""
    stems = {s: s.stem.as_posix().encode(errors="backslashreplace").decode() for s in sources}
    numbers = {s: _number(stem) if s.kind == "photo" else None for s, stem in stems.items()}
    uses = Counter(numbers.values())
    return {s: stems[s] if n is None or uses[n] > 1 else n for s, n in numbers.items()}


def _number(stem: str) -> int | None:
    digits = match[1] if (match := _COCO_PHOTO.fullmatch(stem)) else stem
    return int(digits) if digits.isdecimal() and int(digits) < 2**63 else None
