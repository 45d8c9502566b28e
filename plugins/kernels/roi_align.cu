#include "kernels/channels_last.h"
#include "kernels/roi_geometry.cuh"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;

__host__ __device__ int binsOf(RoiAlign const& problem) {
  return problem.sampling.output.height * problem.sampling.output.width;
}

// One bin of kLanes channels. `read(pixel)` gives those channels at a pixel of the map.
template <int kLanes, class Read>
__device__ Pack<float, kLanes> poolBin(Region const& region, RoiSampling const& sampling, int binY,
                                       int binX, Read read) {
  if (!region.valid) return Pack<float, kLanes>::filled(0);
  SampleRange const rows = region.y.samplesNearMap(binY, sampling.ratio == 0);
  SampleRange const columns = region.x.samplesNearMap(binX, sampling.ratio == 0);
  bool anyOffMap = rows.count < region.y.samples || columns.count < region.x.samples;
  auto pooled = Pack<float, kLanes>::filled(sampling.takeMax ? -INFINITY : 0.f);

  for (int i = 0; i < rows.count; ++i) {
    Tap const y = region.y.tap(binY, rows.first + i);
    int64_t const top = int64_t{y.low} * region.x.size;
    int64_t const bottom = int64_t{y.high} * region.x.size;
    for (int j = 0; j < columns.count; ++j) {
      Tap const x = region.x.tap(binX, columns.first + j);
      if (!y.onMap || !x.onMap) {
        anyOffMap = true;
        continue;
      }
      decltype(read(0)) const corners[] = {read(top + x.low), read(top + x.high),
                                           read(bottom + x.low), read(bottom + x.high)};
      float const weights[] = {y.lowWeight * x.lowWeight, y.lowWeight * x.highWeight,
                               y.highWeight * x.lowWeight, y.highWeight * x.highWeight};
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          float const value = static_cast<float>(corners[corner].lane[lane]);
          float& result = pooled.lane[lane];
          // ONNX takes the largest weighted corner, not the largest interpolated sample.
          result = sampling.takeMax ? fmaxf(result, weights[corner] * value)
                                    : fmaf(weights[corner], value, result);
        }
      }
    }
  }
  if (sampling.takeMax) return anyOffMap ? larger(pooled, pooled.filled(0)) : pooled;
  float const share = 1 / (region.y.samples * region.x.samples);
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) pooled.lane[lane] *= share;
  return pooled;
}

// One bin of one pack of channels, from a channels-last map.
template <class T>
__device__ WidePack<T> poolPack(RoiAlign const& problem, Region const& region, int bin, int pack) {
  using P = WidePack<T>;
  int const packs = ceilDiv(problem.features.channels, P::kLanes);
  int const width = problem.sampling.output.width;
  P const* const map = static_cast<P const*>(region.data) +
                       int64_t{region.image} * region.y.size * region.x.size * packs + pack;
  auto const pooled = poolBin<P::kLanes>(region, problem.sampling, bin / width, bin % width,
                                         [&](int64_t pixel) { return map[pixel * packs]; });
  P result;
#pragma unroll
  for (int lane = 0; lane < P::kLanes; ++lane) result.lane[lane] = pooled.lane[lane];
  return result;
}

template <class T>
__global__ void __launch_bounds__(kThreads, 3)
    channelsLastKernel(__grid_constant__ RoiAlign const problem, WidePack<T>* __restrict__ output,
                       uint64_t threads) {
  uint64_t roi = globalThread();
  if (roi >= threads) return;
  int const pack = takeCoordinate(roi, ceilDiv(problem.features.channels, WidePack<T>::kLanes));
  int const bin = takeCoordinate(roi, binsOf(problem));
  output[globalThread()] = poolPack<T>(problem, locate(problem, roi), bin, pack);
}

// A ROI's taps along one axis, worked out once for a block. Offsets count packs.
struct TapTable {
  static constexpr int kMostTaps = kThreads / 2;
  struct alignas(16) Entry {
    int low, high;  // negative off the map
    float lowWeight, highWeight;
  };
  Entry entries[kMostTaps];

  __device__ static bool holds(RoiAxis const& axis, int bins) {
    return axis.samples * bins <= kMostTaps;
  }

  __device__ void fill(RoiAxis const& axis, int bins, int step, int index) {
    int const samples = axis.samples;
    if (index >= samples * bins) return;
    Tap const tap = axis.tap(index / samples, index % samples);
    entries[index] = {tap.onMap ? tap.low * step : -1, tap.high * step, tap.lowWeight,
                      tap.highWeight};
  }
};

