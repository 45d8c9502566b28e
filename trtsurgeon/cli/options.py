"""The flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(path_type=Path)
# Those of heads/libraries.py, which --help should not wait for.
LIBRARY_NAMES = (
    *("ultralytics", "yolov5", "yolov5-face", "yolov7", "yolov9", "yolox", "darknet", "ppyoloe"),
    *("ppyoloe-legacy", "nanodet", "nanodet-plus", "picodet", "centernet", "scrfd", "yunet"),
    *("centerface", "ultraface", "detr", "deformable-detr", "rtdetr", "dfine", "deim", "rf-detr"),
)


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


runtime_option = click.option(
    "--runtime",
    type=click.Choice(["tensorrt", "rtx"]),
    help="Which TensorRT to use, if both are installed.",
)
trust_option = click.option(
    "--trust-engine",
    is_flag=True,
    help="Load an engine that holds host code and was not built in this folder.",
)


def shapes_option(name: str, purpose: str) -> Callable[[Command], Command]:
    return click.option(name, multiple=True, metavar="NAME:1x3x640x640", help=purpose)


output_options = _together(
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    click.option("-v", "--verbose", is_flag=True, help="Show more, such as TensorRT's log."),
)

pixel_options = _together(
    click.option(
        "--library",
        type=click.Choice(LIBRARY_NAMES, case_sensitive=False),
        metavar="NAME",
        help="The project that made the model, for its preprocessing, coding and thresholds: "
        f"{', '.join(LIBRARY_NAMES)}.",
    ),
    click.option(
        "--resize",
        type=click.Choice(["letterbox", "top-left", "stretch"]),
        help="How an image is fitted to the network.  [default: as the model's library does]",
    ),
    click.option("--bgr/--rgb", default=None, help="The order of channels that the network takes."),
    click.option(
        "--pixel-max",
        type=int,
        metavar="1|255",
        help="The value of a white pixel, before --mean and --std.",
    ),
    click.option("--mean", metavar="A,B,C", help="Subtracted from the pixels."),
    click.option("--std", metavar="A,B,C", help="What the pixels are then divided by."),
)

head_options = _together(
    click.option(
        "--head",
        multiple=True,
        metavar="OUTPUT=ROLES",
        help="An output's columns, as in output0=box,objectness,score:80.",
    ),
    click.option(
        "--box-format",
        type=click.Choice(["xyxy", "yxyx", "cxcywh", "ltwh"]),
        help="How the head's boxes are coded.",
    ),
)

model_options = _together(
    click.option(
        "--input-size",
        metavar="HxW",
        help="The network's size, in place of the export's.",
    ),
    pixel_options,
    head_options,
    click.option(
        "--box-units",
        type=click.Choice(["pixels", "shares"]),
        help="Whether the head's boxes are in pixels, or normalized from 0 to 1.",
    ),
    click.option(
        "--score-activation",
        type=click.Choice(["none", "sigmoid", "softmax"]),
        help="The activation to apply to the head's scores.",
    ),
    click.option(
        "--background-class",
        type=int,
        help="A score column to ignore, or -1 for none.  [default: read from the graph]",
    ),
    click.option(
        "--anchors",
        metavar="W,H,...",
        help="The anchors' sizes in pixels, for a YOLOv5 or YOLOv7 cut before its decoding.",
    ),
)
