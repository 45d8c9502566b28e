#include "kernels/roi_geometry.cuh"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;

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

template <class T>
__global__ void __launch_bounds__(kThreads)
    channelsLastKernel(__grid_constant__ RoiAlign const problem, WidePack<T>* __restrict__ output,
                       uint64_t threads) {
  using P = WidePack<T>;
  uint64_t roi = globalThread();
  if (roi >= threads) return;
  int const packs = ceilDiv(problem.features.channels, P::kLanes);
  int const pack = takeCoordinate(roi, packs);
  int const binX = takeCoordinate(roi, problem.sampling.output.width);
  int const binY = takeCoordinate(roi, problem.sampling.output.height);
  Region const region = locate(problem, roi);
  P const* const map = static_cast<P const*>(region.data) +
                       int64_t{region.image} * region.y.size * region.x.size * packs + pack;
  auto const pooled = poolBin<P::kLanes>(region, problem.sampling, binY, binX,
                                         [&](int64_t pixel) { return map[pixel * packs]; });
  P result;
#pragma unroll
  for (int lane = 0; lane < P::kLanes; ++lane) result.lane[lane] = pooled.lane[lane];
  output[globalThread()] = result;
}

constexpr int kPlanarLanes = 4;  // channels that share one computation of the sample positions

template <class T>
__global__ void __launch_bounds__(kThreads)
    planarKernel(__grid_constant__ RoiAlign const problem, T* __restrict__ output,
                 uint64_t threads) {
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

// With two samples a bin is a weighted sum over four rows and four columns of the map. Each lane
// of a warp takes one such column, so that every load stays within one row and is coalesced.
constexpr int kTaps = 4;
constexpr int kSweepChannels = kThreads / kWarpSize * kTaps;
constexpr int kMaxSweepSide = 16;

struct WeightedPixel {
  int at;  // negative off the map
  float weight;
};

__device__ WeightedPixel weightedPixel(RoiAxis const& axis, int tapIndex) {
  Tap const tap = axis.tap(tapIndex / kTaps, tapIndex / 2 % 2);
  if (!tap.onMap) return {-1, 0};
  return tapIndex % 2 ? WeightedPixel{tap.high, tap.highWeight / 2}
                      : WeightedPixel{tap.low, tap.lowWeight / 2};
}

// Lane k of each group of four gets the group's total of values[k].
__device__ float transposedSum(float const (&values)[kTaps], int lane) {
  auto const trade = [&](float first, float second, int distance) {
    bool const upper = lane & distance;
    return (upper ? second : first) + __shfl_xor_sync(kWholeWarp, upper ? first : second, distance);
  };
  float const firstPair = trade(values[0], values[1], 1);
  return trade(firstPair, trade(values[2], values[3], 1), 2);
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    rowSweepKernel(__grid_constant__ RoiAlign const problem, T* __restrict__ output) {
  __shared__ Pack<int, kTaps> rowOffsets[kMaxSweepSide];
  __shared__ Pack<float, kTaps> rowWeights[kMaxSweepSide];
  __shared__ WeightedPixel columns[kMaxSweepSide * kTaps];
  __shared__ T const* image;
  __shared__ int area;
  extern __shared__ float staged[];  // [kSweepChannels, bins], so that the stores are contiguous

  Size const size = problem.sampling.output;
  int const bins = size.height * size.width;
  int const channels = problem.features.channels;
  // Blocks that run together work on the same channels, which then stay in the L2 cache.
  int const roi = blockIdx.x % problem.count;
  int const blockChannel = blockIdx.x / problem.count * kSweepChannels;

  if (int const tap = threadIdx.x; tap < kMaxSweepSide * kTaps) {
    Region const region = locate(problem, roi);
    WeightedPixel const none{-1, 0};
    WeightedPixel const row = region.valid ? weightedPixel(region.y, tap) : none;
    rowOffsets[tap / kTaps].lane[tap % kTaps] = row.at * region.x.size;
    rowWeights[tap / kTaps].lane[tap % kTaps] = row.weight;
    columns[tap] = region.valid && tap < size.width * kTaps ? weightedPixel(region.x, tap) : none;
    if (tap == 0) {
      area = region.y.size * region.x.size;
      image = static_cast<T const*>(region.data) + int64_t{region.image} * channels * area;
    }
  }
  __syncthreads();

  int const lane = threadIdx.x % kWarpSize;
  int const warp = threadIdx.x / kWarpSize;
  int const channel = blockChannel + warp * kTaps;
  if (channel >= channels) return;
  float* const warpStaged = staged + warp * kTaps * bins;

  for (int tap = lane; tap - lane < size.width * kTaps; tap += kWarpSize) {
    WeightedPixel const column = columns[tap];
    T const* planes[kTaps];
#pragma unroll
    for (int k = 0; k < kTaps; ++k) {
      planes[k] = image + int64_t{min(channel + k, channels - 1)} * area + column.at;
    }
    for (int binY = 0; binY < size.height; ++binY) {
      auto const offsets = rowOffsets[binY];
      auto const weights = rowWeights[binY];
      T values[kTaps][kTaps];
#pragma unroll
      for (int row = 0; row < kTaps; ++row) {
        bool const onMap = column.at >= 0 && offsets.lane[row] >= 0;
#pragma unroll
        for (int k = 0; k < kTaps; ++k) {
          values[row][k] = onMap ? __ldg(planes[k] + offsets.lane[row]) : T(0.f);
        }
      }
      float sums[kTaps] = {};
#pragma unroll
      for (int k = 0; k < kTaps; ++k) {
#pragma unroll
        for (int row = 0; row < kTaps; ++row) {
          sums[k] = fmaf(weights.lane[row], static_cast<float>(values[row][k]), sums[k]);
        }
        sums[k] *= column.weight;
      }
      float const bin = transposedSum(sums, lane);
      if (tap < size.width * kTaps) {
        warpStaged[tap % kTaps * bins + binY * size.width + tap / kTaps] = bin;
      }
    }
  }
  __syncwarp();
  T* const target = output + (int64_t{roi} * channels + channel) * bins;
  int const results = min(kTaps, channels - channel) * bins;
  for (int i = lane; i < results; i += kWarpSize) target[i] = warpStaged[i];
}

bool suitsRowSweep(RoiAlign const& problem) {
  RoiSampling const& sampling = problem.sampling;
  return sampling.ratio == 2 && !sampling.takeMax && sampling.output.height <= kMaxSweepSide &&
         sampling.output.width <= kMaxSweepSide &&
         std::all_of(problem.maps, problem.maps + kMaxLevels, [](FeatureMap const& map) {
           return int64_t{map.size.height} * map.size.width <= INT32_MAX;
         });
}

}  // namespace

cudaError_t roiAlign(RoiAlign const& problem, void* output, cudaStream_t stream) {
  int const channels = problem.features.channels;
  if (problem.count == 0 || channels == 0) return cudaSuccess;
  int const bins = problem.sampling.output.height * problem.sampling.output.width;
  int64_t const allBins = int64_t{problem.count} * bins;
  return launchTyped(problem.features.precision, [&](auto element) {
    using T = decltype(element);
    if (problem.features.layout == Layout::ChannelsLast) {
      int64_t const threads = allBins * ceilDiv(channels, WidePack<T>::kLanes);
      channelsLastKernel<T><<<blocksFor(threads, kThreads), kThreads, 0, stream>>>(
          problem, static_cast<WidePack<T>*>(output), threads);
    } else if (suitsRowSweep(problem)) {
      unsigned const blocks = problem.count * blocksFor(channels, kSweepChannels);
      rowSweepKernel<<<blocks, kThreads, kSweepChannels * bins * sizeof(float), stream>>>(
          problem, static_cast<T*>(output));
    } else {
      int64_t const threads = allBins * ceilDiv(channels, kPlanarLanes);
      planarKernel<<<blocksFor(threads, kThreads), kThreads, 0, stream>>>(
          problem, static_cast<T*>(output), threads);
    }
  });
}

}  // namespace trtsurgeon::kernels
