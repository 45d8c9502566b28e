"""Reading a head that the graph leaves undecoded: which library's it is, and which map is what."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model
from trtsurgeon.heads.choices import Choices, first_flag
from trtsurgeon.heads.level_layouts import LevelLayout, readings, runs_by_stride
from trtsurgeon.heads.level_maps import Run, trace_maps
from trtsurgeon.heads.libraries import LIBRARIES, named_library
from trtsurgeon.heads.metadata import Declared
from trtsurgeon.heads.overrides import Overrides
from trtsurgeon.pipeline import Head, Role
from trtsurgeon.pipeline.head import fields_of
from trtsurgeon.pipeline.levels import Levels
from trtsurgeon.progress import log

_FOR_DECODED = ("box_units", "score_activation", "packed_masks")


@dataclass(frozen=True)
class LevelHeads:
    """They differ only in which channels are which part. A trial tells."""

    library: str
    heads: Sequence[Head]
    cure: str  # where the trial refutes them all
    is_one_map: bool  # for each level, so that the graph does not show where its parts begin


def read_level_heads(
    model: Model, size: tuple[int, int], heads: Sequence[Head], choices: Choices
) -> LevelHeads | None:
    """None unless the outputs are undecoded maps. `heads` are the model's, read as decoded rows."""
    named = Overrides.parse(choices.head, None).fields
    coding = heads[0].box_format if len(heads) == 1 else None
    if choices.box_format or any(named.values()):
        return None
    outputs = [value for value in dict.fromkeys(model.graph.outputs) if value.name not in named]
    traced = trace_maps(outputs)
    if traced is None:
        return None
    names, declared = [value.name for value in outputs], Declared.read(model.metadata)
    by_stride = runs_by_stride(traced.runs, size)
    fitting = {
        name: (layout, found)
        for name, library in LIBRARIES.items()
        if named_library(name, len(by_stride)) == name
        for layout in library.layouts
        if (found := [r for r in readings(layout, traced, names, size) if _suits(r, declared)])
    }
    name = choices.library and named_library(choices.library, len(by_stride))
    name = name or ("yolox" if coding == "yolox" else None)
    is_read = coding not in (None, "encoded")
    if name not in fitting and (is_read or (not fitting and len(by_stride) < 2)):
        return None
    if name is None and declared.task:
        name = "ultralytics"
    elif name is None and len({layout.coding for layout, _ in fitting.values()}) == 1:
        name = next((each for each, (layout, _) in fitting.items() if not layout.is_common), None)
    if name is None or name not in fitting:
        raise _unknown(by_stride, fitting, choices.library)
    if idle := choices.given_of(_FOR_DECODED):
        problem = f"--library {name} says how the head is decoded."
        raise BadInput.of(problem, f"Leave out {first_flag(idle)}.")
    if choices.library is None and not is_read:
        log.info("The outputs are undecoded maps, which fit --library %s", name)
    layout, found = fitting[name]
    others = _cure(each for each in fitting if each != name)
    read = [_head(_anchored(levels, layout, choices), declared) for levels in found]
    return LevelHeads(name, read, others, len(traced.runs) == len(by_stride))


def _suits(levels: Levels, declared: Declared) -> bool:
    """A rotated head's angle and 15 classes are as wide as one class and five keypoints."""
    return declared.task is None or (declared.task == "pose") == bool(levels.keypoints)


def _unknown(
    by_stride: Mapping[int, Sequence[Run]], fitting: Collection[str], named: str | None
) -> BadInput:
    widths = ", ".join(str(run.width) for run in next(iter(by_stride.values())))
    strides = ", ".join(map(str, by_stride))
    problem = f"The outputs are undecoded maps of {widths} channels, at strides {strides}."
    if named or not fitting:
        problem += f" They do not fit {f'--library {named}' if fitting else 'any known library'}."
    return BadInput.of(problem, _cure(fitting))


def _cure(libraries: Iterable[str]) -> str:
    flags = " or ".join(f"--library {name}" for name in libraries)
    if not flags:
        return "Export the model with its decoding."
    return (
        f"Name the library that made the model: {flags}. If it is another, export the model with "
        "its decoding."
    )


def _anchored(levels: Levels, layout: LevelLayout, choices: Choices) -> Levels:
    """With the sizes of its anchors, which only the decoding that was cut off held."""
    if layout.coding.box != "squashed":
        return levels
    sizes, count = choices.anchor_sizes, len(levels.levels)
    if len(sizes) != 2 * count:
        cure = (
            f"Give --anchors the {2 * count} numbers that it was trained with: each anchor's width "
            "and height in pixels, the finest level first."
        )
        if len(layout.published_anchors.split(",")) == 2 * count:
            cure += (
                f" Its library's published weights have --anchors {layout.published_anchors}, but "
                "training on other data may fit others."
            )
        raise BadInput.of(
            f"The head needs the sizes of its {count} anchors, which are not in the graph.",
            f"{cure} A checkpoint has them in its last layer's `anchors`, in units of the stride.",
        )
    pairs = zip(levels.levels, zip(sizes[::2], sizes[1::2], strict=True), strict=True)
    return replace(levels, levels=tuple(level._replace(anchor=pair) for level, pair in pairs))


def _head(levels: Levels, declared: Declared) -> Head:
    width = levels.coding.keypoint_width
    counts: Mapping[Role, int] = {
        "box": 4,
        "score": levels.classes,
        "keypoint": levels.keypoints * width,
    }
    roles = (role for role, count in counts.items() for _ in range(count))
    return Head(
        tuple(fields_of("levels", roles)),
        row_axes=2,
        keypoint_width=width,
        class_names=declared.names if len(declared.names) == levels.classes else (),
        levels=levels,
    )
