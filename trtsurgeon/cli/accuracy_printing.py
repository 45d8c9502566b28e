"""Printing the results of `evaluate` and `quantize`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from trtsurgeon.cli.terminal import say, some, table

if TYPE_CHECKING:
    from trtsurgeon import EvaluateResult, QuantizeResult

_SENSITIVE_SHOWN = 8


def _cells(figures: Sequence[Mapping[str, float]], kind: str) -> list[str]:
    """Each model's figure, with the change from the first's."""
    first = figures[0].get(kind)
    cells = []
    for index, own in enumerate(figures):
        cell = f"{own[kind]:.4f}" if kind in own else "-"
        if index and first is not None and kind in own:
            cell += f" ({own[kind] - first:+.4f})"
        cells.append(cell)
    return cells


def show_evaluate(result: EvaluateResult) -> None:
    models = result.models
    say(f"{result.data}: {result.images} images, {result.labels} labels", "bold")
    has_twins = len({model.model.name for model in models}) < len(models)
    names = [str(model.model) if has_twins else model.model.name for model in models]
    rows = [["", *names], ["", *(m.precision.upper() for m in models)]]
    for kind in dict.fromkeys(kind for model in models for kind in model.map):
        rows.append([f"{kind} mAP 50-95", *_cells([m.map for m in models], kind)])
        for entries in zip(*(model.classes for model in models), strict=True):
            if any(kind in entry.map for entry in entries):
                title = f"  {entries[0].name} ({entries[0].labels})"
                rows.append([title, *_cells([entry.map for entry in entries], kind)])
        rows.append([f"{kind} mAP 50", *_cells([m.map50 for m in models], kind)])
    table(rows)
    for settings in dict.fromkeys(model.settings for model in models):
        users = (name for name, m in zip(names, models, strict=True) if m.settings == settings)
        say(f"{some(users)}: {settings}")
    for note in result.notes:
        say(note, "yellow")
    for model in models:
        if model.results:
            say(f"Wrote {model.results}")
    for excess in result.past_limit:
        say(excess, "red")
    if result.max_drop is not None and not result.past_limit:
        say(f"No model loses more than {result.max_drop:g} of mAP.", "green")


def show_quantize(result: QuantizeResult) -> None:
    say(f"Images: {result.images}, {result.preparation}. Calibration: {result.method}.")
    total = len(result.int8) + len(result.kept_float)
    say(f"INT8: {len(result.int8)} of {total} layers. These stay float:", "bold")
    reasons: dict[str, list[str]] = {}
    for layer in result.kept_float:
        reasons.setdefault(layer.reason, []).append(layer.node)
    table([(f"{len(nodes)} x", f"{some(nodes)}: {why}") for why, nodes in reasons.items()])
    if result.sensitivity:
        say("Most sensitive layers, by the head's error with only that one in INT8:", "bold")
        table(
            [
                (f"{layer.error:.1%}", "INT8" if layer.node in result.int8 else "float", layer.node)
                for layer in result.sensitivity[:_SENSITIVE_SHOWN]
            ]
        )
    if result.float_map and result.map:
        figures = [result.float_map, result.map]
        rows = [[f"{kind} mAP 50-95", *_cells(figures, kind)] for kind in result.map]
        table([["", "float", "INT8"], *rows])
    for note in result.notes:
        say(note, "yellow")
    if result.raised_from:
        say(f"Raised from opset {result.raised_from}.")
    say(f"Wrote {result.output}", "green")
