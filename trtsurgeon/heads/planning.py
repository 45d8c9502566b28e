"""Planning the steps of --end-to-end from a raw model and the user's flags."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Model
from trtsurgeon.graph.inference import freeze_defaults
from trtsurgeon.heads.added_nms import undo_added_nms
from trtsurgeon.heads.choices import SCALING, SELECTING, Choices
from trtsurgeon.heads.companions import with_query_masks, without_training_heads
from trtsurgeon.heads.correcting import (
    check_columns,
    check_outputs,
    corrected_head,
    declared_shapes,
    refusal,
    with_background,
)
from trtsurgeon.heads.evidence import Evidence
from trtsurgeon.heads.fitting import (
    boxes_are_normalized,
    check_units,
    fit_head,
    keypoints_are_normalized,
)
from trtsurgeon.heads.level_heads import LevelHeads, read_level_heads
from trtsurgeon.heads.level_trial import tried_head
from trtsurgeon.heads.libraries import LIBRARIES, Library, library_of
from trtsurgeon.heads.lists import cut_before_list
from trtsurgeon.heads.metadata import Declared
from trtsurgeon.heads.network_inputs import (
    NetworkInputs,
    has_placeholder_size,
    settle_inputs,
)
from trtsurgeon.heads.placing import check_places
from trtsurgeon.heads.preparing import (
    check_contrast,
    check_scaled_once,
    choose_preparation,
    library_preparation,
    stem_of,
)
from trtsurgeon.heads.reading import read_heads
from trtsurgeon.heads.selecting import (
    above_own_threshold,
    choose_selection,
    needs_nms,
    with_class_count,
)
from trtsurgeon.heads.trial import Trial, run_trial, with_sizes_in_order
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.pipeline import FramePipeline, Head, Pipeline, Preparation
from trtsurgeon.pipeline.steps import END_TO_END_KEY

_RUNNING_CURE = "Export it at a fixed size that it was made for"


def plan(model: Model, choices: Choices, picture: Array, validation: bool = False) -> FramePipeline:
    """`model` is in standard ONNX, and gets a fixed size if it has none. It is run on `picture`.

    With `validation`, the defaults are those that its library measures mAP with.
    """
    if END_TO_END_KEY in model.metadata:
        raise BadInput.of("The model is end-to-end already.", "Start from the original model.")
    freeze_defaults(model.graph)
    inputs, declared = settle_inputs(model, choices.size), Declared.read(model.metadata)
    shapes, heads = _read_heads(model, inputs)
    if after_cut := cut_before_list(model, inputs, heads, choices, picture):
        return replace(plan(model, after_cut, picture, validation), is_cut=True)
    if undecoded := read_level_heads(model, (inputs.height, inputs.width), heads, choices):
        return _plan_levels(model, inputs, undecoded, choices, picture, validation)
    choices = without_training_heads(heads, choices)
    head = _decoded_head(model, inputs, heads, shapes, choices)
    if not validation:
        check_outputs(model, head, choices)
    if choices.packed_masks and not head.prototypes:
        raise refusal(head, "It has no masks.", "Leave out --packed-masks.")
    library, evidence = library_of(head, declared, choices.library), Evidence(model)
    _check_library(head, choices)
    preparation = _preparation(model, head, inputs, choices)
    inputs = with_sizes_in_order(model, inputs, preparation, picture, head)
    trial = _trial(model, head, inputs, preparation, choices, picture)

    head = fit_head(head, trial, evidence, choices, library.weighs_lone_class)
    if head.field("class") and needs_nms(model, head, trial, choices):
        library = library_of(replace(head, selection=None), declared, choices.library)
    defaults = library.validates if validation else library.predicts
    limit = library.limit if choices.library or declared.rf_detr else evidence.detr_limit(head)
    selection = choose_selection(model, head, defaults, choices, limit)
    if not validation:
        selection = above_own_threshold(head, selection, evidence, choices)
    in_shares = _in_shares(model, head, trial, preparation, library, choices)
    points = keypoints_are_normalized(head, trial)
    pipeline = FramePipeline(
        library.name,
        preparation,
        with_class_count(head, selection, evidence, trial),
        selection,
        in_shares=in_shares,
        keypoints_differ=points not in (None, in_shares) and choices.box_units is None,
        fixed_inputs=inputs.fixed,
        bgr_frames=choices.frames == "bgr",
        packed_masks=bool(choices.packed_masks),
    )
    check_places(model, pipeline, trial, choices)
    return pipeline


def cut_selection(model: Model, choices: Choices, picture: Array) -> Choices | None:
    """Ends the model before a selection that ours is to replace, and gives that one's settings.

    None if it has no such selection. `plan` does this too, but only after any change of size.
    """
    if added := Pipeline.read(model.metadata):
        settings = {name: getattr(added.selection, name) for name in SELECTING}
        told = undo_added_nms(model, added, choices)
        return replace(told, **settings | choices.given_of(SELECTING))
    selects = any(node.is_op("NonMaxSuppression", "TopK") for node in model.graph.nodes)
    if choices.library is None or not selects:
        return None
    freeze_defaults(model.graph)
    inputs = settle_inputs(model, None, choices.size)
    return cut_before_list(model, inputs, _read_heads(model, inputs)[1], choices, picture)


def _plan_levels(
    model: Model,
    inputs: NetworkInputs,
    undecoded: LevelHeads,
    choices: Choices,
    picture: Array,
    validation: bool,
) -> FramePipeline:
    choices, head = replace(choices, library=undecoded.library), undecoded.heads[0]
    _check_anchors(head, choices)
    if LIBRARIES[undecoded.library].size and has_placeholder_size(model):
        raise BadInput.of(
            f"The model declares {inputs.height}x{inputs.width}, which is only a placeholder.",
            f"Run `trtsurgeon replace MODEL --end-to-end --library {undecoded.library}`, with any "
            "--input-size that has your frames' aspect.",
        )
    preparation = _preparation(model, head, inputs, choices)
    trial = _trial(model, head, inputs, preparation, choices, picture)
    if trial:
        head = tried_head(undecoded, trial, (inputs.height, inputs.width))
    library = library_of(head, Declared.read(model.metadata), choices.library)
    defaults = library.validates if validation else library.predicts
    pipeline = FramePipeline(
        library.name,
        preparation,
        with_background(head, choices.background_class),
        choose_selection(model, head, defaults, choices),
        fixed_inputs=inputs.fixed,
        bgr_frames=choices.frames == "bgr",
    )
    check_places(model, pipeline, None, choices)
    return pipeline


def library_size(model: Model, choices: Choices) -> Choices | None:
    """The choices with a size to run at, if the named library's export declares a placeholder.

    Such a library runs each frame at its own size, so a size that the user has not fitted to the
    frames must keep their aspect.
    """
    size = LIBRARIES[choices.library].size if choices.library else None
    if size is None or not has_placeholder_size(model):
        return None
    if choices.size:
        return choices
    return replace(choices, input_size=size, resize=choices.resize or "top-left")


def _check_library(head: Head, choices: Choices) -> None:
    """A DETR's library has no NMS, which any other head needs."""
    if choices.library in (None, "ultralytics") or (head.field("class") and not head.has_queries):
        return
    library = LIBRARIES[choices.library or ""]
    if library.is_detr != head.has_queries or library.needs_maps:
        kind = "a DETR's queries" if head.has_queries else "decoded anchors"
        problem = f"Its rows are {kind}, unlike those of {library.name}."
        raise refusal(head, problem, "Correct --library, or leave it out.")


