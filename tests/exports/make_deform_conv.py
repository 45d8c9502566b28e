"""Stores torchvision's outputs for the tests' deformable convolutions.

python -m tests.exports.make_deform_conv
"""

import numpy as np
import torch
from torchvision.ops import deform_conv2d

from tests.support.graphs import EXPORTS
from tests.support.vendors import DEFORM_CONVS

outputs = {}
for name, example in DEFORM_CONVS.items():
    t = {key: None if a is None else torch.from_numpy(a) for key, a in example.arrays.items()}
    pads = example.attrs.get("pads", (0,) * 4)
    if pads[:2] == pads[2:]:  # it has no others
        window = example.attrs.get("strides", 1), pads[:2], example.attrs.get("dilations", 1)
        y = deform_conv2d(t["x"], t["offsets"], t["weights"], t["bias"], *window, t["mask"])
        outputs[name] = y.numpy()
np.savez(EXPORTS / "deform_conv_torchvision.npz", **outputs)
