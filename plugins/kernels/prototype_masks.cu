// Nearly all of the output is zeros, and a mask's place depends on which masks before it are empty.
// So one kernel clears the output while it looks for one pixel of each mask, and a second draws
// what lies within the boxes.
#include "kernels/common.cuh"
#include "kernels/prototype_masks.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kResidentBlocks = 1024 / kThreads;  // leaves registers for all loads of a logit
constexpr int kDrawParts = 8;                     // blocks that share a box
constexpr int kRun = 8;                           // rows that a warp draws at a time
constexpr int kStripRows = 32, kStripColumns = 1024;
constexpr int kLogitRoom = 3072;  // a whole strip's, from prototypes a quarter as wide and high
constexpr int kClearedBytes = 32 << 10;  // by one block

using Sightings = Pack<uint8_t, 4>;  // whether each quarter of a box has a pixel

__device__ bool hasPixels(Sightings const* sightings, int row) {
  return reinterpret_cast<uint32_t const*>(sightings)[row] != 0;
}

struct Span {
  int begin, end;

  __device__ int size() const { return end - begin; }
  __device__ bool holds(int at) const { return at >= begin && at < end; }
  __device__ Span within(int first, int length) const {
    return {max(begin, first), min(end, first + length)};
  }
  __device__ Span part(int index, int parts) const {
    int const share = ceilDiv(size(), parts);
    return within(begin + index * share, share);
  }
};

struct Region {
  Span rows, columns;

  __device__ bool empty() const { return rows.size() <= 0 || columns.size() <= 0; }
};

// The pixels p with low <= p < high.
__device__ Span pixelsBetween(float low, float high, int length) {
  if (!(low < high)) return {0, 0};
  auto const pixel = [&](float edge) { return min(max(__float2int_ru(edge), 0), length); };
  return {pixel(low), pixel(high)};
}

__device__ Region boxOf(PrototypeMasks const& problem, int64_t row) {
  float const* const box = problem.boxes + 4 * row;
  return {pixelsBetween(box[1], box[3], problem.mask.height),
          pixelsBetween(box[0], box[2], problem.mask.width)};
}

// torch's bilinear interpolation along one axis.
struct Axis {
  float step;
  int last;

  struct alignas(16) Taps {
    int first, second;
    float fraction;

    __device__ float blend(float a, float b) const { return a * (1 - fraction) + b * fraction; }
  };

  __device__ Axis(int source, int target) : step(1.f * source / target), last(source - 1) {}

  __device__ Taps at(int pixel) const {
    float const position = fmaxf((pixel + 0.5f) * step - 0.5f, 0);
    int const first = min(static_cast<int>(position), last);
    return {first, min(first + 1, last), position - floorf(position)};
  }

  __device__ Span sources(Span pixels) const {
    return {at(pixels.begin).first, at(pixels.end - 1).second + 1};
  }
};

// One detection's logits at the prototypes' size. P is one value if they are planar.
template <class P>
class Logits {
 public:
  // The block must meet at a barrier before it asks for any.
  __device__ Logits(PrototypeMasks const& problem, int64_t row)
      : channels_(problem.features.channels),
        width_(problem.map.width),
        area_(problem.map.height * width_),
        prototypes_(static_cast<P const*>(problem.prototypes) +
                    row / problem.rows * area_ * ceilDiv(channels_, P::kLanes)) {
    for (int i = threadIdx.x; i < channels_; i += kThreads) {
      coefficients()[i] = problem.coefficients[row * channels_ + i];
    }
  }

  __device__ float operator()(int y, int x) const {
    constexpr int kInFlight = 32;  // channels; YOLO has this many
    int64_t const step = P::kLanes == 1 ? area_ : 1;
    int64_t const pixelPacks = P::kLanes == 1 ? 1 : ceilDiv(channels_, P::kLanes);
    P const* pack = prototypes_ + (y * width_ + x) * pixelPacks;
    float sum = 0;
    int first = 0;
    for (; first + kInFlight <= channels_; first += kInFlight) {
      P loaded[kInFlight / P::kLanes];
#pragma unroll
      for (P& each : loaded) each = readOnly(pack), pack += step;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        sum = fmaf(coefficients()[first + i], loaded[i / P::kLanes].lane[i % P::kLanes], sum);
      }
    }
    for (int i = 0; first + i < channels_; ++i) {
      sum = fmaf(coefficients()[first + i], pack[i / P::kLanes * step].lane[i % P::kLanes], sum);
    }
    return sum;
  }

 private:
  __device__ static float* coefficients() {
    __shared__ alignas(16) float values[kMostPrototypes];
    return values;
  }

  int channels_, width_, area_;
  P const* prototypes_;
};

