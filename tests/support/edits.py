"""Edits that people make to an exported graph, and flags as an error message spells them."""

import itertools
import re
import shlex

import numpy as np
import onnx
from onnx import helper, numpy_helper

_SERIALS = itertools.count()


def _rename(model, old, new):
    for names in (names for node in model.graph.node for names in (node.input, node.output)):
        names[:] = [new if name == old else name for name in names]


def _piece(signature, body, constants):
    """Its names end in a number, apart from those in capitals."""
    graph, end = onnx.parser.parse_graph(f"g {signature} {{ {body} }}"), next(_SERIALS)

    def own(name):
        return name if name.isupper() or not name else f"{name}_{end}"

    for node in graph.node:
        node.input[:], node.output[:] = map(own, node.input), map(own, node.output)
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        graph.initializer.append(numpy_helper.from_array(array, own(name)))
    return graph, f"inner_{end}"


def after(model, outputs, body, **constants):
    """`body` reads the first output as RAW, and makes `outputs`, whose names are in capitals."""
    piece, inner = _piece(f"() => ({outputs})", body, constants)
    _rename(model, model.graph.output[0].name, inner)
    model.graph.node.extend(piece.node)
    model.graph.initializer.extend(piece.initializer)
    _rename(model, "RAW", inner)
    others = list(model.graph.output[1:])
    del model.graph.output[:], model.graph.value_info[:]
    model.graph.output.extend([*piece.output, *others])
    return model


def before(model, shape, body, **constants):
    """`body` reads the new input X, and makes the old one as IMAGE."""
    piece, inner = _piece(f"(float{shape} X) => ()", body, constants)
    nodes = [*piece.node, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(piece.initializer)
    for name in (model.graph.input[0].name, "IMAGE"):
        _rename(model, name, inner)
    model.graph.input[0].CopyFrom(piece.input[0])
    return model


def with_metadata(model, keep=True, **entries):
    own = {entry.key: entry.value for entry in model.metadata_props} if keep else {}
    helper.set_model_props(model, own | {key: str(value) for key, value in entries.items()})
    return model


def scale_weights(model, factor):
    """Those of every layer that reads the image."""
    image = model.graph.input[0].name
    names = {node.input[1] for node in model.graph.node if node.input[:1] == [image]}
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name in names):
        array = numpy_helper.to_array(tensor) * np.float32(factor)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return model


def first_flags(error):
    """The first run of flags in its cure, as keywords of the function."""
    flag = r"--[a-z-]+(?:[ =](?!or |with |if |--)\S+)?"
    text = re.search(f"{flag}(?: {flag})*", error.cure)[0]
    flags = {}
    for group in text.rstrip(".,").removeprefix("--").split(" --"):
        name, *value = shlex.split(group.replace("mean=", "mean "))
        name, value = name.replace("-", "_"), value[0] if value else True
        if name == "head":
            flags.setdefault(name, []).append(value)
        elif name == "rgb":
            flags["bgr"] = False
        elif name in ("pixel_max", "background_class", "max_detections"):
            flags[name] = int(value)
        else:
            flags[name] = float(value) if name.endswith("threshold") else value
    return flags
