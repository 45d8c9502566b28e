"""Running a network on a picture, to check how its head was read."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Model, Tensors
from trtsurgeon.graph.walking import exposing
from trtsurgeon.heads.anchors import Anchors, probe_anchors
from trtsurgeon.heads.network_inputs import NetworkInputs
from trtsurgeon.heads.stem import Stem, normalised_output
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.pipeline import Head, Preparation, Role, reference
from trtsurgeon.pipeline.preparation import prepare
from trtsurgeon.progress import log


@dataclass(frozen=True)
class Trial:
    outputs: Tensors
    # The standard deviation of the first convolution's output over the picture.
    contrast: float | None
    anchors: Anchors | None
    mirrored: Tensors | None  # the outputs for the picture's mirror image, where no anchors show

    def columns(self, head: Head, role: Role) -> Array:
        """[rows, columns]"""
        return np.asarray(reference.columns(self.outputs, head, role)[0])

    def scores(self, head: Head) -> Array:
        """Each row's best, after its activation and its objectness."""
        scores = reference.class_scores(self.outputs, head)[0]
        if head.background is not None:
            scores[:, head.background] = 0
        return np.asarray(scores.max(1))


def with_sizes_in_order(
    model: Model, inputs: NetworkInputs, preparation: Preparation, picture: Array, head: Head
) -> NetworkInputs:
    """A size that the network takes has the width first if its first number moves the boxes' x."""
    sizes = [pair for pair in inputs.pairs if len(set(pair.values)) > 1]
    read = {value.name for value in model.graph.fed_inputs if value.consumers}
    if not (sizes := [size for size in sizes if size.name in read]):
        return inputs
    images = np.stack([prepare(picture, preparation)[0]] * inputs.batch)
    feed, ordered = inputs.blank_feed() | {preparation.input: images}, {}
    run = on_cpu(model, "the model")
    usual = reference.columns(run(feed), head, "box")
    for size in sizes:
        narrow = replace(size, values=(1, size.values[1])).array(inputs.batch)
        moved = reference.columns(run(feed | {size.name: narrow}), head, "box") != usual
        x, y = (moved[..., axis::2].any() for axis in (0, 1))
        if x == y:
            raise BadInput.of(
                f"No run showed whether '{size.name}' has the width or the height first.",
                "Export the model with the image as its only input, or at a square size.",
            )
        is_reversed = y != (head.box_format == "yxyx")
        ordered[size] = replace(size, values=size.values[::-1]) if is_reversed else size
    return replace(inputs, fixed=tuple(ordered.get(fixed, fixed) for fixed in inputs.fixed))


def run_trial(
    model: Model, inputs: NetworkInputs, preparation: Preparation, picture: Array, head: Head | None
) -> Trial | None:
    """None, with a warning, where onnxruntime cannot run the model."""
    graph, layer = model.graph, Stem.of(model.graph, inputs.image).layer
    is_map = layer is not None and layer.is_op("Conv") and layer.output.rank == 4
    first = normalised_output(layer) if layer and is_map else None
    images = np.stack([prepare(picture, preparation)[0]] * inputs.batch)
    anchors = probe_anchors(model, inputs, head, preparation) if head and not head.levels else None
    mirrored = None
    log.info("Trying the model on a picture")
    try:
        with exposing(graph, [first] if first else []):
            run = on_cpu(model, "the model")
            outputs = run(inputs.blank_feed() | {preparation.input: images})
            if head and not anchors:
                images = np.flip(images, 2 if inputs.channels_last else 3).copy()
                mirrored = run(inputs.blank_feed() | {preparation.input: images})
    except BadInput as error:
        log.warning(
            "onnxruntime cannot run the model, so the reading of its head was not tried. "
            "Check the engine's results on a photo that you know."
        )
        log.debug("%s", error)
        return None
    variances = outputs[first.name][0].var((1, 2), np.float64) if first else None
    contrast = None if variances is None else float(np.sqrt(variances.mean()))
    return Trial(outputs, contrast, anchors, mirrored)
