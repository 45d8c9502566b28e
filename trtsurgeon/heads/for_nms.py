"""What --add-nms makes of a model's head: the settings that the graph shows, or a refusal."""

from __future__ import annotations

from dataclasses import dataclass

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model
from trtsurgeon.heads.head import Head
from trtsurgeon.heads.reading import read_heads

_CODINGS = {"xyxy": "corners", "yxyx": "corners", "cxcywh": "center"}
_EXTRAS = {"keypoint": "keypoints", "angle": "an angle", "coefficient": "mask coefficients"}
_END_TO_END = "Use --end-to-end in place of --add-nms."
_BY_SHAPE = "The graph shows no sign of a head, so it was read from its shape and the flags."
_AS_YOLOV5 = (
    "The graph does not show whether the fifth column is an objectness. It was read as one, as in "
    "YOLOv5. If it is a class, add --layout yolov8-transposed."
)


@dataclass(frozen=True)
class NmsReading:
    description: str
    layout: str | None
    background_class: int | None


def read_for_nms(
    model: Model, layout: str | None, box_coding: str | None, background_class: int | None
) -> NmsReading:
    """The flags that are given stand; the head fills in the others."""
    heads = read_heads(model)
    if not heads or heads[0].selection == "nms":  # `append_nms` refuses a second NMS
        return NmsReading(_BY_SHAPE, layout, background_class)
    head = heads[0]
    _refuse_what_it_would_get_wrong(head, box_coding)
    _refuse_another_coding(head, box_coding)
    description, found = head.describe(), layout or _layout_of(head)
    if layout is None and found == "yolov8-transposed" and not _shows_no_objectness(head):
        description, found = _AS_YOLOV5, "yolov5"
    return NmsReading(
        description,
        found,
        head.background if background_class is None else background_class,
    )


def _shows_no_objectness(head: Head) -> bool:
    """One Sigmoid may cover an objectness and the classes alike."""
    scores = head.field("score")
    return scores is not None and scores.width in (1, len(head.class_names))


def _refusal(head: Head, problem: str, cure: str) -> BadInput:
    return BadInput.of(f"The head is {head.describe()}. {problem}", cure)


def _refuse_what_it_would_get_wrong(head: Head, box_coding: str | None) -> None:
    if head.field("class"):
        raise _refusal(head, "Its rows are final and need no NMS.", "Run without --add-nms.")
    if head.activation:
        raise _refusal(
            head,
            "Its scores are logits, and --add-nms takes probabilities.",
            _END_TO_END,
        )
    for field in head.fields:
        if field.role in _EXTRAS:
            raise _refusal(
                head,
                f"Its rows hold {_EXTRAS[field.role]}, which --add-nms would take for scores.",
                _END_TO_END,
            )
    if head.box_format in ("yolox", "encoded") and box_coding is None:
        raise _refusal(
            head,
            "Its boxes come straight from a layer, and are not decoded.",
            f"{_END_TO_END if head.grids else 'Export the model with its decoding.'} If they are "
            "coordinates after all, add --box-coding corners or --box-coding center.",
        )


def _refuse_another_coding(head: Head, box_coding: str | None) -> None:
    """A size that is added to an anchor's looks like a corner, so this is the user's to settle."""
    shown = _CODINGS.get(head.box_format or "")
    usual = "center" if len(head.outputs) == 1 else "corners"
    if box_coding is None and shown not in (None, usual):
        raise _refusal(
            head,
            f"The default for such outputs is --box-coding {usual}.",
            f"Add --box-coding {shown} if the reading is right, or else --box-coding {usual}.",
        )


def _layout_of(head: Head) -> str:
    outputs = {
        tuple(field.role for field in head.fields if field.output == name): name
        for name in head.outputs
    }
    columns = {(roles, name in head.channels_first) for roles, name in outputs.items()}
    known = {
        "yolov8": {(("box", "score"), True)},
        "yolov8-transposed": {(("box", "score"), False)},
        "yolov5": {(("box", "objectness", "score"), False)},
        "separate": {(("box",), False), (("score",), False)},
        "separate-transposed": {(("box",), False), (("score",), True)},
    }
    for layout, expected in known.items():
        if columns == expected:
            return layout
    cure = f"If that reading is wrong, name one with --layout: {', '.join(known)}."
    raise _refusal(head, "--add-nms has no such layout.", cure)
