"""Making an ONNX model take frames, for one run on the CPU."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from trtsurgeon.accuracy.detectors import undo_added_nms
from trtsurgeon.graph import Model
from trtsurgeon.graph.storage import read_proto, save
from trtsurgeon.heads.assembly import add_pipeline
from trtsurgeon.heads.choices import SELECTING, Choices, ModelOptions
from trtsurgeon.heads.planning import plan
from trtsurgeon.inputs.generate import trial_picture
from trtsurgeon.pipeline import FramePipeline, Pipeline
from trtsurgeon.rules.standard import standard_model


def takes_frames(path: Path) -> bool:
    metadata = {entry.key: entry.value for entry in read_proto(path).metadata_props}
    return FramePipeline.read(metadata) is not None


def write_end_to_end(
    path: Path, target: Path, score_threshold: float | None, options: ModelOptions
) -> None:
    """With the steps that `replace --end-to-end` adds, and none of its rewrites for TensorRT."""
    choices = Choices.of(options, ModelOptions, score_threshold=score_threshold)
    pipeline = plan(*_network(path, choices), trial_picture())
    model, _ = _network(path, choices)  # planning may have changed the first
    add_pipeline(model, pipeline)
    save(model, target)


def _network(path: Path, choices: Choices) -> tuple[Model, Choices]:
    """An NMS that --add-nms appended is added again, with its settings."""
    model = standard_model(path, raise_old=True)
    if (added := Pipeline.read(model.metadata)) is None:
        return model, choices
    settings = {name: getattr(added.selection, name) for name in SELECTING}
    told = undo_added_nms(model, added, choices)
    return model, replace(told, **settings | choices.given_of(SELECTING))