// poolPack for the average of a valid ROI whose taps are in tables.
template <class T>
__device__ WidePack<T> averageFromTables(WidePack<T> const* __restrict__ map,
                                         TapTable::Entry const* rows, int rowCount,
                                         TapTable::Entry const* columns, int columnCount,
                                         float share) {
  using P = WidePack<T>;
  float sums[P::kLanes] = {};
  for (int i = 0; i < rowCount; ++i) {
    auto const y = rows[i];
    for (int j = 0; j < columnCount; ++j) {
      auto const x = columns[j];
      if ((y.low | x.low) < 0) continue;
      P const corners[] = {map[y.low + x.low], map[y.low + x.high], map[y.high + x.low],
                           map[y.high + x.high]};
      float const weights[] = {y.lowWeight * x.lowWeight, y.lowWeight * x.highWeight,
                               y.highWeight * x.lowWeight, y.highWeight * x.highWeight};
#pragma unroll
      for (int value = 0; value < 4 * P::kLanes; ++value) {
        int const corner = value / P::kLanes, lane = value % P::kLanes;
        sums[lane] = fmaf(weights[corner], corners[corner].lane[lane], sums[lane]);
      }
    }
  }
  P result;
#pragma unroll
  for (int lane = 0; lane < P::kLanes; ++lane) result.lane[lane] = sums[lane] * share;
  return result;
}

// From channels-last maps to planar results. A block takes 2^packBits packs of one ROI, and turns
// them in shared memory so that its stores are contiguous too.
template <class T>
__global__ void __launch_bounds__(kThreads, 4)
    turningKernel(__grid_constant__ RoiAlign const problem, T* __restrict__ output, int packBits) {
  constexpr int kLanes = WidePack<T>::kLanes;
  extern __shared__ uint4 shared[];
  T* const staged = reinterpret_cast<T*>(shared);
  int const bins = binsOf(problem);
  int const channels = problem.features.channels;
  uint64_t roi = blockIdx.x;
  int const firstPack = takeCoordinate(roi, ceilDiv(channels, kLanes << packBits)) << packBits;
  int const ownChannels = min(kLanes << packBits, channels - firstPack * kLanes);

  Region const region = locate(problem, roi);
  auto const [height, width] = problem.sampling.output;
  int const packs = ceilDiv(channels, kLanes);
  int64_t const imagePacks = int64_t{region.y.size} * region.x.size * packs;
  __shared__ TapTable rows, columns;
  bool const tabled = region.valid && !problem.sampling.takeMax && imagePacks <= INT32_MAX &&
                      TapTable::holds(region.y, height) && TapTable::holds(region.x, width);
  if (tabled && threadIdx.x < TapTable::kMostTaps) {
    rows.fill(region.y, height, region.x.size * packs, threadIdx.x);
  } else if (tabled) {
    columns.fill(region.x, width, packs, threadIdx.x - TapTable::kMostTaps);
  }
  __syncthreads();

  int const pack = threadIdx.x & ((1 << packBits) - 1);
  auto const* const map =
      static_cast<WidePack<T> const*>(region.data) + region.image * imagePacks + firstPack + pack;
  int const rowCount = region.y.samples, columnCount = region.x.samples;
  float const share = 1 / (region.y.samples * region.x.samples);
  for (int bin = threadIdx.x >> packBits; bin < bins && pack * kLanes < ownChannels;
       bin += kThreads >> packBits) {
    auto const pooled =
        tabled
            ? averageFromTables<T>(map, rows.entries + bin / width * rowCount, rowCount,
                                   columns.entries + bin % width * columnCount, columnCount, share)
            : poolPack<T>(problem, region, bin, firstPack + pack);
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      staged[(pack * kLanes + lane) * bins + bin] = pooled.lane[lane];
    }
  }
  __syncthreads();
  T* const target = output + (roi * channels + firstPack * kLanes) * bins;
  for (int i = threadIdx.x; i < ownChannels * bins; i += kThreads) target[i] = staged[i];
}

constexpr int kPlanarLanes = 4;  // channels that share one computation of the sample positions

