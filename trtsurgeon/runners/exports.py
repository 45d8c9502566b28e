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
from trtsurgeon.heads.assembly import add_pipeline
from trtsurgeon.heads.choices import Choices, ModelOptions
from trtsurgeon.heads.planning import cut_selection, library_size, plan
from trtsurgeon.inputs.generate import trial_picture
from trtsurgeon.pipeline import FramePipeline
from trtsurgeon.pipeline.steps import ADDED_NMS_KEY, END_TO_END_KEY
from trtsurgeon.reshaping import Wanted, has_open_size
from trtsurgeon.rules.standard import standard_model
from trtsurgeon.runners.reshaped import checked_reshape


def plan_end_to_end(
    model: Model, path: Path, choices: Choices, wanted: Wanted
) -> tuple[FramePipeline, Wanted]:
    """The steps to add to `model`, which is open from `path`, and the batch and size it got."""
    if END_TO_END_KEY in model.metadata:
        raise BadInput.of("The model is end-to-end already.", "Start from the original model.")
    cut: list[str] = []
    if wanted or ADDED_NMS_KEY in model.metadata:
        whole = standard_model(path, raise_old=True)
        if told := cut_selection(whole, choices, trial_picture()):
            choices, cut = told, [value.name for value in whole.graph.outputs]
            end_at(model.graph, cut)
            model.metadata.pop(ADDED_NMS_KEY, None)
    if sized := library_size(model, choices):
        choices, wanted = sized, Wanted(wanted.batch or 1, sized.size)
    if wanted and wanted.batch is None and has_open_size(model):
        wanted = Wanted()  # the letterbox gives an open size its lengths
    changed = checked_reshape(model, wanted, path, cut)
    network = standard_model(path, model.metadata if changed else {}, raise_old=True, cut=cut)
    pipeline = plan(network, choices, trial_picture())
    return replace(pipeline, is_cut=pipeline.is_cut or bool(cut)), changed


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