// Whole warps call `take(y, x, isSet)` on each aligned 32 pixels of a row that meet the strip.
// Returns whether this thread saw a pixel set.
template <int kUnrolled, class LogitAt, class Take>
__device__ bool threshold(Region strip, Axis::Taps const* rowTaps, Axis across, LogitAt logitAt,
                          Take take) {
  int const firstWord = strip.columns.begin / kWarpSize;
  int const words = ceilDiv(strip.columns.end, kWarpSize) - firstWord;
  int const runs = ceilDiv(strip.rows.size(), kRun);
  bool found = false;
  for (int task = threadIdx.x / kWarpSize; task < words * runs; task += kWarps) {
    int const x = (firstWord + task / runs) * kWarpSize + threadIdx.x % kWarpSize;
    int const first = task % runs * kRun;
    bool const inside = strip.columns.holds(x);
    auto const columns = across.at(inside ? x : strip.columns.begin);
    auto const along = [&](int y) {
      return columns.blend(logitAt(y, columns.first), logitAt(y, columns.second));
    };
    unsigned positive = 0;
#pragma unroll kUnrolled
    for (int i = 0; i < kRun; ++i) {
      auto const rows = rowTaps[first + i];
      if (rows.blend(along(rows.first), along(rows.second)) > 0) positive |= 1u << i;
    }
    if (!inside) positive = 0;
    found |= positive != 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      int const y = strip.rows.begin + first + i;
      if (y < strip.rows.end) take(y, x, positive >> i & 1);
    }
  }
  return found;
}

// Thresholds a region strip by strip. A probe takes thin strips, ends at the first that has a pixel
// set, and returns whether there is one.
template <bool kProbe, class P, class Take>
__device__ bool scan(PrototypeMasks const& problem, Logits<P> const& logits, Region region,
                     Take take) {
  constexpr int kRows = kProbe ? kRun : kStripRows;
  __shared__ float window[kLogitRoom];
  __shared__ Axis::Taps rowTaps[kRows];
  Axis const down(problem.map.height, problem.mask.height);
  Axis const across(problem.map.width, problem.mask.width);
  int const left = region.columns.begin / kStripColumns * kStripColumns;
  for (int y = region.rows.begin; y < region.rows.end; y += kRows) {
    for (int x = left; x < region.columns.end; x += kStripColumns) {
      Region const strip{region.rows.within(y, kRows), region.columns.within(x, kStripColumns)};
      Span const rows = down.sources(strip.rows), columns = across.sources(strip.columns);
      int const width = columns.size(), origin = rows.begin * width + columns.begin;
      bool const fits = rows.size() * width <= kLogitRoom;
      for (int i = threadIdx.x; fits && i < rows.size() * width; i += kThreads) {
        window[i] = logits(rows.begin + i / width, columns.begin + i % width);
      }
      if (int const i = threadIdx.x; i < kRows) {
        rowTaps[i] = down.at(min(y + i, strip.rows.end - 1));
      }
      __syncthreads();
      auto const stored = [&](int row, int column) {
        return window[row * width + column - origin];
      };
      bool const found = fits ? threshold<kRun>(strip, rowTaps, across, stored, take)
                              : threshold<1>(strip, rowTaps, across, logits, take);
      if (__syncthreads_or(kProbe && found)) return true;
    }
  }
  return false;
}

__host__ __device__ int64_t lineBytes(PrototypeMasks const& problem) {
  int const width = problem.mask.width;
  return problem.packed ? sizeof(unsigned) * ceilDiv(width, kWarpSize) : sizeof(__half) * width;
}

__device__ void clear(char* bytes, int count) {
  int const packs = reinterpret_cast<uintptr_t>(bytes) % sizeof(uint4) ? 0 : count / sizeof(uint4);
  for (int i = threadIdx.x; i < packs; i += kThreads) reinterpret_cast<uint4*>(bytes)[i] = {};
  for (int i = packs * sizeof(uint4) + threadIdx.x; i < count; i += kThreads) bytes[i] = 0;
}