template <class T>
__global__ void __launch_bounds__(kThreads) planarKernel(__grid_constant__ RoiAlign const problem,
                                                         T* __restrict__ output, uint64_t threads) {
  uint64_t roi = globalThread();
  if (roi >= threads) return;
  Size const bins = problem.sampling.output;
  int const channels = problem.features.channels;
  int const binX = takeCoordinate(roi, bins.width);
  int const binY = takeCoordinate(roi, bins.height);
  int const channel = takeCoordinate(roi, ceilDiv(channels, kPlanarLanes)) * kPlanarLanes;
  int const lanes = min(kPlanarLanes, channels - channel);
  Region const region = locate(problem, roi);
  int64_t const area = int64_t{region.y.size} * region.x.size;
  T const* const map =
      static_cast<T const*>(region.data) + (int64_t{region.image} * channels + channel) * area;
  auto const pooled =
      poolBin<kPlanarLanes>(region, problem.sampling, binY, binX, [&](int64_t pixel) {
        Pack<float, kPlanarLanes> values;
#pragma unroll
        for (int lane = 0; lane < kPlanarLanes; ++lane) {
          values.lane[lane] = map[min(lane, lanes - 1) * area + pixel];
        }
        return values;
      });
#pragma unroll
  for (int lane = 0; lane < kPlanarLanes; ++lane) {
    uint64_t const plane = roi * channels + channel + lane;
    if (lane < lanes) output[(plane * bins.height + binY) * bins.width + binX] = pooled.lane[lane];
  }
}

template <class T>
void launchFromChannelsLast(RoiAlign const& problem, void* output, cudaStream_t stream) {
  using P = WidePack<T>;
  int const bins = binsOf(problem);
  int const packs = ceilDiv(problem.features.channels, P::kLanes);
  if (problem.outputLayout == Layout::ChannelsLast) {
    int64_t const threads = int64_t{problem.count} * bins * packs;
    channelsLastKernel<T><<<blocksFor(threads, kThreads), kThreads, 0, stream>>>(
        problem, static_cast<P*>(output), threads);
    return;
  }
  int packBits = 0;
  while (packBits < 5 && 1 << packBits < packs && bins << (packBits + 1) <= kMostTurnedBins) {
    ++packBits;
  }
  unsigned const blocks = problem.count * blocksFor(packs, 1 << packBits);
  turningKernel<<<blocks, kThreads, (bins << packBits) * sizeof(P), stream>>>(
      problem, static_cast<T*>(output), packBits);
}

int64_t pixelsOf(RoiAlign const& problem, FeatureMap const& map) {
  return int64_t{problem.features.batch} * map.size.height * map.size.width;
}

int64_t allPixels(RoiAlign const& problem) {
  int64_t pixels = 0;
  for (FeatureMap const& map : problem.maps) pixels += pixelsOf(problem, map);
  return pixels;
}

// Scattered reads of planar maps are slow. A channels-last copy pays once there are about five
// pixels per bin or fewer, and enough channels to fill a pack.
int64_t mostPixelsWorthCopying(RoiAlign const& problem) {
  bool const suits = problem.features.layout == Layout::Planar && problem.features.channels >= 8 &&
                     binsOf(problem) <= kMostTurnedBins;
  return suits ? int64_t{5} * problem.count * binsOf(problem) : 0;
}

}  // namespace

size_t roiAlignWorkspace(RoiAlign const& problem) {
  return std::min(allPixels(problem), mostPixelsWorthCopying(problem)) *
         channelsLastPixelBytes(problem.features);
}

cudaError_t roiAlign(RoiAlign const& given, void* output, void* workspace, cudaStream_t stream) {
  if (given.count == 0 || given.features.channels == 0) return cudaSuccess;
  RoiAlign problem = given;
  if (int64_t const pixels = allPixels(given);
      pixels > 0 && pixels <= mostPixelsWorthCopying(given)) {
    auto* copy = static_cast<char*>(workspace);
    for (FeatureMap& map : problem.maps) {
      cudaError_t const status = toChannelsLast(given.features, map.size, map.data, copy, stream);
      if (status != cudaSuccess) return status;
      map.data = copy;
      copy += pixelsOf(given, map) * channelsLastPixelBytes(given.features);
    }
    problem.features.layout = Layout::ChannelsLast;
  }
  return launchTyped(problem.features.precision, [&](auto element) {
    using T = decltype(element);
    if (problem.features.layout == Layout::ChannelsLast) {
      return launchFromChannelsLast<T>(problem, output, stream);
    }
    int64_t const threads =
        int64_t{problem.count} * binsOf(problem) * ceilDiv(problem.features.channels, kPlanarLanes);
    planarKernel<<<blocksFor(threads, kThreads), kThreads, 0, stream>>>(
        problem, static_cast<T*>(output), threads);
  });
}

}  // namespace trtsurgeon::kernels
