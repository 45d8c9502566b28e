"""The usual heads by name, as `--layout` takes them."""

from __future__ import annotations

from dataclasses import dataclass

from trtsurgeon.pipeline.head import OPEN_END, Field, Head


@dataclass(frozen=True)
class Layout:
    shapes: str
    channels_first: bool  # of the scores
    first_score: int = 0  # 0 where they are an output of their own

    def head(self, boxes: str, scores: str, centred: bool, columns: int = OPEN_END) -> Head:
        """`columns` are those of the output with the scores."""
        objectness = [Field(scores, "objectness", 4, 5)] if self.first_score == 5 else []
        classes = Field(scores, "score", self.first_score, columns)
        return Head(
            (Field(boxes, "box", 0, 4), *objectness, classes),
            row_axes=2,
            channels_first=frozenset([scores] if self.channels_first else []),
            box_format="cxcywh" if centred else "xyxy",
        )


LAYOUTS = {
    "yolov8": Layout("[B,4+C,N]", channels_first=True, first_score=4),
    "yolov5": Layout("[B,N,5+C]", channels_first=False, first_score=5),
    "yolov8-transposed": Layout("[B,N,4+C]", channels_first=False, first_score=4),
    "separate": Layout("[B,N,4] and [B,N,C]", channels_first=False),
    "separate-transposed": Layout("[B,N,4] and [B,C,N]", channels_first=True),
}
