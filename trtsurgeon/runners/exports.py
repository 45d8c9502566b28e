"""Planning how an export is to take frames, for `replace` and `predict` alike."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model
from trtsurgeon.graph.storage import read_proto, save
from trtsurgeon.graph.walking import end_at
from trtsurgeon.heads.added_nms import undo_added_nms
from trtsurgeon.heads.assembly import add_pipeline
from trtsurgeon.heads.choices import SELECTING, Choices, ModelOptions
from trtsurgeon.heads.planning import library_size, plan
from trtsurgeon.inputs.generate import trial_picture
from trtsurgeon.pipeline import FramePipeline, Pipeline
from trtsurgeon.pipeline.steps import ADDED_NMS_KEY, END_TO_END_KEY
from trtsurgeon.reshaping import Wanted, has_open_size
from trtsurgeon.rules.standard import standard_model
from trtsurgeon.runners.reshaped import checked_reshape


def plan_end_to_end(
    model: Model, path: Path, choices: Choices, wanted: Wanted
) -> tuple[FramePipeline, Wanted]:
    """The steps to add to `model`, which is open from `path`, and the batch and size that it got.

    An NMS that --add-nms appended gives way to one with the same settings.
    """
    if END_TO_END_KEY in model.metadata:
        raise BadInput.of("The model is end-to-end already.", "Start from the original model.")
    if added := Pipeline.read(model.metadata):
        settings = {name: getattr(added.selection, name) for name in SELECTING}
        told = undo_added_nms(model, added, choices)
        choices = replace(told, **settings | choices.given_of(SELECTING))
        del model.metadata[ADDED_NMS_KEY]
    if sized := library_size(model, choices):
        choices, wanted = sized, Wanted(wanted.batch or 1, sized.size)
    if wanted and wanted.batch is None and has_open_size(model):
        wanted = Wanted()  # the letterbox gives an open size its lengths
    changed = checked_reshape(model, wanted, path)
    network = standard_model(path, model.metadata if changed else {}, raise_old=True)
    if added is None:
        return plan(network, choices, trial_picture()), changed
    end_at(network.graph, added.head.outputs)
    return replace(plan(network, choices, trial_picture()), is_cut=True), changed


def takes_frames(path: Path) -> bool:
    return any(entry.key == END_TO_END_KEY for entry in read_proto(path).metadata_props)


@contextmanager
def end_to_end_copy(
    path: Path, score_threshold: float | None, options: ModelOptions
) -> Iterator[Path]:
    """With the steps that `replace --end-to-end` adds, and none of its rewrites for TensorRT."""
    choices = Choices.of(options, ModelOptions, score_threshold=score_threshold)
    model = standard_model(path, raise_old=True)
    pipeline, _ = plan_end_to_end(model, path, choices, Wanted(size=choices.size))
    add_pipeline(model, pipeline)
    with tempfile.TemporaryDirectory(prefix="trtsurgeon-") as folder:
        save(model, copy := Path(folder, path.name))
        yield copy