def _check_anchors(head: Head, choices: Choices) -> None:
    if choices.anchor_sizes and not (head.levels and head.levels.coding.box == "squashed"):
        raise refusal(head, "It needs no anchors.", "Leave out --anchors.")


def plan_preparation(model: Model, choices: Choices, picture: Array) -> Preparation:
    """For a model with any head, or none."""
    inputs = settle_inputs(model, choices.size)
    preparation = _preparation(model, None, inputs, choices)
    _trial(model, None, inputs, preparation, choices, picture)
    return preparation


def _preparation(
    model: Model, head: Head | None, inputs: NetworkInputs, choices: Choices
) -> Preparation:
    heads = [head] if head else read_heads(model)
    defaults = library_preparation(model, heads, inputs.blank, choices.library)
    preparation = choose_preparation(inputs.blank, defaults, choices)
    check_scaled_once(model, preparation)
    return preparation


def _trial(
    model: Model,
    head: Head | None,
    inputs: NetworkInputs,
    preparation: Preparation,
    choices: Choices,
    picture: Array,
) -> Trial | None:
    trial = run_trial(model, inputs, preparation, picture, head)
    if trial and trial.contrast is not None:
        check_contrast(trial.contrast, preparation, bool(choices.given_of(SCALING)))
    return trial


def _in_shares(
    model: Model,
    head: Head,
    trial: Trial | None,
    preparation: Preparation,
    library: Library,
    choices: Choices,
) -> bool:
    if choices.box_units:
        check_units(head, trial, library.in_shares, choices.box_units == "shares")
        return choices.box_units == "shares"
    # Pixels that the user has scaled wrongly can throw the boxes anywhere.
    is_trusted = bool(choices.given_of(SCALING))
    in_shares = boxes_are_normalized(head, trial, preparation, library.in_shares, is_trusted)
    if not in_shares and stem_of(model, preparation).resizes:
        raise refusal(
            head,
            "The graph resizes its image, so its boxes may be in the pixels of another size.",
            "Export it without that. If it scales the boxes back, add --box-units pixels.",
        )
    return in_shares


def _read_heads(model: Model, inputs: NetworkInputs) -> tuple[dict[str, list[int]], list[Head]]:
    """With the outputs' shapes."""
    shapes, fed = declared_shapes(model), None
    lengths = (n for value in model.graph.outputs for n in (value.shape or ["?"] * 2)[1:])
    batches = {value.shape[0] for value in model.graph.outputs if value.shape}
    # Inference cannot follow every computed shape, nor tell that a traced batch is an open one.
    is_mixed = len(batches) > 1 and any(isinstance(n, str) for n in batches)
    if is_mixed or not all(isinstance(n, int) for n in lengths):
        feed = inputs.blank_feed()
        run = on_cpu(model, "the model", cure=_RUNNING_CURE)
        shapes = {name: list(array.shape) for name, array in run(feed).items()}
        fed = {name: list(array.shape) for name, array in feed.items()} | shapes
    return shapes, read_heads(model, fed)


def _decoded_head(
    model: Model,
    inputs: NetworkInputs,
    heads: Sequence[Head],
    shapes: Mapping[str, list[int]],
    choices: Choices,
) -> Head:
    head = corrected_head(model, heads, shapes, choices)
    head = with_query_masks(model, head, shapes, (inputs.height, inputs.width), choices)
    _check_anchors(head, choices)
    if head.box_format is None and inputs.pairs:
        head = replace(head, box_format="xyxy")  # such an input is for scaling corners
    check_columns(head, shapes, choices)
    is_told = choices.box_format or choices.library
    if inputs.channels_last and head.box_format == "xyxy" and not is_told:
        problem = "With channels last, as in TensorFlow, y may come before x."
        raise refusal(head, problem, "Add --box-format yxyx, or else --box-format xyxy.")
    return with_background(head, choices.background_class)
