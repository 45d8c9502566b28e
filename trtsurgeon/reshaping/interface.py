"""What a model declares of its inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import helper

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Dim, Model, Value
from trtsurgeon.graph.convert import element_type, read_type
from trtsurgeon.graph.inference import analyse

_CHANNELS = (3, 1, 4)  # by how surely they mark an image


def image_input(model: Model) -> tuple[Value, tuple[int, int]]:
    """The input that holds images, and the places of their height and width."""
    inputs = [value for value in model.graph.fed_inputs if value.rank == 4]
    for channels in _CHANNELS:
        for place, places in ((1, (2, 3)), (3, (1, 2))):
            if found := [value for value in inputs if (value.shape or ())[place] == channels]:
                return found[0], places
    raise BadInput.of(
        "The model takes no image of [B,C,H,W] or [B,H,W,C].", "Leave out --batch and --input-size."
    )


def batch_of(model: Model) -> Dim:
    """People rename the batch of a fixed export by hand. Its Reshapes then still hold the 1."""
    declared = (image_input(model)[0].shape or ())[0]
    is_one = all((value.shape or ())[:1] == (1,) for value in model.graph.outputs)
    return 1 if isinstance(declared, str) and is_one else declared


def has_open_size(model: Model) -> bool:
    image, places = image_input(model)
    return all(isinstance((image.shape or ())[place], str) for place in places)


def forget_declared(model: Model) -> None:
    """Shapes that the file notes, and that weights may be fed, which hides their content."""
    graph = model.graph
    graph.inputs = graph.fed_inputs
    for value in (*graph.initializers, *(value for node in graph.nodes for value in node.outputs)):
        if value not in graph.outputs and not (value.producer and value.producer.domain):
            value.declared = None
    analyse(graph)


def declare(value: Value, shape: Sequence[Dim | None]) -> None:
    value.declared = helper.make_tensor_value_info(value.name, element_type(value.dtype), shape)


def pin(model: Model, image: Value, lengths: dict[int, Dim]) -> None:
    """Fix open axes of the image, and those of the same name in the other inputs."""
    named = {(image.shape or ())[place]: length for place, length in lengths.items()}
    for value in model.graph.inputs:
        if named.keys() & set(value.shape or ()):
            declare(value, [named.get(dim, dim) for dim in value.shape or ()])
    analyse(model.graph)


def share_batch(model: Model) -> Dim:
    """Declare its batch for the image, and for each image's size, scale or mask. Returns it.

    Exporters give the batch of each input a name of its own.
    """
    (image, places), batch = image_input(model), batch_of(model)
    sides = [(image.shape or ())[place] for place in places]
    for value in model.graph.fed_inputs:
        first, *rest = value.shape or (None,)
        if isinstance(first, str) and (value is image or rest in ([2], [3]) or rest[-2:] == sides):
            declare(value, [batch, *rest])
    analyse(model.graph)
    return batch


def declare_outputs(model: Model, batch: Dim) -> None:
    """Each length that inference finds, and the file's own word for the others."""
    for value in model.graph.outputs:
        own = read_type(value.declared.type)[1] if value.declared else None
        if value.shape is not None:
            others = own if own and len(own) == value.rank else [None] * len(value.shape)
            pairs = zip(value.shape, others, strict=True)
            declare(value, [n if isinstance(n, int) or n == batch else other for n, other in pairs])
