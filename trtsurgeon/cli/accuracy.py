"""The arguments of `quantize` and `evaluate`."""

from __future__ import annotations

from typing import Any

import click

from trtsurgeon.cli.common import run
from trtsurgeon.cli.options import (
    FILE,
    model_options,
    output_options,
    runtime_option,
    trust_option,
)

split_option = click.option(
    "--split", metavar="NAME", help="Which split of a data.yaml to use.  [default: val]"
)
_COCO_IMAGES = "The folder of a COCO file's images.  [default: found beside it]"


@click.command()
@click.argument("model", type=FILE)
@click.option("--images", type=FILE, required=True, metavar="DIR", help="Photos to calibrate on.")
@click.option("-o", "--output", type=FILE, help="Where to write it.  [default: MODEL.int8.onnx]")
@click.option(
    "--method",
    type=click.Choice(["minmax", "percentile", "entropy"]),
    default="percentile",
    show_default=True,
    help="How each tensor's range is calibrated.",
)
@click.option(
    "--keep-float",
    multiple=True,
    metavar="PATTERN",
    help="Do not quantize the nodes with these names; takes * and ?.",
)
@click.option(
    "--quantize-stem", is_flag=True, help="Also quantize first layers that have few channels."
)
@click.option(
    "--sensitivity-images",
    type=int,
    default=4,
    show_default=True,
    help="How many photos to measure each layer's sensitivity on; 0 skips that.",
)
@click.option("--data", type=FILE, help="Labelled images, to measure mAP before and after.")
@split_option
@click.option("--data-images", type=FILE, metavar="DIR", help=_COCO_IMAGES)
@click.option(
    "--max-drop",
    type=float,
    metavar="0.01",
    help="With --data: keep the most sensitive layers float, to lose at most this mAP.",
)
@model_options
@output_options
def quantize(**options: Any) -> None:
    """Write an INT8 model, with Q/DQ nodes where TensorRT fuses them. It needs no GPU.

    Run it before `replace`.

    \b
    Examples:
      trtsurgeon quantize model.onnx --images photos -o model.int8.onnx
      trtsurgeon quantize model.onnx --images photos --data data.yaml --max-drop 0.01
      trtsurgeon quantize model.onnx --images photos --keep-float '/model.0/*'
    """
    run("quantize", options)


@click.command()
@click.argument("models", type=FILE, nargs=-1, required=True, metavar="MODEL...")
@click.option("--data", type=FILE, required=True, help="Ultralytics' data.yaml, or COCO's JSON.")
@split_option
@click.option("--images", type=FILE, metavar="DIR", help=_COCO_IMAGES)
@click.option(
    "--max-drop",
    type=float,
    metavar="0.01",
    help="Exit with 1 if a model loses more mAP than this against the first.",
)
@click.option(
    "--save-results",
    type=FILE,
    multiple=True,
    help="Write the detections in COCO's results format. Give it once for each model.",
)
@model_options
@runtime_option
@trust_option
@output_options
def evaluate(**options: Any) -> None:
    """Measure the mAP of ONNX models and engines, side by side.

    \b
    Examples:
      trtsurgeon evaluate model.onnx --data data.yaml
      trtsurgeon evaluate model.onnx model.engine --data data.yaml --max-drop 0.005
      trtsurgeon evaluate model.engine --data instances_val2017.json --save-results found.json
    """
    run("evaluate", options)


COMMANDS = (quantize, evaluate)
