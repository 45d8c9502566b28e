"""The arguments of `inspect`, `bench`, `doctor` and `export`."""

from __future__ import annotations

from typing import Any

import click

from trtsurgeon.cli.common import fail, run
from trtsurgeon.cli.options import (
    FILE,
    output_options,
    pixel_options,
    runtime_option,
    shapes_option,
    trust_option,
)
from trtsurgeon.errors import SurgeonError


@click.command()
@click.argument("path", type=FILE, metavar="MODEL|ENGINE")
@click.option("--inputs", type=FILE, help="Run the model on these, to find what overflows FP16.")
@runtime_option
@trust_option
@output_options
def inspect(**options: Any) -> None:
    """List a model's obstacles, or how an engine was built.

    \b
    Examples:
      trtsurgeon inspect model.onnx
      trtsurgeon inspect model.onnx --inputs batch.npz
      trtsurgeon inspect model.engine
    """
    run("inspect", options)


@click.command()
@click.argument("engine", type=FILE, required=False)
@click.option("--baseline", is_flag=True, help="Also build and time the untouched model.")
@click.option(
    "--inputs", type=FILE, help="Run on the inputs in this .npz, .npy or Polygraphy JSON file."
)
@shapes_option("--shapes", "The shapes of generated inputs, where the engine's vary.")
@click.option("--profile", is_flag=True, help="List the time of each layer.")
@runtime_option
@trust_option
@output_options
def bench(**options: Any) -> None:
    """Time an engine on the GPU.

    With no ENGINE, it takes the one last built in this folder.

    \b
    Examples:
      trtsurgeon bench --baseline
      trtsurgeon bench model.engine --inputs photo.npy --profile
    """
    run("bench", options)


@click.command()
@click.option("--library-path", is_flag=True, help="Print only the plugin library's path.")
@click.option(
    "--self-test", is_flag=True, help="Also build and check small engines, for a bug report."
)
@output_options
def doctor(library_path: bool, **options: Any) -> None:
    """Say which commands can work on this machine.

    \b
    Examples:
      trtsurgeon doctor
      trtsurgeon doctor --self-test
      trtexec --loadEngine=model.engine --staticPlugins="$(trtsurgeon doctor --library-path)"
    """
    if not library_path:
        return run("doctor", options)
    from trtsurgeon.runtime import machine

    try:
        click.echo(machine.library_path())
    except SurgeonError as error:
        fail(error, options["as_json"])


@click.group()
def export() -> None:
    """Package an engine for Triton or DeepStream.

    \b
    Examples:
      trtsurgeon export triton models --backend python
      trtsurgeon export deepstream detector
    """


@export.command()
@click.argument("folder", type=FILE, metavar="DIR")
@click.argument("engine", type=FILE, required=False)
@click.option(
    "--backend",
    type=click.Choice(["tensorrt", "python"]),
    default="tensorrt",
    show_default=True,
    help="tensorrt serves the engine's tensors; python takes encoded images and gives detections.",
)
@click.option("--name", help="The model's name in the server.  [default: the engine's]")
@click.option("--instances", type=int, default=1, show_default=True, help="Copies on each GPU.")
@click.option(
    "--batching/--no-batching",
    default=True,
    help="Turn on dynamic batching, if the engine supports it.  [default: on]",
)
@trust_option
@output_options
def triton(**options: Any) -> None:
    """Add an engine to a Triton Inference Server model repository.

    With no ENGINE, it takes the one last built in this folder. The Python backend also takes an
    end-to-end ONNX model, and runs it on the CPU.

    \b
    Examples:
      trtsurgeon export triton models --backend python
      trtsurgeon export triton models yolo.engine --name detector --instances 2
    """
    run("export_triton", options)


@export.command()
@click.argument("folder", type=FILE, metavar="DIR")
@click.argument("engine", type=FILE, required=False)
@click.option(
    "--deepstream-version",
    type=click.IntRange(6),
    help="DeepStream's major version.  [default: the one that has the engine's TensorRT]",
)
@pixel_options
@click.option(
    "--box-units",
    type=click.Choice(["pixels", "shares"]),
    help="Whether the engine's boxes are in pixels, or normalized from 0 to 1.",
)
@output_options
def deepstream(**options: Any) -> None:
    """Write a folder with all that DeepStream's nvinfer needs for an engine of --add-nms.

    With no ENGINE, it takes the one last built in this folder.

    \b
    Examples:
      trtsurgeon export deepstream detector
      trtsurgeon export deepstream detector yolov7.engine --resize letterbox --pixel-max 1
    """
    run("export_deepstream", options)


COMMANDS = (inspect, bench, export, doctor)
