"""Reading the data set that --data names, in YOLO's or COCO's format."""

from __future__ import annotations

from pathlib import Path

from trtsurgeon.accuracy.coco_data import read_coco_data
from trtsurgeon.accuracy.dataset import Dataset, from_extra
from trtsurgeon.accuracy.yolo_data import read_yolo_data
from trtsurgeon.errors import BadInput
from trtsurgeon.files import require_file
from trtsurgeon.progress import log
from trtsurgeon.sources.photos import check_images


def read_dataset(
    path: Path, split: str | None = None, images: Path | None = None, images_flag: str = "--images"
) -> Dataset:
    require_file(path, "a data.yaml, or a .json file of COCO's labels")
    from_extra("faster_coco_eval")  # so that it is missed before the long work
    log.info("Reading %s", path)
    if path.suffix.lower() == ".json":
        if split is not None:
            raise BadInput(f"{path} is one split. Leave out --split, and name that split's file.")
        dataset = read_coco_data(path, images, images_flag)
    else:
        if images is not None:
            raise BadInput(f"{path} names its own images. Leave out {images_flag}.")
        dataset = read_yolo_data(path, split or "val")
    if all(label.is_crowd for sample in dataset.samples for label in sample.labels):
        raise BadInput(f"The images of {path} have no labels, so there is no mAP. Label them.")
    check_images(sample.image for sample in dataset.samples)
    return dataset
