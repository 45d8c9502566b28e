#include "kernels/steps/tile_costs.h"

#include <algorithm>
#include <cmath>

namespace trtsurgeon::kernels::steps {

double cycles(Tiling const& t, Device const& device, Costs const& cost) {
  Tile const& tile = t.tile;
  auto const [m, n, splits, method, held] = kVariants[tile.variant];
  bool const loops = method == kInStages;
  int const all = device.multiprocessors, warps = t.threads / kWarpSize;
  int const blocks = ceilDiv(t.blocks, all), atOnce = std::min(blocks, t.blocksPerMultiprocessor);
  double const tiles = ceilDiv(t.tiles * t.filterBlocks.value(), all);
  double const tilesEach = ceilDiv(t.tiles, t.tileStep), waves = ceilDiv(blocks, atOnce);
  double const stages = t.stagesPerTile, products = (held ? held : t.warpProducts) * t.passes;
  int const operands = held ? m : m + n;

  // Traffic. The weights of the first stages arrive before the block's turn.
  double const weightBytes = 1.0 * t.products * t.filterUnits.value() * kUnitBytes *
                             (held ? 1 + (tile.pixelWarps - 1) * cost.heldAgain : 1);
  double const weightLoads = tile.walk == kKeepingWeights ? blocks : tiles;
  double const earlyShare =
      tile.walk == kKeepingWeights ? 1 : std::min((tile.stages - 1) / stages, 1.0);
  double const lateWeights = weightBytes * (weightLoads - atOnce * earlyShare);
  double const patchRuns = tiles * stages * t.patch.height * t.patch.width;
  double const patchBytes = patchRuns * t.patch.pixelBytes,
               outputRuns = tiles * tile.height * tile.width;
  double const memory =
      patchBytes * cost.patchByte + patchRuns * cost.patchRun + lateWeights * cost.weightByte +
      outputRuns * (cost.outputRun + t.filterUnits.value() * 2 * kSide * cost.outputByte);

  // Each of four schedulers has its own matrix unit.
  double const busiest = 4.0 * ceilDiv(atOnce * warps, 4) / atOnce;
  double const matrix =
      tiles * busiest * products * m * n * cost.matrixUnit * device.matrixSlowness;
  double const shared = tiles * warps * products * operands * cost.operandUnit +
                        (patchBytes + lateWeights) * cost.sharedByte;

  // One warp's instructions: what they take of a scheduler, and how long they take by themselves.
  double const columns = ceilDiv(t.rowCopies.value(), t.threads);
  double const patchWork =
      columns * (cost.column + ceilDiv(t.patch.height, 4 * t.rowsAtOnce) * 4 * cost.copy);
  double const weightWork =
      held ? held * n * cost.heldUnit : weightBytes / kCopyBytes / t.threads * cost.copy;
  double const rows = ceilDiv(2 * m, tile.splits) * t.passes;
  double const tileWork =
      stages * (patchWork + loops * cost.stage) +
      (tile.walk == kKeepingWeights ? 0 : weightWork * (1 - earlyShare / tilesEach)) +
      products * ((held ? 0 : cost.product) + operands * cost.operand +
                  m * n * cost.matrix * device.matrixSlowness) +
      rows * (cost.row + n * (cost.output + splits * tile.splits * cost.partial));
  double const setUp =
      (held ? cost.heldSetUp : cost.setUp) + loops * cost.loopSetUp + weightWork * earlyShare;
  double const issue = busiest * (tiles * tileWork + (blocks - atOnce) * setUp) * cost.crowded;
  double const waiting = products * (held ? cost.heldLatency : cost.productLatency) +
                         (stages - 1 / tilesEach) * cost.stageLatency / (tile.stages - 1);
  double const chain = waves * (tilesEach * (tileWork * cost.alone + waiting) + cost.firstLatency) +
                       (waves - 1) * setUp * cost.alone;

  // A block that fits beside those of the kernel before it has its weights by the time of its turn.
  double const room = 1.0 * t.blocksPerMultiprocessor * all / t.blocks - 1;
  double const hidden = device.startsEarly ? std::clamp(room, 0.0, 1.0) * (1 - cost.overlapped) : 0;
  double const start = atOnce * (weightBytes * earlyShare * cost.coldWeightByte + cost.blockStart) +
                       setUp * cost.coldSetUp;
  double const ahead =
      atOnce * weightBytes * earlyShare * cost.aheadWeightByte + setUp * cost.aheadSetUp;
  double const launch =
      (held ? cost.heldLaunch : cost.launch) + (device.startsEarly ? 0 : cost.plainLaunch);
  // The busiest unit decides, but the others never overlap with it wholly.
  return launch + start * (1 - hidden) +
         std::sqrt(matrix * matrix + shared * shared + memory * memory + issue * issue +
                   chain * chain + ahead * ahead);
}

double cycles(PairTiling const& t, Device const& device, Costs const& cost) {
  double const launch = cost.launch + (device.startsEarly ? 0 : cost.plainLaunch);
  return (cycles(t.head, device, cost) - launch) * cost.headShare +
         (cycles(t.tail, device, cost) - launch) * cost.tailShare + cost.pairLaunch +
         (device.startsEarly ? cost.earlyPair : cost.plainLaunch);
}

double cycles(DepthwiseTiling const& t, Device const& device, Costs const& cost) {
  int const blocks = ceilDiv(t.head.blocks, device.multiprocessors);
  int const waves = ceilDiv(blocks, t.head.blocksPerMultiprocessor);
  int const units = ceilDiv(t.outline.height * t.outline.width, kSide);
  Costs head = cost;
  head.output = cost.keptOutput, head.outputByte = head.outputRun = 0;
  double const start = cost.firstWave * std::min(1.0 * t.head.blocks / device.multiprocessors, 1.0);
  return cycles(t.head, device, head) + start +
         std::hypot(cost.tailUnit * blocks * units * t.head.filterUnits.value(),
                    cost.tailLatency * waves * ceilDiv(units, t.warpsPerUnit));
}

double cycles(Depthwise const& step, Device const& device, Costs const& cost) {
  auto const share = [&](Maps const& maps) {
    return 1.0 * step.batch * maps.size.height * maps.size.width * maps.channels /
           device.multiprocessors;
  };
  return cost.depthwiseLaunch + (device.startsEarly ? 0 : cost.plainLaunch) +
         share(step.finish.target) * cost.depthwiseOutput +
         share(step.source) * cost.depthwiseInput;
}

}  // namespace trtsurgeon::kernels::steps
