"""The config and the labels with which DeepStream's nvinfer runs an engine of --add-nms."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.pipeline import FramePipeline, Preparation

CONFIG, ENGINE, LABELS = "config_infer.txt", "model.engine", "labels.txt"
_DETECTOR, _BILINEAR, _NO_CLUSTERING = 0, 1, 4
_RGB, _BGR, _GREY = range(3)
# DeepStream 9.0 runs this TensorRT on Jetson, and a later one elsewhere.
_FIRST_TENSORRT_OF_9 = (10, 13)


def parser_name(is_normalized: bool, tensorrt: str, deepstream: int | None) -> str:
    """The function of plugins/deepstream. An engine runs only on the TensorRT that built it."""
    release = tuple(map(int, tensorrt.split(".")[:2]))
    if deepstream is None and release == _FIRST_TENSORRT_OF_9:
        raise BadInput(
            f"TensorRT {tensorrt} does not show whether this is for DeepStream 8 or 9, whose "
            "parsers differ. Add --deepstream-version 8 or --deepstream-version 9."
        )
    is_older = release < _FIRST_TENSORRT_OF_9 if deepstream is None else deepstream < 9
    return f"NvDsInferParseTrtsurgeon{'Normalized' * is_normalized}{'Before9' * is_older}"


def labels(names: Sequence[str], count: int) -> str:
    """nvinfer cuts a line at a semicolon and skips an empty one, which would shift the classes."""
    lines = [re.sub(r"[\s;\0]+", " ", name).strip() for name in names[:count]]
    lines += [""] * (count - len(lines))
    return "".join(f"{line or number}\n" for number, line in enumerate(lines))


def nvinfer_config(
    pipeline: FramePipeline, classes: int, batch: int, library: str, parser: str
) -> str:
    """`pipeline` has the steps before the engine, and its NMS. Paths are relative to the config."""
    _check(pipeline)
    groups: dict[str, dict[str, object]] = {
        "property": {
            "gie-unique-id": 1,
            "network-type": _DETECTOR,
            "model-engine-file": ENGINE,
            "batch-size": batch,
            **_preparation(pipeline.preparation),
            "custom-lib-path": library,
            "parse-bbox-func-name": parser,
            "cluster-mode": _NO_CLUSTERING,
            "num-detected-classes": classes,
            "labelfile-path": LABELS,
        },
        "class-attrs-all": {
            "pre-cluster-threshold": pipeline.selection.score_threshold,
            "topk": pipeline.selection.max_detections,
        },
    }
    return "\n".join(
        f"[{group}]\n" + "".join(f"{key}={value}\n" for key, value in entries.items())
        for group, entries in groups.items()
    )


def _check(pipeline: FramePipeline) -> None:
    preparation = pipeline.preparation
    if preparation.dtype != "float32" or pipeline.fixed_inputs:
        raise BadInput(
            "nvinfer feeds one float32 image, and the model takes something else or more. Export "
            "it with that input alone; `build --fp16` then makes it run in half."
        )
    if len(set(preparation.std)) > 1:
        mean = ",".join(f"{number:g}" for number in preparation.mean)
        raise BadInput(
            "nvinfer has one scale for all channels, and the model's std has one for each. To "
            f"accept their average, add --pixel-max {preparation.pixel_max} --mean={mean} "
            f"--std {np.mean(preparation.std):.4g}."
        )
    if pipeline.head.box_format == "yxyx":
        raise BadInput(
            "The engine's boxes have y first. Run `replace` with --box-format yxyx, then `build`."
        )


def _preparation(preparation: Preparation) -> dict[str, object]:
    """nvinfer computes net-scale-factor * (byte - offset), in the network's order of channels."""
    mean, std = preparation.in_bytes
    channels = 1 if preparation.grey else 3
    return {
        "infer-dims": f"{channels};{preparation.height};{preparation.width}",
        "network-input-order": int(preparation.channels_last),
        "model-color-format": _GREY if preparation.grey else _BGR if preparation.bgr else _RGB,
        "net-scale-factor": f"{1 / float(std[0]):.9g}",
        "offsets": ";".join(f"{number:g}" for number in mean[:channels]),
        "maintain-aspect-ratio": int(preparation.resize != "stretch"),
        "symmetric-padding": int(preparation.resize == "letterbox"),
        "scaling-filter": _BILINEAR,
    }
