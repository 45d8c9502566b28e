"""Choosing the preprocessing of images: the library's, unless the user says otherwise."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Model
from trtsurgeon.graph.probing import ProbeFailed
from trtsurgeon.heads.choices import Choices, read_normalisation
from trtsurgeon.heads.libraries import LIBRARIES, library_of
from trtsurgeon.heads.metadata import Declared
from trtsurgeon.heads.pieces import piece
from trtsurgeon.heads.stem import Stem, batch_of, normalised_output, plain_colours
from trtsurgeon.pipeline import FramePipeline, Head, Preparation
from trtsurgeon.pipeline.preparation import prepare
from trtsurgeon.progress import log

_ROUNDING = 0.005  # of half, and of constants typed with three digits
_LEAST_SPAN = 0.05  # ImageNet's normalisation of pixels scaled twice gives 0.018
# Trained first layers give 0.08 to 4 on a drawn picture, and a wrong scale is off by 60 to 255.
_USUAL_CONTRAST = (0.03, 25)
_FIRST_LAYERS = 4
_SMALLEST_PATCH = 14  # of a ViT
_PREPARATION_CURE = (
    f"Add --library with the project that made it: {', '.join(LIBRARIES)}. For any other, add "
    "--resize letterbox, top-left or stretch, and --pixel-max 1 or 255; also --bgr, --mean and "
    "--std if it was trained with them."
)


def library_preparation(
    model: Model, heads: Sequence[Head], blank: Preparation, name: str | None = None
) -> Mapping[str, Any]:
    """Fields of a Preparation. Empty where the model does not show them, and no library is named.

    Any part of its library's steps that the graph does itself is left out.
    """
    library = LIBRARIES.get(name or "")
    if len(heads) == 1:
        library = library_of(heads[0], Declared.read(model.metadata), name)
    usual = library.prepares if library else {}
    if library and library.vit_prepares and _has_patches(model):
        usual = library.vit_prepares
    stem = stem_of(model, blank)
    if not usual or stem.is_idle or blank.grey:
        return usual
    wanted = plain_colours(replace(blank, **usual))
    bare = {key: usual[key] for key in ("resize", "fill") if key in usual}
    for base, bgr in product([usual, bare, bare | {"pixel_max": 255}], [False, True]):
        settings = {**base, "bgr": bgr}
        seen = stem.seen(replace(blank, **settings))
        if seen is not None and np.abs(seen - wanted).max() <= _ROUNDING * np.abs(wanted).max():
            return settings
    return usual if name else {}


def _has_patches(model: Model) -> bool:
    strides = (node.attrs.get("strides", [1]) for node in model.graph.nodes if node.is_op("Conv"))
    return any(min(each) >= _SMALLEST_PATCH for each in strides)


def stem_of(model: Model, preparation: Preparation) -> Stem:
    image = next(value for value in model.graph.inputs if value.name == preparation.input)
    return Stem.of(model.graph, image)


def check_scaled_once(model: Model, preparation: Preparation) -> None:
    stem = stem_of(model, preparation)
    seen = None if stem.is_idle else stem.seen(preparation)
    span = None if seen is None else np.abs(seen[-1] - seen[0]).max()
    if span is not None and span < _LEAST_SPAN:
        raise BadInput.of(
            f"The graph scales '{preparation.input}' itself. With {preparation.describe()}, its "
            f"first layer would see black and white only {span:.2g} apart.",
            "Use --pixel-max 255, with no --mean or --std.",
        )


def check_contrast(contrast: float, preparation: Preparation, is_given: bool) -> None:
    """A scale can be folded into the first layer's weights, where only a run shows it."""
    takes_bytes = preparation.pixel_max == 255 and preparation.std == (1, 1, 1)
    if contrast < _USUAL_CONTRAST[0] and preparation.pixel_max == 1:
        plain = " --mean 0 --std 1" if preparation.std != (1, 1, 1) else ""
        problem, cure = "barely responds", f"--pixel-max 255{plain}"
    elif contrast > _USUAL_CONTRAST[1] and takes_bytes and not is_given:
        problem = "is driven far too hard"
        cure = "--pixel-max 1, with any --rgb, --mean and --std that it was trained with"
    else:
        return
    cause = f"With {preparation.describe()}, the model's first layer {problem}."
    if is_given:
        log.warning("%s If its weights scale the pixels, use %s.", cause, cure)
        return
    usual = f"--pixel-max {preparation.pixel_max}"
    is_float = np.dtype(preparation.dtype).kind == "f"
    cure = f"Add {cure}" if is_float else "Export it with its scaling, or with a float input"
    raise BadInput.of(cause, f"{cure}. If this preparation is right after all, add {usual}.")


