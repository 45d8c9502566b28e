// The convolutions' kernels: the order in which a block and its warps do their parts. See conv.h.
#include <map>
#include <mutex>

#include "kernels/steps/conv_warp.cuh"
#include "kernels/steps/depthwise_warp.cuh"

namespace trtsurgeon::kernels::steps {
namespace {

// A small layer takes as long as the instructions after the wait do, so all that can precedes it.
template <class Warp, bool kHolds>
__device__ void convolveOnce(Block const& block) {
  Tiling const& tiling = block.tiling;
  // With so little shared memory, the next kernel's blocks are in nobody's way.
  kHolds ? admitNextKernel() : block.copyWeights(0, tiling.products, 0);
  Warp warp(block);
  if (!kHolds) block.writeOffsets();
  Corner const corner = block.cornerOf(block.firstTile);
  warp.aim(corner, [&] { block.copyPatch(corner, 0, kHolds ? 0 : tiling.patchesAt, takeTurn); });
  closeCopyGroup();
  warp.begin();
  awaitAllCopiesBut<0>();
  __syncthreads();
  kHolds ? warp.multiplyHeld() : warp.multiply(tiling.products, tiling.patchesAt, 0);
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

template <int kM, int kN>
__device__ void convolveTwice(ConvPair const& pair, PairTiling const& tiling) {
  Block const head(pair.head, tiling.head, false);
  Block tail(pair.tail, tiling.tail, false);
  tail.firstLocal = pair.channel, tail.localChannels = tiling.head.partFilters;
  Corner const corner = head.cornerOf(head.firstTile);
  head.copyWeights(0, tiling.head.products, 0);
  tail.copyWeights(0, tiling.tail.products, tiling.tail.weightsAt);
  Warp<kM, kN, false> first(head);
  Warp<kM, kTailFilters, false> second(tail);
  head.writeOffsets();
  tail.writeOffsets();
  int places[2 * kM];
#pragma unroll
  for (int row = 0; row < 2 * kM; ++row) {
    places[row] = tiling.tail.patchesAt + first.placeIn(tiling.tail.patch, row) +
                  pair.channel * sizeof(Halves);
    workOutNow(places[row]);
  }
  first.aim(corner, [&] { head.copyPatch(corner, 0, tiling.head.patchesAt, takeTurn); });
  closeCopyGroup();
  if (tiling.tail.products * kSide > tail.localChannels)
    tail.copyPatch(corner, 0, tiling.tail.patchesAt, [] {});
  closeCopyGroup();
  second.aim(corner, [] {});
  first.begin();
  awaitAllCopiesBut<1>();
  __syncthreads();
  first.multiply(tiling.head.products, tiling.head.patchesAt, 0);
  auto const keep = [&](int row, int unit, uint2 bits, bool isReal) {
    if (isReal) *sharedAt<uint2>(places[row] + unit * kSide * sizeof(Halves)) = bits;
  };
  first.end(keep, pair.head.finish.target.data);
  second.begin();
  awaitAllCopiesBut<0>();
  __syncthreads();
  second.multiply(tiling.tail.products, tiling.tail.patchesAt, tiling.tail.weightsAt);
  second.end();
}

template <int kM, int kN, int kHeld>
__device__ void convolveThenDepthwise(DepthwisePair const& pair, DepthwiseTiling const& tiling) {
  Block const head(pair.head, tiling.head, false);
  int const products = tiling.head.products, patchAt = kHeld ? 0 : tiling.head.patchesAt;
  kHeld ? admitNextKernel() : head.copyWeights(0, products, 0);
  Warp<kM, kN, false, kHeld, true> first(head);
  DepthwiseWarp second(pair, tiling, head);
  if (!kHeld) head.writeOffsets();
  Corner const corner = second.patchCorner();
  bool const writes = head.firstFilter + min(tiling.head.filterUnits.value() * kSide,
                                             tiling.head.partFilters - head.firstFilter) >
                      pair.privateChannels;
  int places[2 * kM];
  auto const aim = [&] {
    first.aim(corner, [] {});
#pragma unroll
    for (int row = 0; row < 2 * kM; ++row) {
      places[row] = second.placeOf(first.placeOf(row), first.firstFilter());
      workOutNow(places[row]);
    }
  };
  // What lies outside the head's map is the tail's padding.
  auto const keep = [&](int row, int unit, uint2 bits, bool isReal) {
    second.put(places[row], unit, isReal ? bits : uint2{});
  };
  aim();
  head.copyPatch(corner, 0, patchAt, takeTurn);
  closeCopyGroup();
  second.begin();
  awaitAllCopiesBut<0>();
  __syncthreads();
  while (true) {
    first.begin();
    kHeld ? first.multiplyHeld() : first.multiply(products, patchAt, 0);
    first.end(keep, writes);
    if (!first.startNextPass()) break;
    aim();
  }
  __syncthreads();
  second.convolve();
}

// A kernel's registers are limited so that a multiprocessor has room for this many threads.
constexpr int leastThreads(int units, bool loops, int heldUnits = 0) {
  if (heldUnits > 0) {
    int const registers = 4 * heldUnits + 12 * units;
    return registers <= 48 ? 768 : registers <= 96 ? 512 : registers <= 128 ? 384 : 256;
  }
  return units <= 2 && !loops ? 768 : units <= 4 ? 512 : units <= 8 ? 384 : 256;
}

template <int kM, int kN, bool kSplits, bool kLoops, int kHeld>
__global__ void __launch_bounds__(leastThreads(kM* kN, kLoops, kHeld* kN), 1)
    convKernel(__grid_constant__ Conv const conv, __grid_constant__ Tiling const tiling) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kLoops) {
    convolveInStages<Warp<kM, kN, kSplits>>({conv, tiling});
  } else {
    convolveOnce<Warp<kM, kN, kSplits, kHeld>, kHeld != 0>({conv, tiling, kHeld == 0});
  }
#endif
}

template <int kM, int kN>
__global__ void __launch_bounds__(leastThreads(kM* kTailFilters, false), 1)
    pairKernel(__grid_constant__ ConvPair const pair, __grid_constant__ PairTiling const tiling) {
#if __CUDA_ARCH__ >= 800
  convolveTwice<kM, kN>(pair, tiling);
#endif
}

// The tail needs as many registers as seven units of weights.
template <int kM, int kN, int kHeld>
__global__ void __launch_bounds__(leastThreads(kM* kN, true, kHeld* kN + 7), 1)
    depthwisePairKernel(__grid_constant__ DepthwisePair const pair,
                        __grid_constant__ DepthwiseTiling const tiling) {
#if __CUDA_ARCH__ >= 800
  convolveThenDepthwise<kM, kN, kHeld>(pair, tiling);
#endif
}

struct Kernels {
  void (*alone)(Conv, Tiling);
  void (*paired)(ConvPair, PairTiling) = nullptr;
  void (*withDepthwise)(DepthwisePair, DepthwiseTiling) = nullptr;
};

template <int kIndex = 0>
Kernels kernelsOf(int index) {
  constexpr Variant v = kVariants[kIndex];
  if constexpr (kIndex + 1 < kVariantCount) {
    if (index > kIndex) return kernelsOf<kIndex + 1>(index);
  }
  Kernels kernels{convKernel<v.pixels, v.filters, v.splits, v.method == kInStages, v.held>};
  if constexpr (v.method == kPairing) kernels.paired = pairKernel<v.pixels, v.filters>;
  if constexpr (v.headsDepthwise())
    kernels.withDepthwise = depthwisePairKernel<v.pixels, v.filters, v.held>;
  return kernels;
}

Grid gridOf(Tiling const& tiling) {
  return {static_cast<unsigned>(tiling.blocks), tiling.threads,
          static_cast<size_t>(tiling.sharedBytes)};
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
                canStartEarly(reinterpret_cast<void*>(kernelsOf(0).alone)),
                ask(cudaDevAttrMultiProcessorCount),
                matrixSlowness(10 * ask(cudaDevAttrComputeCapabilityMajor) +
                               ask(cudaDevAttrComputeCapabilityMinor)),
                ask(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
                ask(cudaDevAttrMaxSharedMemoryPerBlockOptin),
                ask(cudaDevAttrMaxThreadsPerMultiProcessor)};
  auto const prepare = [&](auto kernel) {
    cudaFuncAttributes attributes{};
    cudaFuncGetAttributes(&attributes, kernel);
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         device.sharedPerBlock);
    device.runsSteps &= attributes.ptxVersion >= 80;
    return attributes.numRegs;
  };
  for (int variant = 0; variant < kVariantCount; ++variant) {
    auto const [alone, paired, withDepthwise] = kernelsOf(variant);
    device.registers[variant] = prepare(alone);
    if (paired) device.pairRegisters[variant] = prepare(paired);
    if (withDepthwise) device.depthwiseRegisters[variant] = prepare(withDepthwise);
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
  launchStep(queue, kernelsOf(tiling.tile.variant).alone, gridOf(tiling), conv, tiling);
}

void convolve(ConvPair const& pair, PairTiling const& tiling, Queue queue) {
  launchStep(queue, kernelsOf(tiling.head.tile.variant).paired, gridOf(tiling.head), pair, tiling);
}

void convolve(DepthwisePair const& pair, DepthwiseTiling const& tiling, Queue queue) {
  launchStep(queue, kernelsOf(tiling.head.tile.variant).withDepthwise, gridOf(tiling.head), pair,
             tiling);
}

}  // namespace trtsurgeon::kernels::steps
