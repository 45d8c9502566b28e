// Picks a convolution's tile by a model of its time, so that a plan needs no GPU to be built and
// suits any size. The model counts what the busiest multiprocessor does, on the card at hand.
#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/steps/conv.h"

namespace trtsurgeon::kernels::steps {
namespace {

// Fitted to measured times; docs/ops/chain.md says how. Only their effect on the choice counts:
// several stand in for each other, so none is a fact about the hardware by itself.
struct Costs {
  // Cycles of a unit that the blocks share, for each thing that it handles.
  double matrixUnit = 2.94, operandUnit = 4.93, sharedByte = 0.00847;
  double patchByte = 0.051, patchRun = 0.289, outputByte = 0.0375, outputRun = 0.0369;
  double weightByte = 0.000635, heldAgain = 2.97;
  // A warp's instructions.
  double setUp = 468, loopSetUp = 509, heldSetUp = 62.4, heldUnit = 17.4;
  double stage = 381, column = 15.7, copy = 11.6, product = 1.05, operand = 1.58, matrix = 1.62;
  double row = 10.2, output = 63.5, partial = 39.8;
  // Cycles for each of those: of its own warp's time, and of a scheduler's.
  double alone = 2.32, crowded = 0.251;
  // Cycles of waiting.
  double productLatency = 2.06, heldLatency = 27.8, stageLatency = 246, firstLatency = 103;
  // Of what a block does before its turn.
  double coldWeightByte = 0.000505, coldSetUp = 0.251, overlapped = 0.0766, blockStart = 1.27;
  double aheadWeightByte = 0.00574, aheadSetUp = 0.225;
  double launch = 2070, heldLaunch = 1480, plainLaunch = 1800;
  // A pair, in terms of its two halves. In a whole network it gains less than by itself.
  double headShare = 0.787, tailShare = 1.05, pairLaunch = 2500, earlyPair = 1200;
};

double cycles(Tiling const& t, Device const& device, Costs const& cost = {}) {
  Tile const& tile = t.tile;
  auto const [m, n, splits, method, held] = kVariants[tile.variant];
  bool const loops = method == kInStages;
  int const all = device.multiprocessors, warps = t.threads / kWarpSize;
  int const blocks = ceilDiv(t.blocks, all), atOnce = std::min(blocks, t.blocksPerMultiprocessor);
  double const tiles = ceilDiv(t.tiles * t.filterBlocks.value(), all);
  double const tilesEach = ceilDiv(t.tiles, t.tileStep), waves = ceilDiv(blocks, atOnce);
  double const stages = t.stagesPerTile, products = held ? held : t.warpProducts;
  int const operands = held ? m : m + n;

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

  double const columns = ceilDiv(t.rowCopies.value(), t.threads);
  double const patchWork =
      columns * (cost.column + ceilDiv(t.patch.height, 4 * t.rowsAtOnce) * 4 * cost.copy);
  double const weightWork =
      held ? held * n * cost.heldUnit : weightBytes / kCopyBytes / t.threads * cost.copy;
  double const rows = ceilDiv(2 * m, tile.splits);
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
  return launch + start * (1 - hidden) +
         std::sqrt(matrix * matrix + shared * shared + memory * memory + issue * issue +
                   chain * chain + ahead * ahead);
}

double cycles(PairTiling const& t, Device const& device, Costs const& cost = {}) {
  double const launch = cost.launch + (device.startsEarly ? 0 : cost.plainLaunch);
  return (cycles(t.head, device, cost) - launch) * cost.headShare +
         (cycles(t.tail, device, cost) - launch) * cost.tailShare + cost.pairLaunch +
         (device.startsEarly ? cost.earlyPair : cost.plainLaunch);
}

Conv const& headOf(Conv const& conv) { return conv; }
Conv const& headOf(ConvPair const& pair) { return pair.head; }
Tiling& headOf(Tiling& tiling) { return tiling; }
Tiling& headOf(PairTiling& tiling) { return tiling.head; }

// The tile of at most so many pixels that covers the map with the least work.
Size bestOutline(Conv const& conv, int pixels) {
  auto const [height, width] = conv.positions;
  auto const reach = [](WindowAxis const& axis, int outputs) {
    return (outputs - 1) * std::min(axis.stride, axis.kernel) + (axis.kernel - 1) * axis.dilation +
           1;
  };
  Size best{};
  double least = INFINITY;
  for (int columns = 1; columns <= std::min(pixels, width); ++columns) {
    int const down = ceilDiv(height, pixels / columns), across = ceilDiv(width, columns);
    Size const even{ceilDiv(height, down), ceilDiv(width, across)};
    double const patch = 1.0 * reach(conv.window.y, even.height) * reach(conv.window.x, even.width);
    double const work = 1.0 * across * down * (3 * pixels + patch + 0.1 * even.width);
    if (work < least) least = work, best = even;
  }
  return best;
}

template <class Problem, class Result>
class Search {
 public:
  Search(Problem const& problem, Device const& device)
      : problem_(problem), conv_(headOf(problem)), device_(device) {
    int const units = ceilDiv(conv_.partChannels(), kSide);
    for (int const stages : {1, 2, 3, 4, 6, 9, 16, units}) {
      int const chunk = ceilDiv(units, stages);
      if (std::ranges::count(chunks_, chunk) == 0) chunks_.push_back(chunk);
    }
    if (conv_.window.y.dilation > 2) chunks_.push_back(0);  // most of a whole patch would go unread
  }

