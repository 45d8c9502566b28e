"""The steps around a network: preparation, selection and results. They need numpy alone."""

from trtsurgeon.pipeline.head import BOX_FORMATS, Field, Head, Role
from trtsurgeon.pipeline.preparation import FixedInput, Placement, Preparation
from trtsurgeon.pipeline.results import Detections
from trtsurgeon.pipeline.selection import Selection
from trtsurgeon.pipeline.steps import FRAMES, FramePipeline, Pipeline

__all__ = [
    "BOX_FORMATS",
    "FRAMES",
    "Detections",
    "Field",
    "FixedInput",
    "FramePipeline",
    "Head",
    "Pipeline",
    "Placement",
    "Preparation",
    "Role",
    "Selection",
]
