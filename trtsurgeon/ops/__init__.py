"""The plugin ops, and models that hold them."""

from trtsurgeon.ops.base import DOMAIN, OPS, PluginOp
from trtsurgeon.ops.catalog import expand, open_model, plugin_nodes, plugin_of
from trtsurgeon.ops.chain import Chain
from trtsurgeon.ops.deform_sample import DeformSample
from trtsurgeon.ops.deformable_attention import DeformableAttention, HalfDeformableAttention
from trtsurgeon.ops.detection_nms import DetectionNms
from trtsurgeon.ops.distribute import DistributeFpnProposals
from trtsurgeon.ops.grouped_nms import GroupedNms
from trtsurgeon.ops.keypoints import Keypoints
from trtsurgeon.ops.leaky_relu import LeakyRelu
from trtsurgeon.ops.letterbox import Letterbox, LetterboxFromBytes, LetterboxToHalf
from trtsurgeon.ops.level_nms import HalfLevelNms, LevelNms
from trtsurgeon.ops.max_pool import MaxPool
from trtsurgeon.ops.nms import Nms
from trtsurgeon.ops.paste_masks import PasteMasks
from trtsurgeon.ops.prototype_masks import PrototypeMasks
from trtsurgeon.ops.pyramid_nms import HalfPyramidNms, PyramidNms
from trtsurgeon.ops.pyramid_roi_align import PyramidRoiAlign
from trtsurgeon.ops.pyramid_top_k import PyramidTopK
from trtsurgeon.ops.roi_align import HalfRoiAlign, RoiAlign
from trtsurgeon.ops.rotated_nms import PolygonNms, RotatedNms
from trtsurgeon.ops.spp import Spp
from trtsurgeon.ops.top_k import TopK
from trtsurgeon.ops.trim import Trim

__all__ = [
    "DOMAIN",
    "OPS",
    "Chain",
    "DeformSample",
    "DeformableAttention",
    "DetectionNms",
    "DistributeFpnProposals",
    "GroupedNms",
    "HalfDeformableAttention",
    "HalfLevelNms",
    "HalfPyramidNms",
    "HalfRoiAlign",
    "Keypoints",
    "LeakyRelu",
    "Letterbox",
    "LetterboxFromBytes",
    "LetterboxToHalf",
    "LevelNms",
    "MaxPool",
    "Nms",
    "PasteMasks",
    "PluginOp",
    "PolygonNms",
    "PrototypeMasks",
    "PyramidNms",
    "PyramidRoiAlign",
    "PyramidTopK",
    "RoiAlign",
    "RotatedNms",
    "Spp",
    "TopK",
    "Trim",
    "expand",
    "open_model",
    "plugin_nodes",
    "plugin_of",
]
