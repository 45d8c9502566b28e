// One block is slow to read a long list. So many blocks first note the best keys of a share each,
// and the one block reads the whole list only if it wants more than those.
#pragma once

#include "kernels/early_launch.cuh"
#include "kernels/selection.cuh"

namespace trtsurgeon::kernels {

// Every key of the list that lies below `bound` is among `keys`.
struct Shortlist {
  Key const* keys = nullptr;
  int size = 0;
  Key bound = 0;
};

// For a run of lists of one size.
struct Shortlists {
  static constexpr int kThreads = 512;
  static constexpr int kShareRoom = 256;
  static constexpr int kMostLists = 64;  // more keep the GPU busy as they are

  int shares = 0;         // 0 where lists are read directly
  Key* keys = nullptr;    // [lists, shares, kShareRoom]
  Key* bounds = nullptr;  // [lists, shares]

  Shortlists(int64_t lists, int listSize, Arena& arena) {
    constexpr int kShareSize = 4096, kLeastShares = 4, kMostShares = 64;
    if (lists > kMostLists || listSize < kLeastShares * kShareSize) return;
    shares = std::min(listSize / kShareSize, kMostShares);
    keys = arena.take<Key>(lists * shares * kShareRoom);
    bounds = arena.take<Key>(lists * shares);
  }

  // Called by whole warps.
  __device__ Shortlist of(int list) const {
    if (shares == 0) return {};
    Key bound = kNoKey;
    for (int share = threadIdx.x % kWarpSize; share < shares; share += kWarpSize) {
      bound = min(bound, bounds[list * shares + share]);
    }
    return {keys + list * shares * kShareRoom, shares * kShareRoom, lowestInWarp(bound)};
  }
};

// Shares are interleaved, since the best candidates often lie together.
template <class Lists>
__global__ void __launch_bounds__(Shortlists::kThreads)
    shortlistKernel(__grid_constant__ Lists const lists, Shortlists shortlists) {
  constexpr int kRoom = Shortlists::kShareRoom;
  __shared__ Selection<Shortlists::kThreads> selection;
  admitNextKernel();
  auto const list = lists.list(blockIdx.y);
  int const share = blockIdx.y * gridDim.x + blockIdx.x;
  Key* const keys = shortlists.keys + share * kRoom;
  auto const keyAt = [&](unsigned i) {
    unsigned const at = (i / kWarpSize * gridDim.x + blockIdx.x) * kWarpSize + i % kWarpSize;
    return at < list.size() ? list.key(at) : kNoKey;
  };
  int const size = ceilDiv(int64_t{list.size()}, gridDim.x * kWarpSize) * kWarpSize;
  Batch const batch = selection.next(keyAt, size, 0, keys, kRoom / 2, kRoom);
  if (threadIdx.x >= batch.count && threadIdx.x < kRoom) keys[threadIdx.x] = kNoKey;
  if (threadIdx.x == 0) shortlists.bounds[share] = batch.rest;
}

}  // namespace trtsurgeon::kernels
