"""The arguments of `replace`, `build` and `restore`."""

from __future__ import annotations

from typing import Any

import click

from trtsurgeon.cli.common import run
from trtsurgeon.cli.options import (
    FILE,
    model_options,
    output_options,
    runtime_option,
    shapes_option,
)


class _CommandWithKinds(click.Command):
    """Its help ends with the rules' kinds. They import ONNX, so only that page loads them."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from trtsurgeon.rules.driver import KINDS

        formatter.write_paragraph()
        formatter.write_text(f"KINDS is a list such as nms,roialign, from: {', '.join(KINDS)}.")


@click.command(cls=_CommandWithKinds)
@click.argument("model", type=FILE)
@click.option("-o", "--output", type=FILE, help="Where to write it.  [default: MODEL.surgeon.onnx]")
@click.option("--only", multiple=True, metavar="KINDS", help="Apply only these rewrites.")
@click.option("--skip", multiple=True, metavar="KINDS", help="Do not apply these rewrites.")
@click.option("--all", is_flag=True, help="Also replace what TensorRT runs faster itself.")
@click.option(
    "--static", is_flag=True, help="Give outputs of fixed size: padded rows and a valid count."
)
@click.option("--batch", metavar="N|any", help="Change the batch that the model was exported with.")
@click.option(
    "--end-to-end",
    is_flag=True,
    help="Take frames of any size, and give final results as the model's own library does.",
)
@click.option(
    "--add-nms", is_flag=True, help="Append an NMS to a raw head, with no frame handling."
)
@click.option(
    "--score-threshold",
    type=float,
    help="Keep detections that score above this.  [default: the library's; --add-nms: 0.25]",
)
@click.option(
    "--iou-threshold",
    type=float,
    help="NMS suppresses above this IoU.  [default: the library's; --add-nms: 0.45]",
)
@click.option(
    "--max-detections",
    type=int,
    help="The most detections per image.  [default: the library's; --add-nms: 100]",
)
@click.option(
    "--best-class/--every-class", default=None, help="Which of an anchor's classes are candidates."
)
@click.option(
    "--class-agnostic/--per-class", default=None, help="Whether NMS suppresses across classes."
)
@click.option(
    "--rotated-nms",
    type=click.Choice(["fast", "greedy"]),
    help="In fast NMS, a suppressed box still suppresses.",
)
@click.option(
    "--frames",
    type=click.Choice(["rgb", "bgr"]),
    help="The channel order of your frames; OpenCV's is bgr.",
)
@click.option("--packed-masks", is_flag=True, help="Give masks as one bit for each pixel.")
@model_options
@click.option("--layout", metavar="NAME", help="With --add-nms: the head's layout, as in yolov8.")
@click.option(
    "--box-coding",
    type=click.Choice(["corners", "center"]),
    help="With --add-nms: how boxes are coded.  [default: read from the graph]",
)
@click.option("--dry-run", is_flag=True, help="Report, and write nothing.")
@output_options
def replace(**options: Any) -> None:
    """Rewrite a model to use trtsurgeon's plugins.

    \b
    Examples:
      trtsurgeon replace model.onnx
      trtsurgeon replace model.onnx --static -o fixed.onnx
      trtsurgeon replace yolo11n-seg.onnx --end-to-end --frames bgr
      trtsurgeon replace yolo11n.onnx --end-to-end --batch any --input-size 384x640
      trtsurgeon replace yolo.onnx --add-nms --score-threshold 0.3
      trtsurgeon replace model.onnx --only nms,roialign --dry-run
    """
    run("replace", options)


@click.command()
@click.argument("model", type=FILE, required=False)
@click.option("-o", "--output", type=FILE, help="Where to write it.  [default: MODEL.engine]")
@click.option("--fp16", is_flag=True, help="Run dense layers in half; boxes and scores stay FP32.")
@click.option(
    "--plan",
    type=click.Choice(["fastest", "chain", "tensorrt"]),
    help="With --fp16: run the convolutions as a chain of our kernels, which builds in seconds; as "
    "TensorRT's layers; or time both.  [default: fastest; without a GPU, tensorrt]",
)
@click.option(
    "--keep-fp32",
    multiple=True,
    metavar="PATTERN",
    help="With --fp16: keep the nodes with these names in FP32; takes * and ?.",
)
@shapes_option("--min-shapes", "The smallest shapes of dynamic inputs.")
@shapes_option("--opt-shapes", "The shapes to tune for.")
@shapes_option("--max-shapes", "The largest shapes.")
@click.option(
    "--workspace",
    metavar="SIZE",
    help="Scratch memory that a layer may use: in MiB, or with a unit, as in 2G.",
)
@click.option(
    "--timing-cache",
    type=FILE,
    help="Keep kernel timings in this file, to build faster next time.  [default: in ~/.cache]",
)
@click.option("--no-timing-cache", is_flag=True, help="Time every kernel anew, and keep nothing.")
@click.option(
    "--optimization-level",
    type=int,
    metavar="0..5",
    help="Lower builds sooner; higher may run faster.",
)
@click.option(
    "--aux-streams",
    type=int,
    metavar="0..7",
    help="Streams on which TensorRT may run its layers side by side.  [default: its own choice]",
)
@click.option("--embed-plugins", is_flag=True, help="Put the plugin library inside the engine.")
@runtime_option
@output_options
def build(**options: Any) -> None:
    """Build a TensorRT engine.

    With no MODEL, it takes the one that `replace` last wrote in this folder.

    \b
    Examples:
      trtsurgeon build --fp16
      trtsurgeon build --fp16 --plan chain
      trtsurgeon build model.surgeon.onnx --opt-shapes images:1x3x640x640 \\
          --max-shapes images:8x3x640x640
    """
    run("build", options)


@click.command()
@click.argument("model", type=FILE)
@click.option("-o", "--output", type=FILE, required=True, help="Where to write it.")
@output_options
def restore(**options: Any) -> None:
    """Expand plugin nodes into standard ONNX.

    \b
    Example:
      trtsurgeon restore model.surgeon.onnx -o plain.onnx
    """
    run("restore", options)


COMMANDS = (replace, build, restore)
