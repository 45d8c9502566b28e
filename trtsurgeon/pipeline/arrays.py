"""The types of tensors on the host, and their activations."""

from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Tensors = dict[str, Array]


def sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(np.float32(0), -logits)))


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))
