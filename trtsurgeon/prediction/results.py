"""What `predict` gives: for each frame, and for the whole run."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trtsurgeon.pipeline import Detections
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.sources.frames import Fault, Frame


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction(Detections):
    """One frame's detections, and which frame that is."""

    source: str
    frame: int  # from 0, counting those that were passed over
    time: float | None = None  # seconds into a video file; for a camera, since the Unix epoch
    image: Array | None = field(default=None, repr=False)  # upright RGB, if it was asked for

    @classmethod
    def of_frame(cls, found: Detections, frame: Frame, with_image: bool) -> Prediction:
        image = frame.rgb if with_image else None
        own = {name: getattr(found, name) for name in found.__dataclass_fields__}
        return cls(
            **own, source=frame.source.name, frame=frame.number, time=frame.time, image=image
        )

    def _record(self) -> dict[str, Any]:
        time = {} if self.time is None else {"time": self.time}
        return {"source": self.source, "frame": self.frame, **time, **super()._record()}


@dataclass(frozen=True)
class PredictResult:
    frames: int
    gpu_decoded_frames: int
    seconds: float  # from when reading began, so without loading the model
    frames_per_second: float
    detections: dict[str, int]  # of each class, the most frequent first
    dropped: dict[str, int]  # the frames of each camera that came too fast
    faults: tuple[Fault, ...]
    written: tuple[Path, ...]
    interrupted: bool = False  # by Ctrl-C, on the command line

    @property
    def exit_code(self) -> int:
        return 130 if self.interrupted else 1 if self.faults else 0
