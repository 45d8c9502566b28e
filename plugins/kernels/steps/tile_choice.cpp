// Lists the tiles that suit a convolution, and ranks them by tile_costs.h.
#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "kernels/steps/tile_costs.h"

namespace trtsurgeon::kernels::steps {
namespace {

Conv const& headOf(Conv const& conv) { return conv; }
Conv const& headOf(ConvPair const& pair) { return pair.head; }
Conv const& headOf(DepthwisePair const& pair) { return pair.head; }
Tiling& headOf(Tiling& tiling) { return tiling; }
Tiling& headOf(PairTiling& tiling) { return tiling.head; }
Tiling& headOf(DepthwiseTiling& tiling) { return tiling.head; }

// The tile that covers a map with the least work, if warps have room for so many pixels. `rowsFor`
// says how many rows of a width that is.
Size bestOutline(Size map, Window const& window, int pixels, auto rowsFor) {
  auto const reach = [](WindowAxis const& axis, int outputs) {
    return (outputs - 1) * std::min(axis.stride, axis.kernel) + (axis.kernel - 1) * axis.dilation +
           1;
  };
  Size best{};
  double least = INFINITY;
  for (int columns = 1; columns <= map.width && rowsFor(columns) > 0; ++columns) {
    int const down = ceilDiv(map.height, rowsFor(columns)), across = ceilDiv(map.width, columns);
    Size const even{ceilDiv(map.height, down), ceilDiv(map.width, across)};
    double const patch = 1.0 * reach(window.y, even.height) * reach(window.x, even.width);
    double const work = 1.0 * across * down * (3 * pixels + patch + 0.1 * even.width);
    if (work < least) least = work, best = even;
  }
  return best;
}

Size bestOutline(Conv const& conv, int pixels) {
  return bestOutline(conv.positions, conv.window, pixels,
                     [&](int columns) { return pixels / columns; });
}

// The pixels are the head's, and the outline is the tail's.
Size bestOutline(Depthwise const& tail, int pixels) {
  auto const& window = tail.window;
  return bestOutline(tail.finish.target.size, window, pixels, [&](int columns) {
    int const rows = pixels / ((columns - 1) * window.x.stride + kTailSide);
    return (rows - kTailSide + window.y.stride) / window.y.stride;
  });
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
  static constexpr bool kHasDepthwiseTail = std::is_same_v<Problem, DepthwisePair>;

  void tryWarps(int index) {
    Variant const& variant = kVariants[index];
    if (std::is_same_v<Problem, ConvPair> && variant.method != kPairing) return;
    if (kHasDepthwiseTail && !variant.headsDepthwise()) return;
    int const needed = ceilDiv(conv_.partFilters(), kSide), leastSplits = variant.splits ? 2 : 1;
    for (int down = 1; down * leastSplits <= kMostWarps; ++down) {
      for (auto const [height, width] : outlines(down * variant.pixels * kSide)) {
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
  }

  // For warps that take so many pixels in a pass.
  std::vector<Size> const& outlines(int pixels) {
    auto& known = outlines_[pixels];
    if (!known.empty()) return known;
    if constexpr (kHasDepthwiseTail) {
      for (int const passes : {1, 2, 3, 4, 5, 6, 8, 10, 12}) {
        Size const outline = bestOutline(problem_.tail, passes * pixels);
        bool const isNew = known.empty() || outline.height != known.back().height ||
                           outline.width != known.back().width;
        if (isNew) known.push_back(outline);
      }
    } else {
      known.push_back(bestOutline(conv_, pixels));
    }
    return known;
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
  std::map<int, std::vector<Size>> outlines_;
  std::vector<std::pair<double, Tile>> found_;
};

}  // namespace

std::vector<Tiling> likelyTilings(Conv const& conv, Device const& device, size_t most) {
  return Search<Conv, Tiling>(conv, device).best(most);
}

std::vector<PairTiling> likelyTilings(ConvPair const& pair, Device const& device, size_t most) {
  return Search<ConvPair, PairTiling>(pair, device).best(most);
}

std::vector<DepthwiseTiling> likelyTilings(DepthwisePair const& pair, Device const& device,
                                           size_t most) {
  if (!canPair(pair)) return {};
  return Search<DepthwisePair, DepthwiseTiling>(pair, device).best(most);
}

}  // namespace trtsurgeon::kernels::steps