def likely_pixel_max(model: Model, blank: Preparation, picture: Array) -> int:
    """For a model of no known library: 255 only if none of its first layers responds to 0 to 1.

    One layer would not do, since the next may make up for its small weights.
    """
    stem = stem_of(model, blank)
    layers = [node for node in model.graph.nodes if node.is_op("Conv")][:_FIRST_LAYERS]
    if stem.layer not in layers or np.dtype(blank.dtype).kind != "f":
        return 1
    maps = [normalised_output(layer) for layer in layers]
    try:
        run = piece(model.graph, [stem.image], maps)
        # A difference of two runs leaves out what the biases and the borders give.
        upright, turned = (
            run(batch_of(stem.image, prepare(each, blank)[0]))
            for each in (picture, picture[::-1, ::-1])
        )
    except ProbeFailed:
        return 1
    first, *later = (
        np.std(a.astype(np.float64) - b) / np.sqrt(2) for a, b in zip(upright, turned, strict=True)
    )
    return 255 if max([first, *later]) < _USUAL_CONTRAST[0] < first * 255 else 1


def check_told(model: Model, pipeline: FramePipeline, choices: Choices) -> None:
    """That a rewritten model prepares frames as its original says, or else as the user does."""
    own = pipeline.preparation
    blank = replace(own, bgr=False, pixel_max=1, mean=(0, 0, 0), std=(1, 1, 1))
    known = library_preparation(model, [pipeline.head], blank, choices.library)
    expected = choose_preparation(blank, known or _settings(own), choices)
    if expected.resize == own.resize and np.allclose(plain_colours(expected), plain_colours(own)):
        return
    flags = " ".join(_flags(own, replace(blank, **known) if known else own))
    source = "these flags say" if choices.given else "the original's own library has"
    raise BadInput.of(
        f"The candidate prepares frames as {own.describe()}, but {source} {expected.describe()}.",
        "If the candidate is right, run `compare` "
        f"{f'with {flags}' if flags else 'without those flags'}. If not, run `replace` again.",
    )


def _settings(preparation: Preparation) -> dict[str, Any]:
    names = ("resize", "bgr", "pixel_max", "mean", "std")
    return {name: getattr(preparation, name) for name in names}


def _flags(preparation: Preparation, default: Preparation) -> Iterator[str]:
    """Those that turn the default into it."""
    if preparation.resize != default.resize:
        yield f"--resize {preparation.resize}"
    if preparation.bgr != default.bgr:
        yield "--bgr" if preparation.bgr else "--rgb"
    if (preparation.mean, preparation.std) != (default.mean, default.std) or (
        preparation.pixel_max != default.pixel_max and default.std != (1, 1, 1)
    ):
        mean, std = (",".join(map(str, numbers)) for numbers in (preparation.mean, preparation.std))
        yield f"--pixel-max {preparation.pixel_max} --mean={mean} --std {std}"
    elif preparation.pixel_max != default.pixel_max:
        yield f"--pixel-max {preparation.pixel_max}"


def choose_preparation(
    blank: Preparation, defaults: Mapping[str, Any], choices: Choices
) -> Preparation:
    """`blank` has what the input settles. Without `defaults`, the choices must say the rest."""
    if np.dtype(blank.dtype).kind != "f":
        defaults = _for_whole_pixels(blank, defaults, choices)
    pixel_max = choices.pixel_max or defaults.get("pixel_max")
    mean, std = read_normalisation(choices.mean, choices.std, pixel_max)
    if "resize" not in defaults and not (choices.resize and (pixel_max or mean or std)):
        raise BadInput.of("The model does not say how its images are prepared.", _PREPARATION_CURE)
    settings = dict(defaults) | choices.given_of(("resize", "bgr", "pixel_max"))
    is_rescaled = (pixel_max or 1) != defaults.get("pixel_max", 1)
    channels = 1 if blank.grey else 3
    for name, numbers in (("mean", mean), ("std", std)):
        if len(numbers) not in (0, 1, channels):
            raise BadInput(
                f"--{name} has {len(numbers)} numbers. Give one, or one for each of the "
                f"{channels} channels of '{blank.input}'."
            )
        if numbers:
            settings[name] = numbers * (3 // len(numbers))
        elif getattr(replace(blank, **defaults), name) != getattr(blank, name) and is_rescaled:
            raise BadInput(
                f"The default --{name} does not fit this --pixel-max. Give --{name} too."
            )
    return replace(blank, **settings)


def _for_whole_pixels(
    blank: Preparation, defaults: Mapping[str, Any], choices: Choices
) -> dict[str, Any]:
    name, dtype = blank.input, blank.dtype
    if not np.can_cast(np.uint8, np.dtype(dtype)):
        raise BadInput(f"'{name}' is {dtype}, which cannot hold pixels. Use --inputs.")
    if choices.given_of(("mean", "std")) or choices.pixel_max == 1:
        raise BadInput(
            f"'{name}' is {dtype}, so it takes pixels as they are. "
            "Leave out --mean, --std and --pixel-max."
        )
    kept = {key: defaults[key] for key in ("resize", "bgr", "fill") if key in defaults}
    return kept | {"pixel_max": 255}
