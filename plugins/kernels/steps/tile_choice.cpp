#include <algorithm>
#include <cmath>

#include "kernels/steps/conv.h"

namespace trtsurgeon::kernels::steps {
namespace {

double cycles(Tiling const& t, Device const& device) {
  Tile const& tile = t.tile;
  auto const [m, n, splits, loops] = kVariants[tile.variant];
  double const blocks = ceilDiv(t.blocks, device.multiprocessors);
  double const tiles = ceilDiv(t.tiles * t.filterBlocks.value(), device.multiprocessors);
  double const atOnce = std::min<double>(blocks, t.blocksPerMultiprocessor);
  double const warps = t.threads / 32, positions = tile.pixelWarps * tile.filterWarps;
  double const weights = t.products * t.filterUnits.value() * 512.0;
  double const patch = t.patch.height * t.patch.width * t.patch.pixelBytes * 1.0 * t.stagesPerTile;
  double const bytes =
      tiles * patch + weights * ((tile.walk == kKeepingWeights ? blocks : tiles) - 0.6);
  double const matrix =
      tiles * t.products * positions * m * n * 3.2 * std::max(1.0, 4 / (warps * atOnce));
  double const shared = tiles * t.products * positions * (m + n) * 4 + bytes / 128;
  double const issue = (tiles * positions * m * (n * 70 + 60) + tiles * patch / 512 * 9 +
                        blocks * warps * 300 + tiles * t.stagesPerTile * warps * 100) /
                       4;
  double const perTile = t.products / tile.splits * std::max(35.0, 13.0 * m * n) +
                         t.stagesPerTile * (100 + 500.0 / (tile.stages - 1)) +
                         patch / 16 / t.threads * 25 +
                         m * (n * 100 + 100) / std::min(tile.splits, 2 * m);
  double const chain =
      tiles / atOnce * perTile + std::ceil(blocks / atOnce) * (loops ? 2000 : 1200);
  return std::sqrt(matrix * matrix + shared * shared + issue * issue + bytes * bytes / 1200 +
                   chain * chain);
}

// The tile of at most so many pixels that covers the map with the least work.
Size bestOutline(Conv const& conv, int pixels) {
  auto const [height, width] = conv.positions;
  auto const reach = [](WindowAxis const& axis, int outputs) {
    return std::min((outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1,
                    outputs * axis.kernel);
  };
  Size best{};
  double least = INFINITY;
  for (int rows = 1; rows <= std::min(pixels, height); ++rows) {
    int const across = ceilDiv(width, pixels / rows), down = ceilDiv(height, rows);
    Size const even{ceilDiv(height, down), ceilDiv(width, across)};
    double const patch = reach(conv.window.y, even.height) * reach(conv.window.x, even.width);
    double const work =
        1.0 * across * down * (3 * pixels + patch + (width > 1 ? 0.1 * even.width : 0));
    if (work < least) least = work, best = even;
  }
  return best;
}

}  // namespace

std::vector<Tiling> likelyTilings(Conv const& conv, Device const& device, size_t most) {
  std::vector<std::pair<double, Tile>> found;
  int const filterUnits = ceilDiv(conv.partFilters(), kSide),
            units = ceilDiv(conv.partChannels(), kSide);
  std::vector<int> chunks;
  for (int const stages : {1, 2, 3, 4, 6, 8, 12, 18, units}) {
    if (int const chunk = ceilDiv(units, stages); !std::ranges::count(chunks, chunk))
      chunks.push_back(chunk);
  }
  auto const consider = [&](Tile const& tile) {
    auto const t = tiling(conv, tile, device);
    if (!t || t->stageProducts < tile.splits) return;
    if (tile.walk == kOneTile && tile.stages > t->stagesPerTile + 1) return;
    if (tile.walk != kOneTile && t->tileStep == t->tiles) return;
    if (tile.walk == kManyTiles && t->stagesPerTile <= tile.stages) return;
    found.emplace_back(cycles(*t, device), tile);
  };
  for (int index = 0; index < kVariantCount; ++index) {
    Variant const& variant = kVariants[index];
    for (int pixelWarps = 1; pixelWarps <= kMostWarps; ++pixelWarps) {
      Size const outline = bestOutline(conv, pixelWarps * variant.pixels * kSide);
      for (int filterWarps = 1; pixelWarps * filterWarps <= kMostWarps; ++filterWarps) {
        int const each = filterWarps * variant.filters;
        if (ceilDiv(filterUnits, each) * each * 4 > filterUnits * 5) continue;
        for (int splits = variant.splits ? 2 : 1;
             pixelWarps * filterWarps * splits <=
             (variant.splits ? kMostWarps : pixelWarps * filterWarps);
             splits *= 2) {
          if (pixelWarps * filterWarps * splits < 3) continue;
          if (!variant.loops) {
            consider({index, pixelWarps, filterWarps, splits, outline.height, outline.width, units,
                      2, kOneTile, 1, 1});
            continue;
          }
          for (int const chunk : chunks) {
            for (int stages = 2; stages <= kMostStages; ++stages) {
              for (int const walk : {kOneTile, kManyTiles, kKeepingWeights}) {
                consider({index, pixelWarps, filterWarps, splits, outline.height, outline.width,
                          chunk, stages, walk, 1, 1});
              }
            }
          }
        }
      }
    }
  }
  // A vast window leaves room for a few pixels and one of its rows.
  for (int width = kSide; found.empty() && width > 0; width /= 2) {
    Tile const tile{12, 1, 1, 1, 1, width, 0, 2, kOneTile, 1, 1};
    if (tiling(conv, tile, device)) found.emplace_back(0, tile);
  }
  most = std::min(most, found.size());
  std::ranges::partial_sort(found, found.begin() + most, {}, &std::pair<double, Tile>::first);
  std::vector<Tiling> best;
  for (size_t i = 0; i < most; ++i) best.push_back(*tiling(conv, found[i].second, device));
  return best;
}

}  // namespace trtsurgeon::kernels::steps
