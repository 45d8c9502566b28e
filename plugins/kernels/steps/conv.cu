// See conv.h. Weights lie as trtsurgeon/ops/chain/weights.py says: for each eight filters, 256
// bytes for each product, with the filters so ordered that a lane ends with four adjacent ones.
#include <map>
#include <mutex>
#include <utility>

#include "kernels/steps/conv.h"
#include "kernels/steps/values.cuh"

namespace trtsurgeon::kernels::steps {

extern __shared__ uint4 shared[];

namespace {

constexpr int kCopiesAtOnce = 4;
constexpr int kProductHalves = 8 * kSide;  // of eight filters

template <class T>
__device__ T* sharedAt(int offset) {
  return reinterpret_cast<T*>(reinterpret_cast<char*>(shared) + offset);
}

// The shuffle tells the compiler that it is the same in all lanes.
__device__ int warpIndex() { return __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0); }

struct Corner {
  int image, y, x;
};

// The part of a block's work that is the same for all variants: getting its operands.
struct Block {
  Conv const& conv;
  Tiling const& tiling;
  int firstTile;
  int part, firstFilter;  // within the part
  int paddedFilters;

  __device__ Block(Conv const& conv, Tiling const& tiling) : conv(conv), tiling(tiling) {
    auto const [tile, filterBlock] = tiling.filterBlocks.divide(blockIdx.x);
    auto const [whole, rest] = tiling.blocksPerPart.divide(filterBlock);
    firstTile = tile, part = whole, firstFilter = rest * tiling.filterUnits.value() * kSide;
    paddedFilters = (tiling.partFilters + kSide - 1) & -kSide;
  }

  __device__ Corner cornerOf(int tile) const {
    auto const [row, across] = tiling.tilesAcross.divide(tile);
    auto const [image, down] = tiling.tilesDown.divide(row);
    return {image, down * tiling.tile.height, across * tiling.tile.width};
  }

  __device__ Halves const* weightsOf(int filter) const {
    return conv.weights + int64_t{filter} * tiling.products * kSide;
  }

  __device__ Halves const* biases() const {
    return weightsOf(tiling.parts * paddedFilters) + part * paddedFilters;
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
      Halves const* source =
          weightsOf(part * paddedFilters + firstFilter + unit * kSide + lane / kSide * 8) +
          (firstProduct + first) * kProductHalves + lane % kSide * kPack;
      unsigned target =
          sharedAddress(shared) + at + first * productBytes + unit * kUnitBytes + lane * kCopyBytes;
#pragma unroll 1
      for (int product = first; product < count; product += kCopiesAtOnce * step) {
#pragma unroll
        for (int i = 0; i < kCopiesAtOnce; ++i) {
          startCopy(product + i * step < count, target, source);
          target += step * productBytes, source += step * kProductHalves;
        }
      }
    }
  }

  // Where each product of a stage starts in its patch.
  __device__ void writeOffsets() const {
    Patch const& patch = tiling.patch;
#pragma unroll 1
    for (int i = threadIdx.x; i < tiling.stageProducts; i += blockDim.x) {
      auto const [unit, tap] = tiling.taps.divide(i);
      auto const [y, x] = tiling.kernelWidth.divide(tap);
      sharedAt<int>(tiling.offsetsAt)[i] =
          patch.offset(y * patch.rowsPerTap, x * patch.columnsPerTap) + unit * 2 * kCopyBytes;
    }
  }

