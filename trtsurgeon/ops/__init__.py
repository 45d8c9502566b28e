"""The plugin ops, and models that hold them."""

from trtsurgeon.ops.base import DOMAIN, OPS, PluginOp
from trtsurgeon.ops.catalog import expand, open_model, plugin_nodes, plugin_of
from trtsurgeon.ops.grouped_nms import GroupedNms
from trtsurgeon.ops.top_k import TopK
from trtsurgeon.ops.leaky_relu import LeakyRelu
from trtsurgeon.ops.max_pool import MaxPool
from trtsurgeon.ops.nms import Nms
from trtsurgeon.ops.roi_align import RoiAlign
from trtsurgeon.ops.spp import Spp
from trtsurgeon.ops.trim import Trim

__all__ = [
    "DOMAIN",
    "OPS",
    "LeakyRelu",
    "MaxPool",
    "Nms",
    "PluginOp",
    "RoiAlign",
    "Spp",
    "Trim",
    "TopK",
    "GroupedNms",
    "expand",
    "open_model",
    "plugin_nodes",
    "plugin_of",
]
