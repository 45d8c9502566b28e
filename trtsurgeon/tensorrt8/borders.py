"""Keeping TensorRT 8 from rounding boxes and scores to half between its fused layers."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from trtsurgeon.errors import BadInput
from trtsurgeon.runtime.session import Session

REGION = "{ForeignNode["
_SUMMARY = "Engine Layer Information:"
_TYPE_IN_SUMMARY = re.compile(r" \((\w+)\[")  # as in "boxes (Float[1,300,4])"
_FORMATS = "Autotuning format combination:"  # then each runner that is timed in those
_TIMED_REGION = re.compile(r"Timing Runner: (\{ForeignNode\[.*\]\})")
HALF_ONLY_CURE = (
    "This release can fuse it only with half inputs and outputs. Build without --fp16, for one "
    "fixed input shape, or with TensorRT 10 or later."
)


class TimingCache(Protocol):
    def was_filled_by(self, name: str) -> bool: ...

    def mark_filled_by(self, name: str) -> None: ...


def build_with_fp32_borders(
    session: Session,
    borders: RegionBorders,
    new_draft: Callable[[], Any],
    serialize: Callable[..., list[str]],
    cache: TimingCache | None,
    name: str,
) -> list[str]:
    """The two steps are those of builder/building.py. Returns warnings for the user."""
    draft = new_draft()
    # With a selector, TensorRT 8 adds no layer to the timing cache. So the first try has none.
    fills_cache = cache is not None and not cache.was_filled_by(name)
    if fills_cache or not can_select(draft.config):
        try:
            with session.heard_by(borders.hear):
                warnings = serialize(draft, is_fit=borders.were_kept)
            if borders.were_kept():
                return warnings
            if cache is not None:
                cache.mark_filled_by(name)  # so that the next build can skip this try
        except BadInput as error:
            if REGION not in str(error):  # else the selector may show why
                raise
        draft = new_draft()
    slower = allow_selection(draft.config)
    draft.config.algorithm_selector = _selector = borders.selector(session.trt)
    with session.heard_by(borders.hear):
        warnings = serialize(draft, half_only=borders.half_only, is_fit=borders.are_exact)
    if not borders.are_exact():
        raise rounding_refusal(session.version, borders.rounded[0])
    return [*slower, *warnings]


def can_select(config: Any) -> bool:
    """At level 0 it times no kernel, and a selector is offered none, which fails the build."""
    return bool(getattr(config, "builder_optimization_level", None) != 0)


def allow_selection(config: Any) -> list[str]:
    """Returns what to tell the user."""
    if can_select(config):
        return []
    config.builder_optimization_level = 1
    return [
        "At --optimization-level 0, TensorRT 8 rounded boxes or scores to half between its fused "
        "layers, so the engine was built at level 1."
    ]


def rounding_refusal(version: str, region: str) -> BadInput:
    return BadInput.of(
        f"TensorRT {version} would round boxes and scores in the fused layer {region}.",
        HALF_ONLY_CURE,
    )


@dataclass
class RegionBorders:
    """Gives FP32 inputs and outputs to each region that its graph compiler fuses.

    All floats at a region's border have one type, whatever is pinned, so half would round the boxes
    and scores among them. A region that begins or ends with a node of `half_regions` has none among
    them, unless it has more borders than is noted there.
    """

    half_regions: Mapping[str, int]
    rounded: list[str] = field(default_factory=list)  # the regions that left no such choice
    summary: str = ""  # the builder's list of the engine's layers
    formats: str = ""  # those that it is timing
    offers: dict[str, list[str]] = field(default_factory=dict)  # the formats, by region

    def hear(self, message: str) -> None:
        if message.startswith(_SUMMARY):
            self.summary += message
        elif _FORMATS in message:
            self.formats = message
        elif timed := _TIMED_REGION.search(message):
            self.offers.setdefault(timed[1], []).append(self.formats)

    def half_only(self) -> list[str]:
        """A region that compiles in no format never reaches the selector, but is in the log."""
        logged = (name for name, each in self.offers.items() if all("Half(" in f for f in each))
        return [*self.rounded, *logged]

    def were_kept(self) -> bool:
        """Whether a build with no selector came out so. A log that cannot be read shows nothing."""
        layers = [entry.partition("): ")[2] for entry in self.summary.split("\nLayer(")[1:]]
        for region in (layer for layer in layers if layer.startswith(REGION)):
            name, _, ends = region.partition(", Tactic: ")
            types = _TYPE_IN_SUMMARY.findall(ends)
            if not types or ("Half" in types and not self._may_be_half(name, len(types))):
                return False
        return bool(layers)

    def are_exact(self) -> bool:
        """Whether a build with the selector came out so."""
        return not self.rounded or self.were_kept()

    def selector(self, trt: Any) -> Any:
        self.summary = ""  # of an earlier try

        def select(_: Any, layer: Any, choices: list[Any]) -> list[int]:
            places, borders = list(range(len(choices))), layer.num_inputs + layer.num_outputs
            if not layer.name.startswith(REGION) or self._may_be_half(layer.name, borders):
                return places
            exact = [
                place
                for place, choice in enumerate(choices)
                if all(choice.get_algorithm_io_info(i).dtype != trt.float16 for i in range(borders))
            ]
            if places and not exact:
                self.rounded.append(layer.name)
            return exact or places

        methods = {"select_algorithms": select, "report_algorithms": lambda *_: None}
        return type("Selector", (trt.IAlgorithmSelector,), methods)()

    def _may_be_half(self, region: str, borders: int) -> bool:
        ends = re.split(r"\.\.\.| \+ ", region.removeprefix(REGION).removesuffix("]}"))
        return borders <= max(self.half_regions.get(end, 0) for end in ends)
