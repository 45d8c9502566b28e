"""The arguments of `compare`."""

from __future__ import annotations

from typing import Any

import click

from trtsurgeon.cli.common import run
from trtsurgeon.cli.options import (
    FILE,
    head_options,
    output_options,
    pixel_options,
    runtime_option,
    shapes_option,
    trust_option,
)


@click.command()
@click.argument("reference", type=FILE, required=False)
@click.argument("candidate", type=FILE, required=False)
@click.option(
    "--inputs", type=FILE, help="Run on the inputs in this .npz, .npy or Polygraphy JSON file."
)
@shapes_option("--shapes", "The shapes of generated inputs, where the model's vary.")
@click.option(
    "--seed",
    type=int,
    default=0,
    show_default=True,
    help="The seed of drawn pictures and generated inputs.",
)
@click.option("--images", type=FILE, metavar="DIR|FILE", help="Run on photos.")
@pixel_options
@click.option("--letterbox", is_flag=True, help="Short for --resize letterbox.")
@click.option(
    "--precision",
    type=click.Choice(["fp32", "fp16", "int8"]),
    help="Use this precision's tolerances.  [default: the lower of the two files']",
)
@click.option(
    "--box-tol",
    type=float,
    help="Tolerance for boxes, relative to their side.  [default: 0.001, or 0.03 in FP16]",
)
@click.option(
    "--score-tol",
    type=float,
    help="Absolute tolerance for scores.  [default: 1e-4, or 0.02 in FP16]",
)
@click.option(
    "--mask-iou",
    type=float,
    help="The lowest IoU at which masks match.  [default: 0.999, or 0.97 in FP16]",
)
@click.option(
    "--min-score",
    type=float,
    help="Anchors that score less are judged by score alone.  [default: 0.05]",
)
@click.option(
    "--atol",
    type=float,
    help="Absolute tolerance for values and boxes.  [default: scaled to each output]",
)
@click.option("--rtol", type=float, help="Relative tolerance.  [default: 1e-4, or 1e-2 in FP16]")
@head_options
@click.option("--locate", is_flag=True, help="Find the node at which a difference starts.")
@click.option(
    "--report",
    type=FILE,
    metavar="OUT.html",
    help="Write a page that draws both files' detections.",
)
@click.option(
    "--save-inputs", type=FILE, metavar="OUT.json", help="Write the inputs in Polygraphy's format."
)
@click.option(
    "--save-outputs",
    type=FILE,
    metavar="OUT.json",
    help="Write both files' outputs in Polygraphy's format.",
)
@click.option("--runner", help="Which Polygraphy runner to judge, if CANDIDATE holds several.")
@runtime_option
@trust_option
@output_options
def compare(**options: Any) -> None:
    """Check an engine or a model against onnxruntime.

    REFERENCE is the original model; CANDIDATE is an engine, an ONNX file or Polygraphy's saved
    outputs. What is left out is taken from the last steps in this folder.

    \b
    Examples:
      trtsurgeon compare
      trtsurgeon compare model.onnx model.engine --inputs batch.npz
      trtsurgeon compare model.onnx model.surgeon.onnx --seed 7
      trtsurgeon compare --images photos --report out.html
      trtsurgeon compare --locate
    """
    run("compare", options)