  // A thread goes down one column of the patch, for eight channels. Each calls `whenReady` at least
  // once, and before it reads.
  template <class Call>
  __device__ void copyPatch(Corner const& corner, int stage, int at, Call whenReady) const {
    Patch const& patch = tiling.patch;
    auto const& [down, across] = conv.window;
    auto const [chunk, band] = tiling.bands.divide(stage);
    auto [firstRow, copy] = tiling.rowCopies.divide(threadIdx.x);
    int const step = tiling.rowsAtOnce, rows = firstRow < step ? patch.height : 0;
    int const top =
        corner.y * down.stride - down.before + band * down.dilation + firstRow * patch.rowStep;
#pragma unroll 1
    do {
      auto const [column, pack] = tiling.pixelCopies.divide(copy);
      auto const [whole, rest] = patch.period.divide(column);
      int const x = (corner.x + whole) * across.stride - across.before + rest * patch.columnStep;
      int channel = (chunk * tiling.pixelCopies.value() + pack) * kPack;
      // The channels that fill up the last unit are zeros, like the padding.
      auto const [height, width] = conv.sources[0].size;
      unsigned realRows = channel < tiling.partChannels && isWithin(x, width) ? height : 0;
      if (conv.groups > 1) channel += part * tiling.partChannels;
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

// A warp's sums: kM units of pixels by kN of filters. A lane has two rows of each unit of pixels.
template <int kM, int kN, bool kSplits>
class Warp {
  static constexpr int kRows = 2 * kM;
  // Warps that share a sum each finish some of its rows.
  static constexpr int kRowsAtOnce = kSplits ? 1 : kRows;

  struct Operands {
    unsigned pixels[kM][4], weights[kN][4];
  };

  Block const& block_;
  Tiling const& tiling_;
  Finish const& finish_;
  int const lane_ = threadIdx.x % kWarpSize, warp_ = warpIndex();
  int split_, firstPixel_, firstFilter_, firstChannel_;
  int phaseY_, phaseX_;
  unsigned patchRows_[kM], weightRow_;
  uint2 biases_[kN];
  float sums_[kRows / kRowsAtOnce][kRowsAtOnce * kN * 4];
  int pixels_[kRows];  // of the target, or -1
  uint2 residuals_[kRows][kN];

  __device__ float* sums(int row, int unit) {
    return sums_[row / kRowsAtOnce] + (row % kRowsAtOnce * kN + unit) * 4;
  }
  __device__ int splits() const { return kSplits ? tiling_.tile.splits : 1; }
  __device__ bool finishes(int row) const { return (row & (splits() - 1)) == split_; }
  __device__ bool hasFilters(int unit) const {
    return firstFilter_ + unit * kSide < tiling_.partFilters;
  }

  __device__ float4& partial(int warp, int row, int unit) const {
    return sharedAt<float4>(
        tiling_.partialsAt)[((warp * kRows + row) * kN + unit) * kWarpSize + lane_];
  }

 public:
  __device__ explicit Warp(Block const& block)
      : block_(block), tiling_(block.tiling), finish_(block.conv.finish) {
    Conv const& conv = block.conv;
    int const warp = warp_, position = warp >> (__ffs(splits()) - 1);
    int const pixelWarp = tiling_.filterWarps.divide(position).whole;
    int const filterWarp = tiling_.filterWarps.divide(position).rest;
    split_ = warp & (splits() - 1);
    firstPixel_ = pixelWarp * kM * kSide;
    firstFilter_ = block.firstFilter + filterWarp * kN * kSide + lane_ % 4 * 4;
    firstChannel_ = firstFilter_ + (conv.groups > 1 ? block.part * tiling_.partFilters : 0);
    auto const [down, across] = tiling_.phasesAcross.divide(conv.groups > 1 ? 0 : block.part);
    phaseY_ = down - conv.crop.height, phaseX_ = across - conv.crop.width;
    weightRow_ = sharedAddress(shared) +
                 (split_ * tiling_.filterUnits.value() + filterWarp * kN) * kUnitBytes +
                 lane_ * kCopyBytes;
    workOutNow(weightRow_), workOutNow(firstChannel_);
#pragma unroll
    for (int j = 0; j < kN; ++j) {
      biases_[j] = split_ == 0 && hasFilters(j) ? read<4>(block.biases() + firstFilter_ + j * kSide)
                                                : uint2{};
    }
#pragma unroll
    for (int i = 0; i < kM; ++i) {
      int const last = tiling_.tile.height * tiling_.tile.width - 1;
      auto const [y, x] =
          tiling_.tileWidth.divide(min(firstPixel_ + i * kSide + lane_ % kSide, last));
      Patch const& patch = tiling_.patch;
      patchRows_[i] = sharedAddress(shared) + y * patch.rowsPerOutput * patch.rowBytes +
                      x * (patch.period.value() * patch.pixelBytes + kCopyBytes) +
                      lane_ / kSide * kCopyBytes;
      workOutNow(patchRows_[i]);
    }
  }

  // Finds this lane's pixels. `whenReady` comes before their residuals are read.
  template <class Call>
  __device__ void aim(Corner const& corner, Call whenReady) {
    Size const upscale = block_.conv.upscale, size = finish_.target.size;
    int residuals[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      auto const [down, across] = tiling_.tileWidth.divide(firstPixel_ + row * 8 + lane_ / 4);
      int const y = (corner.y + down) * upscale.height + phaseY_;
      int const x = (corner.x + across) * upscale.width + phaseX_;
      bool const isReal = finishes(row) & (down < tiling_.tile.height) & isWithin(y, size.height) &
                          isWithin(x, size.width);
      pixels_[row] = isReal ? (corner.image * size.height + y) * size.width + x : -1;
      residuals[row] = pixelIndex(finish_.residual, corner.image, y, x);
      workOutNow(pixels_[row]);
    }
    whenReady();
    if (!finish_.residual.data) return;
#pragma unroll
    for (int i = 0; i < kRows * kN; ++i) {
      int const row = i / kN, unit = i % kN;
      residuals_[row][unit] =
          readIf(pixels_[row] >= 0 && hasFilters(unit),
                 pixelAt(finish_.residual, residuals[row]) + firstChannel_ + unit * kSide);
    }
  }

  __device__ void begin() {
#pragma unroll
    for (int unit = 0; unit < kN; ++unit) {
      auto const bias = widened(biases_[unit]);
#pragma unroll
      for (int i = 0; i < kRows * 4; ++i) sums(i / 4, unit)[i % 4] = bias.lane[i % 4];
    }
  }

  // The next operands are on their way while these are multiplied.
  __device__ void multiply(int products, int patchAt, int weightsAt) {
    int const step = splits(), productBytes = tiling_.filterUnits.value() * kUnitBytes;
    int const* offsets = sharedAt<int>(tiling_.offsetsAt) + split_;
    unsigned weights = weightRow_ + weightsAt;
    int left = products - split_, offset = *offsets;
    auto const load = [&](Operands& operands) {
#pragma unroll
      for (int i = 0; i < kM; ++i)
        loadMatrices(operands.pixels[i], patchRows_[i] + patchAt + offset);
#pragma unroll
      for (int j = 0; j < kN; ++j) loadMatrices(operands.weights[j], weights + j * kUnitBytes);
      offsets += step, weights += step * productBytes;
      offset = *offsets;
    };
    auto const add = [&](Operands const& operands) {
#pragma unroll
      for (int i = 0; i < kM; ++i) {
#pragma unroll
        for (int j = 0; j < 2 * kN; ++j) {
          unsigned const* const b = operands.weights[j / 2] + j % 2 * 2;
          multiplyAdd(sums(2 * i, 0) + 2 * j, sums(2 * i + 1, 0) + 2 * j, operands.pixels[i], b[0],
                      b[1]);
        }
      }
    };
    if (kSplits && left <= 0) return;
    Operands even, odd;
    load(even);
#pragma unroll 1
    for (; left > 2 * step; left -= 2 * step) {
      load(odd), add(even);
      load(even), add(odd);
    }
    if (left > step) load(odd);
    add(even);
    if (left > step) add(odd);
  }

  __device__ void end() {
    int const warp = warp_;
    if constexpr (kSplits) {
#pragma unroll
      for (int i = 0; i < kRows * kN; ++i) {
        float const* const four = sums(i / kN, i % kN);
        partial(warp, i / kN, i % kN) = {four[0], four[1], four[2], four[3]};
      }
      __syncthreads();
    }
#pragma unroll
    for (int first = 0; first < kRows; first += kRowsAtOnce) {
      if (!finishes(first)) continue;
      auto const addPartials = [&](int from, int to) {
#pragma unroll
        for (int i = from * kN; i < to * kN; ++i) {
          float4 const more = partial(warp ^ i / kN, first, i % kN);
          float* const four = sums(first, i % kN);
          four[0] += more.x, four[1] += more.y, four[2] += more.z, four[3] += more.w;
        }
      };
      if (splits() == 2) addPartials(1, 2);
      if (splits() >= 4) addPartials(1, 4);
      if (splits() == 8) addPartials(4, 8);
      activate(sums_[first / kRowsAtOnce], finish_.activation);
      if (finish_.residual.data) {
#pragma unroll
        for (int i = first * kN; i < (first + kRowsAtOnce) * kN; ++i)
          addTo(sums(i / kN, i % kN), residuals_[i / kN][i % kN]);
      }
      if (finish_.last.function != Function::Identity)
        activate(sums_[first / kRowsAtOnce], finish_.last);
#pragma unroll
      for (int i = first * kN; i < (first + kRowsAtOnce) * kN; ++i) {
        int const row = i / kN, unit = i % kN;
        float const* const four = sums(row, unit);
        writeIf(pixels_[row] >= 0 && hasFilters(unit),
                pixelAt(finish_.target, pixels_[row]) + firstChannel_ + unit * kSide,
                {rounded(four[0], four[1]), rounded(four[2], four[3])});
      }
    }
  }
};

// A small layer takes as long as the instructions after the wait do, so all that can precedes it.
template <class Warp>
__device__ void convolveOnce(Block const& block) {
  Tiling const& tiling = block.tiling;
  Corner const corner = block.cornerOf(block.firstTile);
  block.copyWeights(0, tiling.products, 0);
  Warp warp(block);
  block.writeOffsets();
  warp.aim(corner, [&] { block.copyPatch(corner, 0, tiling.patchesAt, takeTurn); });
  closeCopyGroup();
  warp.begin();
  awaitAllCopiesBut<0>();
  __syncthreads();
  warp.multiply(tiling.products, tiling.patchesAt, 0);
  warp.end();
}

template <class Warp>
__device__ void convolveInStages(Block const& block) {
  Tiling const& tiling = block.tiling;
  bool const keepsWeights = tiling.tile.walk == kKeepingWeights;
  int const lead = tiling.tile.stages - 1;
  int const stagesAtHand = keepsWeights ? tiling.stagesPerTile : min(lead, tiling.stagesPerTile);
  block.copyWeights(0, stagesAtHand * tiling.stageProducts, 0);
  Warp warp(block);
  block.writeOffsets();
  warp.begin();
  takeTurn();

  Cursor copied{block.firstTile}, used{block.firstTile};
#pragma unroll 1
  for (int round = 0; used.tile < tiling.tiles; ++round) {
    if (round >= lead) block.awaitOldestStage();
    if (copied.tile < tiling.tiles) {
      block.copyPatch(block.cornerOf(copied.tile), copied.stage,
                      tiling.patchesAt + copied.slot * tiling.patch.bytes, [] {});
      if (!keepsWeights && round >= stagesAtHand) {
        block.copyWeights(copied.stage * tiling.stageProducts, tiling.stageProducts,
                          copied.slot * tiling.weightStageBytes);
      }
      copied.advance(tiling);
    }
    closeCopyGroup();
    if (round < lead) continue;
    int const products =
        min(tiling.stageProducts, tiling.products - used.stage * tiling.stageProducts);
    warp.multiply(products, tiling.patchesAt + used.slot * tiling.patch.bytes,
                  (keepsWeights ? used.stage : used.slot) * tiling.weightStageBytes);
    if (used.stage == tiling.stagesPerTile - 1) {
      warp.aim(block.cornerOf(used.tile), [] {});
      warp.end();
      warp.begin();
    }
    used.advance(tiling);
  }
}

// A kernel's registers are limited so that a multiprocessor has room for this many threads.
constexpr int leastThreads(int units, bool loops) {
  return units <= 2 && !loops ? 768 : units <= 4 ? 512 : units <= 8 ? 384 : 256;
}

template <int kM, int kN, bool kSplits, bool kLoops>
__global__ void __launch_bounds__(leastThreads(kM* kN, kLoops), 1)
    convKernel(__grid_constant__ Conv const conv, __grid_constant__ Tiling const tiling) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kLoops) {
    convolveInStages<Warp<kM, kN, kSplits>>({conv, tiling});
  } else {
    convolveOnce<Warp<kM, kN, kSplits>>({conv, tiling});
  }
#endif
}

using Kernel = void (*)(Conv, Tiling);

template <size_t... kIndex>
std::array<Kernel, kVariantCount> kernelsOf(std::index_sequence<kIndex...>) {
  return {convKernel<kVariants[kIndex].pixels, kVariants[kIndex].filters, kVariants[kIndex].splits,
                     kVariants[kIndex].loops>...};
}

Kernel kernelOf(int variant) {
  return kernelsOf(std::make_index_sequence<kVariantCount>())[variant];
}

// From the cards' rated speeds. Those for desktops sum in FP32 at a half or a quarter of the rate.
double matrixSlowness(int capability) {
  return capability == 86 || capability == 89 || capability >= 120 ? 3.5
         : capability < 90                                         ? 1.25
                                                                   : 1;
}

Device describe(int index) {
  auto const ask = [&](cudaDeviceAttr attribute) {
    int value = 0;
    cudaDeviceGetAttribute(&value, attribute, index);
    return value;
  };
  Device device{true,
                canStartEarly(reinterpret_cast<void*>(kernelOf(0))),
                ask(cudaDevAttrMultiProcessorCount),
                matrixSlowness(10 * ask(cudaDevAttrComputeCapabilityMajor) +
                               ask(cudaDevAttrComputeCapabilityMinor)),
                ask(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
                ask(cudaDevAttrMaxSharedMemoryPerBlockOptin),
                ask(cudaDevAttrMaxThreadsPerMultiProcessor)};
  for (int variant = 0; variant < kVariantCount; ++variant) {
    cudaFuncAttributes attributes{};
    cudaFuncGetAttributes(&attributes, kernelOf(variant));
    cudaFuncSetAttribute(kernelOf(variant), cudaFuncAttributeMaxDynamicSharedMemorySize,
                         device.sharedPerBlock);
    device.registers[variant] = attributes.numRegs;
    device.runsSteps &= attributes.ptxVersion >= 80;
  }
  cudaGetLastError();  // `runsSteps` tells of a failure
  return device;
}

}  // namespace

Device const& currentDevice() {
  static std::mutex mutex;
  static std::map<int, Device> known;
  int index = -1;
  cudaGetDevice(&index);
  std::lock_guard const lock(mutex);
  auto const found = known.find(index);
  return found != known.end() ? found->second : known[index] = describe(index);
}

void convolve(Conv const& conv, Tiling const& tiling, Queue queue) {
  Grid const grid{static_cast<unsigned>(tiling.blocks), tiling.threads,
                  static_cast<size_t>(tiling.sharedBytes)};
  launchStep(queue, kernelOf(tiling.tile.variant), grid, conv, tiling);
}

}  // namespace trtsurgeon::kernels::steps
