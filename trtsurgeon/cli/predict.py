"""The arguments of `predict`."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import Any

import click

import trtsurgeon
from trtsurgeon.cli.common import run
from trtsurgeon.cli.options import (
    FILE,
    model_options,
    output_options,
    runtime_option,
    trust_option,
)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A flag that lacks its value would take a camera's URL, and then show its password."""
        options = (each for each in self.params if isinstance(each, click.Option))
        flags = {flag for option in options if not option.is_flag for flag in option.opts}
        for flag, value in pairwise(part for each in args for part in each.split("=", 1)):
            if flag in flags and "://" in value:
                ctx.fail(f"{flag} needs a value of its own. A URL can only be a source.")
        return super().parse_args(ctx, args)


@click.command(cls=_Command)
@click.argument("model")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "-o", "--output", type=FILE, help="Write the results as .jsonl, .csv or COCO's .json."
)
@click.option("--save", type=FILE, metavar="DIR", help="Draw the results on photos and videos.")
@click.option("--labels", type=FILE, metavar="DIR", help="Write YOLO's text file for each frame.")
@click.option("--score-threshold", type=float, help="Keep scores above it.  [default: the model's]")
@click.option(
    "--classes", multiple=True, metavar="A,B", help="Keep only these classes, by name or number."
)
@click.option("--names", type=FILE, help="Class names: one on each line, a data.yaml, or JSON.")
@click.option("--every", default=1, metavar="N", help="Take only every Nth frame of a video.")
@click.option("--tile", is_flag=True, help="Run large frames as tiles, to find small objects.")
@click.option(
    "--tile-size", type=int, metavar="PIXELS", help="A tile's side.  [default: the network's]"
)
@click.option(
    "--tile-overlap", type=float, metavar="0.2", help="The share of a tile that the next repeats."
)
@click.option(
    "--reconnect",
    default=60.0,
    show_default=True,
    metavar="SECONDS",
    help="How long to keep trying a camera that has dropped; inf never gives up.",
)
@click.option("--device", type=int, metavar="N", help="The GPU to run an engine on.  [default: 0]")
@model_options
@runtime_option
@trust_option
@output_options
def predict(**options: Any) -> None:
    """Detect objects in photos, folders, videos and cameras.

    MODEL is an end-to-end engine, or an ONNX model, which runs on the CPU. A SOURCE is a photo, a
    folder, a video file, a URL, or a webcam's number.

    \b
    Examples:
      trtsurgeon predict yolov8n.engine photos -o results.jsonl --save drawn
      trtsurgeon predict yolov8n.engine a.mp4 b.mp4 rtsp://camera/stream --classes person,car
      trtsurgeon predict yolov8n.onnx aerial.jpg --tile --labels labels
    """
    run("predict", options | {"classes": options["classes"] or None}, _to_the_end)


def _to_the_end(**options: Any) -> trtsurgeon.PredictResult:
    """Ctrl-C is how a camera's run ends, so it still gets its summary."""
    predictions = trtsurgeon.predict(**options)
    try:
        return predictions.finish()
    except KeyboardInterrupt:
        return replace(predictions.result, interrupted=True)
