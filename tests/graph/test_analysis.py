"""An analysis after edits redoes only a part, and must know what one from scratch knows."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.graphs import export
from trtsurgeon import ops
from trtsurgeon.diagnose.obstacles import EVERY_KIND
from trtsurgeon.graph import inference
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.rules.driver import rewrite


def known(model):
    """With each symbol replaced by the place where it first appears."""
    symbols = {}

    def numbered(dims):
        return [
            d if isinstance(d, int) else f"?{symbols.setdefault(d, len(symbols))}" for d in dims
        ]

    return {
        value.name: (
            str(value.dtype),
            value.shape and numbered(value.shape),
            value.lengths is not None and numbered(value.lengths.flat),
            value.constant is not None and value.constant.tobytes(),
        )
        for node in model.graph.walk()
        for value in node.outputs
    }


@pytest.mark.parametrize(
    "name",
    ["paddle_multiclass_nms3_op16", "variants/yolodynamic_op17_slim", "ops_msroialign_ts_op17"],
)
def test_every_analysis_of_a_rewrite_equals_one_from_scratch(name, monkeypatch):
    model, checked = ops.open_model(read_proto(export(name)[0]), Path()), []

    def analyse_twice(graph):
        inference.analyse(graph)
        partial = known(model)
        for node in graph.walk():
            node.stamp = None
        inference.analyse(graph)
        checked.append(partial == known(model))

    monkeypatch.setattr("trtsurgeon.rules.driver.analyse", analyse_twice)
    rewrite(model, EVERY_KIND, static=True)
    assert checked
    assert all(checked)


def test_an_edit_costs_only_the_nodes_that_it_affects(monkeypatch):
    model = ops.open_model(read_proto(export("ops_leaky_pool_ts_op17")[0]), Path())
    inferred, infer = [], inference.infer
    monkeypatch.setattr(inference, "infer", lambda node: inferred.append(node) or infer(node))
    inference.analyse(model.graph)
    assert inferred == []
    leaky = next(node for node in model.graph.nodes if node.op == "LeakyRelu")
    leaky.attrs["alpha"] = 0.5
    inference.analyse(model.graph)
    assert inferred == [leaky]
    leaky.op, leaky.attrs = "Cast", {"to": 10}
    inference.analyse(model.graph)
    assert leaky.output.dtype == np.float16
    assert set(leaky.output.consumers) - {model.graph.sink} <= set(inferred)
