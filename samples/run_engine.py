"""Runs an engine from Python: on numpy arrays, then on tensors that stay on the GPU.

    python samples/run_engine.py model.engine

The second half needs PyTorch with CUDA, and is left out without it.
"""

from __future__ import annotations

import importlib.util
import sys

import numpy as np

import trtsurgeon


def main(path: str) -> None:
    engine = trtsurgeon.Engine(path)
    random = np.random.default_rng(0)
    inputs = {t.name: random.random(t.profile.opt).astype(t.dtype) for t in engine.inputs}

    for _ in range(2):  # the second call records a CUDA graph, which later calls replay
        outputs = engine(inputs)
    for name, array in outputs.items():
        print(name, array.dtype, array.shape)
    print("Replays a CUDA graph:", engine.replays_graph)

    if importlib.util.find_spec("torch"):
        import torch

        # Refill these with copy_() for each frame: the graph is tied to their addresses.
        tensors = {name: torch.from_numpy(array).cuda() for name, array in inputs.items()}
        for name, view in engine(tensors).items():
            kept = torch.as_tensor(view, device="cuda").clone()  # the next call overwrites a view
            print(name, kept.device, tuple(kept.shape))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "model.engine")