// The first blocks take a quarter of a box each, and the rest clear the masks.
template <class P>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    probeKernel(__grid_constant__ PrototypeMasks const problem, KeptMasks outputs,
                Sightings* sightings, int64_t maskBytes) {
  int const probes = problem.features.batch * problem.rows * Sightings::kLanes;
  if (blockIdx.x >= probes) {
    int64_t const first = int64_t{blockIdx.x - probes} * kClearedBytes;
    return clear(static_cast<char*>(outputs.masks) + first,
                 min(maskBytes - first, int64_t{kClearedBytes}));
  }
  int const row = blockIdx.x / Sightings::kLanes, part = blockIdx.x % Sightings::kLanes;
  int const count = problem.counts[row / problem.rows];
  Region box = boxOf(problem, row);
  box.rows = box.rows.part(part, Sightings::kLanes);
  Logits<P> const logits(problem, row);
  __syncthreads();
  bool const found = row % problem.rows < count && !box.empty() &&
                     scan<true>(problem, logits, box, [](int, int, bool) {});
  if (threadIdx.x == 0) sightings[row].lane[part] = found;
  if (threadIdx.x == 0 && part == 0) outputs.order[row] = 0;
}

template <class P>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    drawKernel(__grid_constant__ PrototypeMasks const problem, KeptMasks outputs,
               Sightings const* sightings) {
  int const row = blockIdx.x / kDrawParts, part = blockIdx.x % kDrawParts;
  int const image = row / problem.rows, start = image * problem.rows;
  bool const kept = hasPixels(sightings, row);
  bool const reportsCount = row - start == problem.rows - 1 && part == 0;
  if (!kept && !reportsCount) return;
  Region box = boxOf(problem, row);
  box.rows = box.rows.part(part, kDrawParts);
  Logits<P> const logits(problem, row);
  int place = start;
  for (int first = start; first <= row; first += kThreads) {
    int const other = first + threadIdx.x;
    place += __syncthreads_count(other < row && hasPixels(sightings, other));
  }
  if (threadIdx.x == 0 && reportsCount) outputs.counts[image] = place - start + kept;
  if (threadIdx.x == 0 && part == 0 && kept) outputs.order[place] = row - start;
  if (!kept || box.empty()) return;

  int const pitch = lineBytes(problem);
  char* const mask =
      static_cast<char*>(outputs.masks) + int64_t{place} * problem.mask.height * pitch;
  auto const write = [&](int y, int x, bool isSet) {
    if (problem.packed) {
      unsigned const bits = __ballot_sync(kWholeWarp, isSet);
      if (x % kWarpSize == 0) reinterpret_cast<unsigned*>(mask + y * pitch)[x / kWarpSize] = bits;
    } else if (x < problem.mask.width) {
      reinterpret_cast<__half*>(mask + y * pitch)[x] = isSet ? __half{1.f} : __half{0.f};
    }
  };
  scan<false>(problem, logits, box, write);
}

template <class P>
void launch(PrototypeMasks const& problem, KeptMasks outputs, Sightings* sightings,
            cudaStream_t stream) {
  int const rows = problem.features.batch * problem.rows;
  int64_t const bytes = lineBytes(problem) * problem.mask.height * rows;
  unsigned const blocks = rows * Sightings::kLanes + blocksFor(bytes, kClearedBytes);
  probeKernel<P><<<blocks, kThreads, 0, stream>>>(problem, outputs, sightings, bytes);
  drawKernel<P><<<rows * kDrawParts, kThreads, 0, stream>>>(problem, outputs, sightings);
}

}  // namespace

size_t prototypeMasksWorkspace(int64_t allRows) {
  Arena arena(nullptr);
  arena.take<Sightings>(allRows);
  return arena.used();
}

cudaError_t prototypeMasks(PrototypeMasks const& problem, KeptMasks outputs, void* workspace,
                           cudaStream_t stream) {
  int const images = problem.features.batch;
  if (images == 0) return cudaSuccess;
  if (problem.rows == 0) return cudaMemsetAsync(outputs.counts, 0, sizeof(int) * images, stream);
  auto* const sightings = static_cast<Sightings*>(workspace);
  return launchTyped(problem.features.precision, [&](auto element) {
    using T = decltype(element);
    problem.features.layout == Layout::Planar
        ? launch<Pack<T, 1>>(problem, outputs, sightings, stream)
        : launch<WidePack<T>>(problem, outputs, sightings, stream);
  });
}

}  // namespace trtsurgeon::kernels
