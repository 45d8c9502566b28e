// Exact NMS of one list of candidates by one block: the way for many lists, or few outputs.
//
// A List has size(), key(i), box(index), limit() and iouThreshold(). A Tile says which of its boxes
// overlap: BoxTile for upright ones, RotatedTile for rotated ones. A Kept takes the survivors by
// put(place, key), and gives them back by indexAt(place).
#pragma once

#include "kernels/overlap.cuh"
#include "kernels/ranking.cuh"
#include "kernels/shortlist.cuh"
#include "kernels/survivors.cuh"

namespace trtsurgeon::kernels {

constexpr int kSuppressThreads = 512;

// Gives the survivors to `kept`, best first, and returns their number.
template <template <int> class Tile = BoxTile, class List, class Kept>
__device__ int suppressInBlock(List const& list, Kept const& kept, Shortlist shortlist = {}) {
  constexpr int kThreads = kSuppressThreads;
  __shared__ union {
    Ranking<kThreads, 1> ranking;
    unsigned suppressors[kThreads / kWarpSize][kThreads];
  } shared;
  __shared__ Tile<kThreads> tile;
  __shared__ Survivors<kThreads, 1, 1> survivors;

  using Shape = decltype(list.box(0));
  int const me = threadIdx.x;
  int const limit = list.limit();
  auto const threshold = list.iouThreshold();
  int count = 0;
  for (Batch batch{0, 0}; batch.rest != kNoKey && count < limit;) {
    bool const shortlisted = batch.rest < shortlist.bound;
    auto const keyAt = [&](int i) {
      if (!shortlisted) return list.key(i);
      return shortlist.keys[i] < shortlist.bound ? shortlist.keys[i] : kNoKey;
    };
    batch = shared.ranking.next(keyAt, shortlisted ? shortlist.size : list.size(), batch.rest);
    if (shortlisted && batch.rest == kNoKey) batch.rest = shortlist.bound;
    if (batch.count == 0) continue;
    Contender contender[] = {{me < batch.count, 0}};
    bool& open = contender[0].open;
    Key const key = open ? shared.ranking.keys[me] : kNoKey;
    typename Tile<kThreads>::Suspect const suspect{open ? list.box(indexOf(key)) : Shape{},
                                                   threshold};

    for (int first = 0; first < count; first += kThreads) {
      tile.put(me, first + me < count ? list.box(kept.indexAt(first + me)) : Shape{});
      __syncthreads();
      open = open && !suppresses(tile, suspect, min(count - first, kThreads));
      __syncthreads();
    }

    tile.put(me, suspect.box);
    __syncthreads();
    // Late candidates have the most to test, so the warps share the tiles out.
    int const tiles = tilesBefore(ceilDiv(batch.count, kWarpSize));
    for (int task = me / kWarpSize; task < tiles; task += kThreads / kWarpSize) {
      int const row = rowOfTile(task), word = task - tilesBefore(row);
      int const at = row * kWarpSize + me % kWarpSize;
      shared.suppressors[word][at] = tile.suppressors({tile.get(at), threshold}, word, at);
    }
    __syncthreads();
    for (int word = 0; open && word * kWarpSize < me; ++word) {
      if (shared.suppressors[word][me] != 0) contender[0].slices |= SliceSet{1} << word;
    }
    survivors.settle(contender, [&](int at, int word) {
      return Pack<unsigned, 1>{shared.suppressors[word][at]};
    });

    if (survivors.isKept(me)) {
      int const place = count + survivors.keptBefore(me);
      if (place < limit) kept.put(place, key);
    }
    count = min(count + survivors.total(), limit);
  }
  return count;
}

}  // namespace trtsurgeon::kernels
