"""What the library makes of a plan before it needs a GPU: shapes, memory and refusals."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import chains, host
from tests.support.cases import defined
from trtsurgeon import ops
from trtsurgeon.ops.chain import Draft
from trtsurgeon.ops.chain.steps import Buffer, Form, View
from trtsurgeon.ops.chain.words import from_words, to_words


def two_convolutions():
    """The second adds the first's input, which halves and doubles again on the way."""
    draft, filters, bias = Draft(), np.ones((8, 8, 2, 2)), np.ones(8)
    x, small, y = (draft.buffer(8) for _ in range(3))
    draft.load(x, 8)
    draft.conv(small, [x], filters, bias, strides=(2, 2))
    draft.conv_transpose(y, [small], filters, bias, strides=(2, 2), residual=x)
    draft.store(y, 8, Form.CHANNELS_LAST)
    return draft.finish()


def inputs_for(shape, weights):
    return [host.Tensor("float16", shape), host.Tensor("int32", weights.shape)]


def changed(plan, index, **fields):
    tasks = list(plan.tasks)
    tasks[index] = tasks[index]._replace(step=dataclasses.replace(tasks[index].step, **fields))
    return plan._replace(tasks=tuple(tasks))


@pytest.mark.parametrize("kind", chains.KINDS, ids=lambda kind: kind.__name__)
@given(seed=st.integers(0, 2**32))
@settings(max_examples=5)
def test_each_step_survives_its_words_and_has_the_definitions_shapes(kind, seed):
    op, arrays = chains.one_step(kind, np.random.default_rng(seed))
    assert to_words(from_words(op.plan)) == op.plan
    found = host.plugin_of(op).outputs(host.tensors_like(arrays))
    assert [(t.dtype, t.shape) for t in found] == [(a.dtype, a.shape) for a in defined(op, arrays)]


DAMAGES = {
    "outside 8 to 8": lambda plan: changed(plan, 1, sources=(View(0, 0, 16),)),
    "reads channels that nothing wrote": lambda plan: changed(plan, 1, sources=(View(2, 0, 8),)),
    "writes channels a second time": lambda plan: changed(plan, 2, target=View(1, 0, 8)),
    "has lost its slot": lambda plan: plan._replace(buffers=(Buffer(8, 0),) * 3),
    "an output is 1": lambda plan: changed(plan, 3, output=1),
    "it has no output": lambda plan: plan._replace(tasks=plan.tasks[:3]),
    "no multiple of 8": lambda plan: changed(plan, 1, weights=4),
}


@pytest.mark.parametrize("message", DAMAGES)
def test_a_damaged_plan_is_refused_with_its_fault(message, capfd):
    op, _ = two_convolutions()
    with pytest.raises(host.Refused):
        host.plugin_of(ops.Chain(to_words(DAMAGES[message](op.decoded))))
    assert message in capfd.readouterr().err


def test_every_cut_of_a_plan_and_a_later_version_are_refused(capfd):
    words = two_convolutions()[0].plan
    for damaged in [*(words[:end] for end in range(len(words))), (*words, 0), (2, *words[1:])]:
        with pytest.raises(host.Refused):
            host.plugin_of(ops.Chain(damaged))
    assert "has version 2" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("shape", "missing", "message"),
    [
        ((1, 8, 4, 5), 0, "maps that are 5 and 4 wide meet in step 2"),
        ((1, 8, 1, 4), 0, "too small"),
        ((1, 9, 4, 4), 0, "must be [?, 8, ?, ?]"),
        ((64, 8, 4096, 4096), 0, "use a smaller batch"),
        ((1, 8, 4, 4), 64, "the plan reads"),
    ],
)
def test_inputs_that_the_plan_cannot_take_are_refused(shape, missing, message, capfd):
    op, weights = two_convolutions()
    with pytest.raises(host.Refused):
        host.plugin_of(op).outputs(inputs_for(shape, weights[missing:]))
    assert message in capfd.readouterr().err


def test_a_long_row_of_steps_needs_memory_for_two_maps():
    draft = Draft()
    draft.load(x := draft.buffer(16), 16)
    for _ in range(20):
        draft.elementwise(y := draft.buffer(16), x, x)
        x = y
    draft.store(x, 16, Form.CHANNELS_LAST)
    op, weights = draft.finish()
    plugin, inputs = host.plugin_of(op), inputs_for((3, 16, 32, 32), weights)
    assert plugin.workspace(inputs, plugin.outputs(inputs)) == 2 * (3 * 16 * 32 * 32 * 2)


@given(seed=st.integers(0, 2**32))
@settings(max_examples=10)
def test_branches_get_streams_and_share_slots_that_the_library_accepts(seed):
    op, arrays = chains.tangle(np.random.default_rng(seed))
    plan = op.decoded
    assert len({task.stream for task in plan.tasks}) > 1
    assert len({buffer.slot for buffer in plan.buffers}) < len(plan.buffers)
    assert host.plugin_of(op).outputs(host.tensors_like(arrays))