  std::vector<Result> best(size_t most) && {
    for (int variant = 0; variant < kVariantCount; ++variant) tryWarps(variant);
    // A vast window leaves room for one of its rows at a time, and perhaps for few pixels.
    for (int width = kSide; found_.empty() && width > 0; width /= 2) {
      consider({kFrugalVariant, 1, 1, 1, 1, width, 0, 2, kOneTile});
    }
    most = std::min(most, found_.size());
    std::ranges::partial_sort(found_, found_.begin() + most, {}, &std::pair<double, Tile>::first);
    std::vector<Result> tilings;
    for (auto const& [estimate, tile] : std::span(found_).first(most)) {
      headOf(tilings.emplace_back(*tiling(problem_, tile, device_))).cycles = estimate;
    }
    return tilings;
  }

 private:
  void tryWarps(int index) {
    Variant const& variant = kVariants[index];
    if (std::is_same_v<Problem, ConvPair> && variant.method != kPairing) return;
    int const needed = ceilDiv(conv_.partFilters(), kSide), leastSplits = variant.splits ? 2 : 1;
    for (int down = 1; down * leastSplits <= kMostWarps; ++down) {
      auto const [height, width] = bestOutline(conv_, down * variant.pixels * kSide);
      for (int across = 1; down * across * leastSplits <= kMostWarps; ++across) {
        int const each = across * variant.filters;
        if (ceilDiv(needed, each) * each * 4 > needed * 5) continue;  // too many idle filters
        int const mostSplits = variant.splits ? kMostWarps / (down * across) : 1;
        for (int splits = leastSplits; splits <= mostSplits; splits *= 2) {
          if (down * across * splits < (variant.held ? 2 : 3)) continue;
          Tile const tile{index, down, across, splits, height, width, chunks_[0], 2, kOneTile};
          variant.method == kInStages ? tryStages(tile) : void(consider(tile));
        }
      }
    }
  }

  void tryStages(Tile tile) {
    for (int const chunk : chunks_) {
      tile.chunk = chunk;
      for (tile.stages = 2; tile.stages <= kMostStages; ++tile.stages) {
        tile.walk = kOneTile;
        auto const once = consider(tile);
        if (!once || once->blocks <= device_.multiprocessors) continue;
        for (Walk const walk : {kManyTiles, kKeepingWeights}) {
          tile.walk = walk;
          if (walk == kKeepingWeights || once->stagesPerTile > tile.stages) consider(tile);
        }
      }
    }
  }

  std::optional<Tiling> consider(Tile const& tile) {
    auto found = tiling(problem_, tile, device_);
    if (!found) return {};
    // Some are only another tile with idle warps or idle memory.
    Tiling const& t = headOf(*found);
    bool const isOwn =
        t.stageProducts >= tile.splits &&
        (tile.walk == kOneTile ? tile.stages <= t.stagesPerTile + 1 : t.tileStep < t.tiles);
    if (isOwn) found_.emplace_back(cycles(*found, device_), tile);
    return t;
  }

  Problem const& problem_;
  Conv const& conv_;
  Device const& device_;
  std::vector<int> chunks_;
  std::vector<std::pair<double, Tile>> found_;
};

}  // namespace

std::vector<Tiling> likelyTilings(Conv const& conv, Device const& device, size_t most) {
  return Search<Conv, Tiling>(conv, device).best(most);
}

std::vector<PairTiling> likelyTilings(ConvPair const& pair, Device const& device, size_t most) {
  return Search<ConvPair, PairTiling>(pair, device).best(most);
}

}  // namespace trtsurgeon::kernels::steps
