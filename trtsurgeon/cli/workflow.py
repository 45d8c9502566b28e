"""replace, build, compare and restore."""

from __future__ import annotations

from typing import Any

import click

from trtsurgeon.cli.common import (
    FILE,
    output_options,
    run,
    runtime_option,
    shapes_option,
    trust_option,
)


@click.command()
@click.argument("model", type=FILE)
@click.option("-o", "--output", type=FILE, help="Where to write it.  [default: MODEL.surgeon.onnx]")
@click.option("--only", multiple=True, metavar="KINDS", help="Make only these kinds of rewrite.")
@click.option("--skip", multiple=True, metavar="KINDS", help="Make all but these kinds.")
@click.option("--all", is_flag=True, help="Also replace what TensorRT runs faster itself.")
@click.option(
    "--static", is_flag=True, help="Leave outputs padded, with a count, in place of trimmed."
)
@click.option("--add-nms", is_flag=True, help="Append an NMS to a model that ends in a raw head.")
@click.option("--score-threshold", type=float, help="With --add-nms.  [default: 0.25]")
@click.option("--iou-threshold", type=float, help="With --add-nms.  [default: 0.45]")
@click.option("--max-detections", type=int, help="With --add-nms, per image.  [default: 100]")
@click.option("--layout", metavar="NAME", help="The head's layout, where its shape is ambiguous.")
@click.option(
    "--box-coding",
    type=click.Choice(["corners", "center"]),
    help="[default: center in one head, corners in separate boxes]",
)
@click.option("--dry-run", is_flag=True, help="Report, and write nothing.")
@output_options
def replace(**options: Any) -> None:
    """Rewrite a model to use trtsurgeon's plugins.

    KINDS is a list such as nms,roialign, from migrate, fpn, if, roialign, masks, keypoints, topk,
    nms, maxpool, leakyrelu and filter.

    \b
    Examples:
      trtsurgeon replace model.onnx
      trtsurgeon replace model.onnx --static -o fixed.onnx
      trtsurgeon replace yolo.onnx --add-nms --score-threshold 0.3
      trtsurgeon replace model.onnx --only nms,roialign --dry-run
    """
    run("replace", options)


@click.command()
@click.argument("model", type=FILE, required=False)
@click.option("-o", "--output", type=FILE, help="Where to write it.  [default: MODEL.engine]")
@click.option("--fp16", is_flag=True, help="Run dense layers in half; boxes and scores stay FP32.")
@click.option(
    "--keep-fp32", multiple=True, metavar="PATTERN", help="Nodes that --fp16 leaves alone."
)
@shapes_option("--min-shapes", "The smallest shapes of dynamic inputs.")
@shapes_option("--opt-shapes", "The shapes to tune for.")
@shapes_option("--max-shapes", "The largest shapes.")
@click.option(
    "--workspace", metavar="SIZE", help="Scratch memory that a layer may use: MiB, or as in 2G."
)
@click.option(
    "--timing-cache", type=FILE, help="Read and update this file, to build faster next time."
)
@click.option(
    "--optimization-level",
    type=int,
    metavar="0..5",
    help="Lower builds sooner; higher may run faster.",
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
      trtsurgeon build model.surgeon.onnx --opt-shapes images:1x3x640x640 \\
          --max-shapes images:8x3x640x640
    """
    run("build", options)


@click.command()
@click.argument("reference", type=FILE, required=False)
@click.argument("candidate", type=FILE, required=False)
@click.option("--inputs", type=FILE, help="An .npz, .npy or Polygraphy JSON file.")
@shapes_option("--shapes", "The shapes of generated inputs, where the model's vary.")
@click.option("--seed", type=int, default=0, show_default=True, help="For generated inputs.")
@click.option("--images", type=FILE, metavar="DIR|FILE", help="Run on photos.")
@click.option("--mean", metavar="M,M,M", help="With --images: subtracted from each channel.")
@click.option("--std", metavar="S,S,S", help="With --images: then divides each channel.")
@click.option(
    "--pixel-max",
    type=int,
    metavar="1|255",
    help="With --images: white, before --mean.  [default: 1]",
)
@click.option("--bgr", is_flag=True, help="With --images: blue first, as OpenCV has it.")
@click.option("--letterbox", is_flag=True, help="With --images: pad in place of stretching.")
@click.option(
    "--atol", type=float, help="Absolute tolerance.  [default: follows the output's size]"
)
@click.option("--rtol", type=float, help="Relative tolerance.  [default: 1e-4, or 1e-2 in FP16]")
@click.option("--locate", is_flag=True, help="Find the node at which a difference starts.")
@click.option(
    "--report", type=FILE, metavar="OUT.html", help="Write a page with both sides' boxes."
)
@click.option(
    "--box-format",
    type=click.Choice(["xyxy", "yxyx", "cxcywh"]),
    help="With --report: how to draw the boxes.  [default: xyxy]",
)
@runtime_option
@trust_option
@output_options
def compare(**options: Any) -> None:
    """Check an engine or a model against onnxruntime.

    REFERENCE is the original model; CANDIDATE is an engine or an ONNX file. What is left out is
    taken from the last steps in this folder.

    \b
    Examples:
      trtsurgeon compare
      trtsurgeon compare model.onnx model.engine --inputs batch.npz
      trtsurgeon compare model.onnx model.surgeon.onnx --seed 7
      trtsurgeon compare --images photos --letterbox --report out.html
      trtsurgeon compare --locate
    """
    run("compare", options)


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


COMMANDS = (replace, build, compare, restore)
