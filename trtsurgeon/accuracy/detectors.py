"""An ONNX model or an engine as a detector that `evaluate` can run on images."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trtsurgeon import ops
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model
from trtsurgeon.graph.quantization import has_int8
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.heads.added_nms import undo_added_nms
from trtsurgeon.heads.assembly import computes_in_half
from trtsurgeon.heads.choices import Choices
from trtsurgeon.heads.evidence import Evidence
from trtsurgeon.heads.planning import plan
from trtsurgeon.inputs.generate import trial_picture
from trtsurgeon.pipeline import FramePipeline, Pipeline, Selection
from trtsurgeon.pipeline.results import results_head
from trtsurgeon.rules.standard import standard_model
from trtsurgeon.runners.cpu_runner import CpuRunner
from trtsurgeon.runtime.loading import EngineInfo
from trtsurgeon.runtime.runner import Runner

_SIZE_CURE = "If its size is open, give one that it was made for with --input-size"


Start = Callable[[], Runner]


@dataclass(frozen=True)
class Detector:
    path: Path
    precision: str
    start: Start
    batch: int
    pipeline: FramePipeline  # the steps around its outputs, or inside it if it takes frames
    classes: tuple[int, ...] | None  # the numbers that it can give, if it shows them
    takes_frames: bool = False
    has_nms: bool = False
    fixed: Selection | None = None  # how it selects inside, where that can be read

    @property
    def kinds(self) -> list[str]:
        """Of mAP."""
        if self.pipeline.is_rotated:
            return ["rotated"]
        gives = {"box": True, "mask": self.pipeline.has_masks, "keypoints": self.points}
        return [kind for kind, is_given in gives.items() if is_given]

    def classes_for(self, categories: int) -> tuple[int, ...] | None:
        """Without the spare last column that RF-DETR has where its classes count from 0."""
        named = len(self.pipeline.head.class_names) or categories
        has_spare = self.pipeline.library == "RF-DETR" and len(self.classes or ()) == named + 1
        return self.classes[:-1] if self.classes and has_spare else self.classes

    @property
    def points(self) -> int:
        field = self.pipeline.head.field("keypoint")
        return field.width // self.pipeline.head.keypoint_width if field else 0


def on_cpu(open_model: Callable[[], Model], path: Path) -> Runner:
    return CpuRunner(open_model(), str(path), _SIZE_CURE)


def onnx_detector(path: Path, choices: Choices) -> Detector:
    model = ops.open_model(read_proto(path), path.parent)
    precision = "int8" if has_int8(model.graph) else "fp16" if computes_in_half(model) else "fp32"
    lengths = (value.shape[0] for value in model.graph.fed_inputs if value.shape)
    batch = next((length for length in lengths if isinstance(length, int)), 1)

    def detector(pipeline: FramePipeline) -> Detector:
        metadata: dict[str, str] = {}
        pipeline.write(metadata)
        start = partial(on_cpu, partial(standard_model, path, metadata), path)
        return Detector(path, precision, start, batch, pipeline, _class_numbers(pipeline, model))

    if inside := FramePipeline.read(model.metadata):
        return replace(detector(inside), takes_frames=True, fixed=inside.selection)
    model = standard_model(path, raise_old=True)
    if added := Pipeline.read(model.metadata):
        told = undo_added_nms(model, added, choices)
        return _behind_added_nms(detector(plan(model, told, trial_picture(), True)), added)
    raw = detector(plan(model, choices, trial_picture(), validation=True))
    if raw.pipeline.head.selection == "nms":
        return replace(raw, has_nms=True, fixed=_own_nms(model, raw.pipeline))
    return raw


def engine_detector(
    path: Path, info: EngineInfo, start: Start, model: Callable[[], Path], choices: Choices
) -> Detector:
    """Unless it is end-to-end, it does not say what its outputs mean, and its model is asked."""
    precision = info.precision or "unknown"
    image = max(info.inputs, key=lambda tensor: len(tensor.shape))
    assert image.profile is not None
    batch = image.profile.min[0]
    if inside := FramePipeline.read(info.metadata):
        classes = _class_numbers(inside, None)
        if classes is None:
            with suppress(BadInput):  # without its model, the data's ids must be its classes
                classes = onnx_detector(model(), choices).classes
        return Detector(
            path, precision, start, batch, inside, classes, True, fixed=inside.selection
        )
    if choices.input_size is None and len(usual := image.profile.opt) == 4:
        choices = replace(choices, input_size=usual[2:] if usual[1] == 3 else usual[1:3])
    source = onnx_detector(model(), choices)
    if source.pipeline.is_cut:
        raise BadInput.of(
            f"{path} gives one list of detections for all images.",
            "Build it from a model that `trtsurgeon replace --end-to-end` wrote.",
        )
    return replace(source, path=path, precision=precision, start=start, batch=batch)


def _class_numbers(pipeline: FramePipeline, model: Model | None) -> tuple[int, ...] | None:
    head, scores = pipeline.head, pipeline.head.field("score")
    if head.field("class") or scores is None:
        count = len(head.class_names) or (Evidence(model).counted_classes(head) if model else None)
        return tuple(range(count)) if count else None
    return tuple(number for number in range(scores.width) if number != head.background)


def _behind_added_nms(raw: Detector, added: Pipeline) -> Detector:
    """Its rows are final, but in the head's own units. Padding has the score 0."""
    pipeline = raw.pipeline
    fixed = replace(added.selection, clip=pipeline.selection.clip)
    head = results_head(pipeline)
    if (pipeline.head.box_format, added.head.box_format) == ("yxyx", "xyxy"):
        head = replace(head, box_format="yxyx")
    rows = Selection(0, max_detections=fixed.max_detections, suppression=None, clip=fixed.clip)
    return replace(raw, pipeline=replace(pipeline, head=head, selection=rows), fixed=fixed)


def _own_nms(model: Model, pipeline: Pipeline) -> Selection | None:
    """An export's thresholds, where the graph shows them."""
    threshold = Evidence(model).own_threshold(pipeline.head)
    if threshold is None:
        return None
    suppressors = (node for node in model.graph.walk() if node.is_op("NonMaxSuppression"))
    overlaps = {overlap.scalar for node in suppressors if (overlap := node.input(3))}
    fixed = replace(pipeline.selection, score_threshold=threshold)
    if len(overlaps) == 1 and None not in overlaps:
        return replace(fixed, iou_threshold=round(overlaps.pop(), 6), suppression="greedy")
    return fixed
