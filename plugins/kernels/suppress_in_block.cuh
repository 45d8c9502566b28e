// Exact NMS of one list of candidates by one block: the way for many lists, or few outputs.
//
// A List has size(), key(i), box(index), limit() and iouThreshold().
#pragma once

#include "kernels/overlap.cuh"
#include "kernels/ranking.cuh"
#include "kernels/survivors.cuh"

namespace trtsurgeon::kernels {

constexpr int kSuppressThreads = 512;

// Writes the indices that survive to `kept`, best first, and returns their number.
template <class List>
__device__ int suppressInBlock(List const& list, int* kept) {
  constexpr int kThreads = kSuppressThreads;
  __shared__ union {
    Ranking<kThreads, 1> ranking;
    unsigned suppressors[kThreads / kWarpSize][kThreads];
  } shared;
  __shared__ BoxTile<kThreads> tile;
  __shared__ Survivors<kThreads, 1> survivors;

  int const me = threadIdx.x;
  int const limit = list.limit();
  float const threshold = list.iouThreshold();
  int count = 0;
  for (Batch batch{0, 0}; batch.rest != kNoKey && count < limit;) {
    batch = shared.ranking.next([&](int i) { return list.key(i); }, list.size(), batch.rest);
    if (batch.count == 0) break;
    Contender contender[] = {{me < batch.count, 0}};
    bool& open = contender[0].open;
    int const index = open ? indexOf(shared.ranking.keys[me]) : 0;
    Box const box = open ? list.box(index) : Box{};

    for (int first = 0; first < count; first += kThreads) {
      if (first + me < count) tile.put(me, list.box(kept[first + me]));
      __syncthreads();
      open = open && !tile.suppresses(box, min(count - first, kThreads), threshold);
      __syncthreads();
    }

    tile.put(me, box);
    __syncthreads();
    for (int word = 0; open && word * kWarpSize < me; ++word) {
      unsigned const bits = tile.suppressors(box, word, me, threshold);
      shared.suppressors[word][me] = bits;
      if (bits != 0) contender[0].words |= WordSet{1} << word;
    }
    survivors.settle(contender, [&](int at, int word) { return shared.suppressors[word][at]; });

    if (survivors.isKept(me)) {
      int const place = count + survivors.keptBefore(me);
      if (place < limit) kept[place] = index;
    }
    count = min(count + survivors.total(), limit);
  }
  __syncthreads();
  return count;
}

}  // namespace trtsurgeon::kernels
