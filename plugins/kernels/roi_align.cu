#include "kernels/channels_last.h"
#include "kernels/early_launch.cuh"
#include "kernels/roi_taps.cuh"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256, kPlanarThreads = 128;

__host__ __device__ int binsOf(RoiAlign const& problem) {
  return problem.sampling.output.height * problem.sampling.output.width;
}

// Adds one sample to kLanes channels of a bin. `read(pixel)` gives those channels at a pixel of the
// map. It reads also for a sample off the map, so that no load waits for a branch.
template <int kLanes, class Read>
__device__ void addSample(Pack<float, kLanes>& pooled, Tap y, Tap x, int width, bool takeMax,
                          Read read) {
  int64_t const top = int64_t{y.low} * width, bottom = int64_t{y.high} * width;
  decltype(read(0)) const corners[] = {read(top + x.low), read(top + x.high), read(bottom + x.low),
                                       read(bottom + x.high)};
  float const weights[] = {y.lowWeight * x.lowWeight, y.lowWeight * x.highWeight,
                           y.highWeight * x.lowWeight, y.highWeight * x.highWeight};
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    float result = pooled.lane[lane];
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      float const value = static_cast<float>(corners[corner].lane[lane]);
      // ONNX takes the largest weighted corner, not the largest interpolated sample.
      result =
          takeMax ? fmaxf(result, weights[corner] * value) : fmaf(weights[corner], value, result);
    }
    if (y.onMap && x.onMap) pooled.lane[lane] = result;
  }
}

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
    for (int j = 0; j < columns.count; ++j) {
      Tap const x = region.x.tap(binX, columns.first + j);
      if (y.onMap && x.onMap) {
        addSample(pooled, y, x, region.x.size, sampling.takeMax, read);
      } else {
        anyOffMap = true;
      }
    }
  }
  if (sampling.takeMax) return anyOffMap ? larger(pooled, pooled.filled(0)) : pooled;
  float const share = 1 / (region.y.samples * region.x.samples);
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) pooled.lane[lane] *= share;
  return pooled;
}

// The average at a sampling ratio of 2, which most detectors use, with all its loads in flight.
template <int kLanes, class Read>
__device__ Pack<float, kLanes> averageOfFour(Region region, int binY, int binX, Read read) {
  auto pooled = Pack<float, kLanes>::filled(0);
  if (!region.valid) return pooled;
  region.y.samples = region.x.samples = 2;  // as they are, and now known to the compiler
  Tap const rows[] = {region.y.tap(binY, 0), region.y.tap(binY, 1)};
  Tap const columns[] = {region.x.tap(binX, 0), region.x.tap(binX, 1)};
#pragma unroll
  for (int i = 0; i < 4; ++i)
    addSample(pooled, rows[i / 2], columns[i % 2], region.x.size, false, read);
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) pooled.lane[lane] *= 0.25f;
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

// Results of a slab on their way to a planar output. Each pack's run of channels starts on another
// bank of shared memory.
template <class T>
struct Staging {
  static constexpr int kLanes = WidePack<T>::kLanes;
  static constexpr int kPerWord = 4 / sizeof(T);
  T* values;
  int bins;

  __host__ __device__ static int packWords(int bins) { return 4 * bins + 1; }

  __device__ void put(int pack, int bin, WidePack<T> pooled) const {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      values[pack * packWords(bins) * kPerWord + lane * bins + bin] = pooled.lane[lane];
    }
  }

  __device__ void writeOut(T* target, int channels) const {
    int const count = channels * bins;
    if (count % kPerWord == 0 && reinterpret_cast<uintptr_t>(target) % 4 == 0) {
      copy(reinterpret_cast<unsigned*>(target), count / kPerWord);
    } else {
      copy(target, count);
    }
  }

  template <class Unit>
  __device__ void copy(Unit* target, int count) const {
    constexpr int kGap = 4 / sizeof(Unit);
    // The rounded-up reciprocal divides exactly for as many values as shared memory holds.
    unsigned const reciprocal = UINT32_MAX / (4 * kGap * bins) + 1;
    auto const* const source = reinterpret_cast<Unit const*>(values);
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
      __stcs(target + i, source[i + __umulhi(i, reciprocal) * kGap]);
    }
  }
};

// From channels-last maps. A block takes one ROI and a slab of 2^packBits packs of channels. All
// ROIs are done for one slab before the next, so that what they share stays in the L2 cache.
template <class T, bool kPlanarOutput>
__global__ void __launch_bounds__(kThreads, 4)
    slabKernel(__grid_constant__ RoiAlign const problem, T* __restrict__ output, int packBits) {
  using P = WidePack<T>;
  extern __shared__ uint4 shared[];
  __shared__ RoiTables tables;
  auto const [height, width] = problem.sampling.output;
  int const bins = height * width;
  int const channels = problem.features.channels;
  int const packs = ceilDiv(channels, P::kLanes);
  int64_t const roi = blockIdx.x % problem.count;
  int const firstPack = blockIdx.x / problem.count << packBits;

  if (threadIdx.x < height + width) tables.fill(problem, locate(problem, roi), packs);
  awaitPreviousKernel();
  __syncthreads();

  Staging<T> const staging{reinterpret_cast<T*>(shared), bins};
  int const place = threadIdx.x & ((1 << packBits) - 1);
  int const pack = firstPack + place;
  auto const emit = [&](int bin, P pooled) {
    if (kPlanarOutput) return staging.put(place, bin, pooled);
    reinterpret_cast<P*>(output)[(roi * bins + bin) * packs + pack] = pooled;
  };
  int const first = pack < packs ? threadIdx.x >> packBits : bins, step = blockDim.x >> packBits;
  if (tables.map) {
    P const* const map = reinterpret_cast<P const*>(tables.map) + pack;
    // Down the columns, since bins of one column take the same way through weightedSum. Each starts
    // a row further on, so that no warp gets all of a row that has more pixels than the others.
    for (int i = first; i < bins; i += step) {
      int const x = i / height, y = (i + x) % height;
      emit(y * width + x, weightedSum(map, tables.rows.of(y), tables.columns.of(x), tables.share));
    }
  } else {
    Region const region = locate(problem, roi);
    for (int bin = first; bin < bins; bin += step)
      emit(bin, poolPack<T>(problem, region, bin, pack));
  }
  if (!kPlanarOutput) return;
  __syncthreads();
  int const firstChannel = firstPack * P::kLanes;
  staging.writeOut(output + (roi * channels + firstChannel) * bins,
                   min(P::kLanes << packBits, channels - firstChannel));
}

