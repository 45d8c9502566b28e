"""Flags on frames, heads and results, which several commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


preparation_options = _together(
    click.option("--input-size", metavar="HxW", help="The network's input size, if it is dynamic."),
    click.option(
        "--resize",
        type=click.Choice(["letterbox", "top-left", "stretch"]),
        help="How a frame is fitted to the network.",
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
        type=click.Choice(["xyxy", "yxyx", "cxcywh"]),
        help="How the head's boxes are coded.",
    ),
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
)
