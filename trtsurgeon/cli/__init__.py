"""The command line. Nothing heavy is imported until a command runs."""

from __future__ import annotations

import click

import trtsurgeon
from trtsurgeon.cli import accuracy, compare, predict, tools, workflow


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(trtsurgeon.__version__, prog_name="trtsurgeon")
def main() -> None:
    """Get an object detector from ONNX into TensorRT, with the same results.

    \b
      trtsurgeon replace yolov8n.onnx --end-to-end
      trtsurgeon build --fp16
      trtsurgeon compare
      trtsurgeon predict yolov8n.engine photo.jpg --save drawn

    Exit codes: 0 success, 1 outputs differ, too much mAP is lost or a source had faults,
    2 bad input or usage, 3 inconclusive, 4 this machine lacks something, such as a GPU.
    """


for _command in (
    *workflow.COMMANDS,
    compare.compare,
    predict.predict,
    *accuracy.COMMANDS,
    *tools.COMMANDS,
):
    main.add_command(_command)
