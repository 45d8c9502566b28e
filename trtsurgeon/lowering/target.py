"""What one TensorRT can take. Passes ask this, and never for a version."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    title: str
    opset: int  # the newest that its parser knows
    missing_ops: frozenset[str] = frozenset()  # of that opset, which it lacks or misreads
    scatter_reductions: bool = True  # it honours them or refuses them, and does not ignore them
    strongly_typed: bool = True  # takes each tensor's type from the graph
    plugin_size_tensors: bool = True  # a plugin's output may have a data-dependent length
    embeds_plugins: bool = True
    large_tensors: bool = True  # of 2^31 elements or more
    aux_streams: bool = True  # it can run layers side by side
    computed_k: bool = True  # of a TopK
    # Data-dependent lengths can come from ONNX's own ops, and can be read by later layers.
    inner_data_dependence: bool = True
    slow_data_dependence: bool = False  # such lengths cost far more than the host's wait
    serial_cumulative_sums: bool = False  # its parser makes a loop of a CumSum
    scales_half_gemms: bool = True  # gives alpha and beta the type of the product
