"""The lowering passes in their order, for `build`, `inspect` and `compare --locate`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trtsurgeon.graph import Model
from trtsurgeon.graph.folding import fold
from trtsurgeon.lowering.chain.planning import chain_regions
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.limits import (
    check_data_dependence,
    check_masks_size,
    check_top_k,
    warn_of_data_dependence,
)
from trtsurgeon.lowering.opsets.bytes import widen_bytes
from trtsurgeon.lowering.opsets.downgrading import expand_missing_ops, lower_opset
from trtsurgeon.lowering.opsets.misreadings import avoid_misreadings, use_old_grid_modes
from trtsurgeon.lowering.opsets.powers import respell_powers
from trtsurgeon.lowering.precision.attention import limit_masks
from trtsurgeon.lowering.precision.half import to_half
from trtsurgeon.lowering.precision.half_operands import read_half_locations, read_half_rois
from trtsurgeon.lowering.precision.quantized import prepare_quantization
from trtsurgeon.lowering.shapes import fix_shapes, freeze_defaults
from trtsurgeon.lowering.speed.early_gathers import gather_rows_first, skip_stacks
from trtsurgeon.lowering.speed.frame_results import finish_in_nms
from trtsurgeon.lowering.speed.head_decoding import decode_in_nms, read_half_levels
from trtsurgeon.lowering.speed.level_top_k import join_level_top_ks
from trtsurgeon.lowering.speed.parallel_convs import merge_parallel_convs
from trtsurgeon.lowering.speed.split_joins import rejoin_splits
from trtsurgeon.lowering.speed.transformer_tables import (
    drop_idle_masks,
    fold_antialiased_tables,
    fold_tables,
)
from trtsurgeon.lowering.target import Target
from trtsurgeon.lowering.tensorrt10 import (
    normalize_in_fp32,
    scale_half_gemms,
    sum_in_parallel,
    trim_as_integers,
)
from trtsurgeon.rules.batch_loops import unroll_batch_loops
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.tensorrt8.passes.cubic_sampling import spell_out_cubic_sampling
from trtsurgeon.tensorrt8.passes.fences import add_fences
from trtsurgeon.tensorrt8.passes.nodes import (
    cast_frames_once,
    expand_trims,
    gemms_to_convolutions,
    quantize_weights_in_graph,
    spell_out_layer_norms,
    zero_hidden_rows,
)
from trtsurgeon.tensorrt8.passes.transformers import free_transformers

_LARGEST_FOLDED = 1 << 21


def unroll_loops(job: Job) -> None:
    """TensorRT builds no plugin inside a loop, and 8.6 no loop that resizes images before FP16."""
    unroll_batch_loops(job.model, {n: (p.min, p.max) for n, p in job.settings.profiles.items()})


def fold_constants(job: Job) -> None:
    fold(job.model.graph, _LARGEST_FOLDED)


def name_nodes(job: Job) -> None:
    """Errors, layers and --keep-fp32 go by name."""
    for node in job.model.graph.walk():
        node.name = node.name or job.model.new_name(node.label)


def use_half(job: Job) -> None:
    if not job.settings.fp16:
        return
    before = {node: list(node.inputs) for node in job.model.graph.nodes}
    job.half = to_half(
        job.model.graph, job.settings.keep_fp32, job.target.strongly_typed, job.makes_chains
    )
    for node, singles in before.items():
        pairs = zip(node.inputs, singles, strict=False)
        job.unrounded |= {new: old for new, old in pairs if new.stored is not None}


Pass = Callable[[Job], None]

# Up to here the types are the file's, and the nodes have the names that --keep-fp32 matches.
BEFORE_HALF: tuple[Pass, ...] = (
    freeze_defaults,
    fix_shapes,
    unroll_loops,
    check_top_k,
    check_masks_size,
    prepare_quantization,
    spell_out_layer_norms,
    expand_missing_ops,
    avoid_misreadings,
    fold_antialiased_tables,
    lower_opset,
    spell_out_cubic_sampling,
    respell_powers,
    quantize_weights_in_graph,
    expand_trims,
    trim_as_integers,
    widen_bytes,
    gemms_to_convolutions,
    join_level_top_ks,
    read_half_rois,
    fold_constants,
    read_half_locations,
    rejoin_splits,
    merge_parallel_convs,
    skip_stacks,
    gather_rows_first,
    sum_in_parallel,
    check_data_dependence,
    fold_tables,
    drop_idle_masks,
    zero_hidden_rows,
    limit_masks,
    name_nodes,
)
PASSES = (
    *BEFORE_HALF,
    use_half,
    decode_in_nms,
    finish_in_nms,
    read_half_levels,
    cast_frames_once,
    scale_half_gemms,
    normalize_in_fp32,
    add_fences,
    chain_regions,
    free_transformers,
    warn_of_data_dependence,
    use_old_grid_modes,
)


def lower(
    model: Model, settings: BuildSettings, target: Target, passes: Sequence[Pass] = PASSES
) -> Job:
    """Change the model in memory into what this TensorRT is given. Each pass finds it tidy."""
    job = Job(model, settings, target)
    for run in passes:
        run(job)
        model.graph.tidy()
    return job