// A thread takes one bin of kLanes channels, which share one computation of the sample positions.
template <class T, int kLanes, bool kAverageOfFour>
__global__ void __launch_bounds__(kPlanarThreads)
    planarKernel(__grid_constant__ RoiAlign const problem, T* __restrict__ output,
                 uint64_t threads) {
  uint64_t roi = globalThread();
  if (roi >= threads) return;
  Size const bins = problem.sampling.output;
  int const channels = problem.features.channels;
  int const bin = takeCoordinate(roi, binsOf(problem));
  int const channel = takeCoordinate(roi, ceilDiv(channels, kLanes)) * kLanes;
  int const binY = bin / bins.width, binX = bin % bins.width;
  int const lanes = min(kLanes, channels - channel);
  Region const region = locate(problem, roi);
  int64_t const area = int64_t{region.y.size} * region.x.size;
  T const* const map =
      static_cast<T const*>(region.data) + (int64_t{region.image} * channels + channel) * area;
  auto const read = [&](int64_t pixel) {
    Pack<T, kLanes> values;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      values.lane[lane] = __ldg(map + min(lane, lanes - 1) * area + pixel);
    }
    return values;
  };
  auto const pooled = kAverageOfFour ? averageOfFour<kLanes>(region, binY, binX, read)
                                     : poolBin<kLanes>(region, problem.sampling, binY, binX, read);
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    uint64_t const plane = roi * channels + channel + lane;
    if (lane < lanes) output[plane * binsOf(problem) + bin] = pooled.lane[lane];
  }
}

int64_t planarThreads(RoiAlign const& problem, int lanes) {
  return int64_t{problem.count} * binsOf(problem) * ceilDiv(problem.features.channels, lanes);
}

template <class T, int kLanes>
void launchFromPlanar(RoiAlign const& problem, void* output, cudaStream_t stream) {
  int64_t const threads = planarThreads(problem, kLanes);
  bool const four = problem.sampling.ratio == 2 && !problem.sampling.takeMax;
  auto const kernel = four ? planarKernel<T, kLanes, true> : planarKernel<T, kLanes, false>;
  kernel<<<blocksFor(threads, kPlanarThreads), kPlanarThreads, 0, stream>>>(
      problem, static_cast<T*>(output), threads);
}

template <class T>
void launchFromChannelsLast(RoiAlign const& problem, bool followsCopy, void* output,
                            cudaStream_t stream) {
  using P = WidePack<T>;
  int const bins = binsOf(problem);
  int const packs = ceilDiv(problem.features.channels, P::kLanes);
  bool const planar = problem.outputLayout == Layout::Planar;
  auto const blocks = [&](int bits) { return int64_t{problem.count} * ceilDiv(packs, 1 << bits); };
  // A warp per bin is fastest, if the slab fits in shared memory and leaves enough blocks.
  int packBits = 0;
  while (1 << packBits < std::min(packs, kWarpSize) &&
         (!planar || bins << (packBits + 1) <= kMostTurnedBins) &&
         (packBits < 2 || blocks(packBits + 1) >= kBlocksToFillAGpu)) {
    ++packBits;
  }
  // As few threads as take the same number of turns.
  int64_t const items = int64_t{bins} << packBits;
  int const even = ceilDiv(ceilDiv(items, ceilDiv(items, kThreads)), kWarpSize) * kWarpSize;
  int const threads = std::max(even, 2 * PixelTable::kMostBins);
  size_t const staged = planar ? Staging<T>::packWords(bins) * size_t{4} << packBits : 0;
  auto const kernel = planar ? slabKernel<T, true> : slabKernel<T, false>;
  auto* const typed = static_cast<T*>(output);
  if (followsCopy) {
    launchNext(kernel, {dim3(blocks(packBits)), threads, staged}, stream, problem, typed, packBits);
  } else {
    kernel<<<blocks(packBits), threads, staged, stream>>>(problem, typed, packBits);
  }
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
  int64_t const pixels = allPixels(given);
  bool const copies = pixels > 0 && pixels <= mostPixelsWorthCopying(given);
  RoiAlign const problem = copies ? toChannelsLast(given, workspace, output, stream) : given;
  return launchTyped(problem.features.precision, [&](auto element) {
    using T = decltype(element);
    if (problem.features.layout == Layout::ChannelsLast) {
      return launchFromChannelsLast<T>(problem, copies, output, stream);
    }
    // With too few threads to fill the GPU, the time is that of one thread.
    bool const few = planarThreads(problem, 4) < kBlocksToFillAGpu * kPlanarThreads;
    (few ? launchFromPlanar<T, 2> : launchFromPlanar<T, 4>)(problem, output, stream);
  });
}

}  // namespace trtsurgeon::kernels
