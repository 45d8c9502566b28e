// How a convolution's block gets its operands; see conv.h. Weights lie as
// trtsurgeon/ops/chain/weights.py says: for each unit of filters and each product, 16 bytes a lane.
#pragma once

#include "kernels/steps/conv.h"
#include "kernels/steps/values.cuh"

namespace trtsurgeon::kernels::steps {

extern __shared__ uint4 shared[];

constexpr int kCopiesAtOnce = 4;

template <class T>
__device__ T* sharedAt(int offset) {
  return reinterpret_cast<T*>(reinterpret_cast<char*>(shared) + offset);
}

// The shuffle tells the compiler that it is the same in all lanes.
__device__ inline int warpIndex() { return __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0); }

struct Corner {
  int image, y, x;
};

struct Block {
  Conv const& conv;
  Tiling const& tiling;
  bool hasParts;  // if false, and known to the compiler, it spares their arithmetic
  int firstTile;
  int part, firstFilter;  // within the part
  int paddedFilters;
  int firstLocal = 0, localChannels = 0;  // of a tail: those that the block itself makes

  __device__ Block(Conv const& conv, Tiling const& tiling, bool hasParts = true)
      : conv(conv), tiling(tiling), hasParts(hasParts) {
    auto const [tile, filterBlock] = tiling.filterBlocks.divide(blockIdx.x);
    auto const [whole, rest] =
        hasParts ? tiling.blocksPerPart.divide(filterBlock) : Quotient{0, filterBlock};
    firstTile = tile, part = whole, firstFilter = rest * tiling.filterUnits.value() * kSide;
    paddedFilters = (tiling.partFilters + kSide - 1) & -kSide;
  }

  __device__ Corner cornerOf(int tile, Size outline) const {
    auto const [row, across] = tiling.tilesAcross.divide(tile);
    auto const [image, down] = tiling.tilesDown.divide(row);
    return {image, down * outline.height, across * outline.width};
  }

  __device__ Corner cornerOf(int tile) const {
    return cornerOf(tile, {tiling.tile.height, tiling.tile.width});
  }

  __device__ uint4 const* weightsOf(int filter) const {
    return reinterpret_cast<uint4 const*>(conv.weights + (part * paddedFilters + filter) *
                                                             tiling.products * kSide);
  }

  __device__ Halves const* biases() const {
    return conv.weights + tiling.biasesAt + part * paddedFilters;
  }

  // A warp copies a unit at a time. In shared memory the order is product, then filters.
  __device__ void copyWeights(int firstProduct, int products, int at) const {
    int const lane = threadIdx.x % kWarpSize, step = tiling.productsAtOnce;
    int const productBytes = tiling.filterUnits.value() * kUnitBytes;
    int const units = min(tiling.filterUnits.value(), (paddedFilters - firstFilter) / kSide);
    auto const [first, firstUnit] = tiling.filterUnits.divide(warpIndex());
    int const count = first < step ? min(products, tiling.products - firstProduct) : 0;
#pragma unroll 1
    for (int unit = firstUnit; unit < units; unit += blockDim.x / kWarpSize) {
      uint4 const* source =
          weightsOf(firstFilter + unit * kSide) + (firstProduct + first) * kWarpSize + lane;
      unsigned target =
          sharedAddress(shared) + at + first * productBytes + unit * kUnitBytes + lane * kCopyBytes;
#pragma unroll 1
      for (int product = first; product < count; product += kCopiesAtOnce * step) {
#pragma unroll
        for (int i = 0; i < kCopiesAtOnce; ++i) {
          startCopy(product + i * step < count, target, source);
          target += step * productBytes, source += step * kWarpSize;
        }
      }
    }
  }

  // Where a product of a stage starts in its patch.
  __device__ int offsetOf(int product) const {
    Patch const& patch = tiling.patch;
    auto const [unit, tap] = tiling.taps.divide(product);
    auto const [y, x] = tiling.kernelWidth.divide(tap);
    return patch.offset(y * patch.rowsPerTap, x * patch.columnsPerTap) + unit * 2 * kCopyBytes;
  }

  __device__ void writeOffsets() const {
#pragma unroll 1
    for (int i = threadIdx.x; i < tiling.stageProducts; i += blockDim.x) {
      sharedAt<int>(tiling.offsetsAt)[i] = offsetOf(i);
    }
  }

  // A thread goes down one column of the patch, for eight channels. Each calls `whenReady` at least
  // once, and before it reads.
  template <class Call>
  __device__ void copyPatch(Corner const& corner, int stage, int at, Call whenReady) const {
    Patch const& patch = tiling.patch;
    auto const& [down, across] = conv.window;
    auto const [chunk, band] = stage ? tiling.bands.divide(stage) : Quotient{};
    auto [firstRow, copy] = tiling.rowCopies.divide(threadIdx.x);
    int const step = tiling.rowsAtOnce;
    int const top =
        corner.y * down.stride - down.before + band * down.dilation + firstRow * patch.rowStep;
#pragma unroll 1
    do {
      auto const [column, pack] = tiling.pixelCopies.divide(copy);
      auto const [whole, rest] = patch.period.divide(column);
      int const x = (corner.x + whole) * across.stride - across.before + rest * patch.columnStep;
      int channel = (chunk * tiling.pixelCopies.value() + pack) * kPack;
      int const rows =
          firstRow < step && !isWithin(channel - firstLocal, localChannels) ? patch.height : 0;
      // The channels that fill up the last unit are zeros, like the padding.
      auto const [height, width] = conv.sources[0].size;
      unsigned realRows = channel < tiling.partChannels && isWithin(x, width) ? height : 0;
      if (hasParts && conv.groups > 1) channel += part * tiling.partChannels;
      Maps source = conv.sources[0];
      if (conv.sourceCount > 1) {
#pragma unroll
        for (int i = 1; i < kMostSources; ++i) {
          if (channel >= source.channels) channel -= source.channels, source = conv.sources[i];
        }
      }
      auto const* first =
          reinterpret_cast<char const*>(pixelAt(source, corner.image, 0, x) + channel);
      unsigned pitch = (width >> source.shift) * source.pitch * sizeof(Halves);
      unsigned target =
          sharedAddress(shared) + at + patch.offset(firstRow, column) + pack * kCopyBytes;
      unsigned y = top;
      workOutNow(first), workOutNow(pitch), workOutNow(target), workOutNow(y), workOutNow(realRows);
      whenReady();
#pragma unroll 1
      for (int row = firstRow; row < rows; row += kCopiesAtOnce * step) {
#pragma unroll
        for (int i = 0; i < kCopiesAtOnce; ++i) {
          startCopy(row + i * step < rows, target, first + uint64_t{y >> source.shift} * pitch,
                    y < realRows);
          y += step * patch.rowStep, target += step * patch.rowBytes;
        }
      }
      copy += blockDim.x;
    } while (copy < tiling.rowCopies.value());
  }

  __device__ void awaitOldestStage() const {
    static_assert(kMostStages == 3);
    tiling.tile.stages == 2 ? awaitAllCopiesBut<0>() : awaitAllCopiesBut<1>();
    __syncthreads();
  }
};

// Goes through a block's stages, tile after tile.
struct Cursor {
  int tile, stage = 0, slot = 0;

  __device__ void advance(Tiling const& tiling) {
    if (++slot == tiling.tile.stages) slot = 0;
    if (++stage == tiling.stagesPerTile) stage = 0, tile += tiling.tileStep;
  }
};

}  // namespace trtsurgeon::kernels::steps
