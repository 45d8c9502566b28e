// Writing the masks costs far more than computing them, so each is written once, at its final
// place. A first kernel looks for one pixel of each mask, a second lists the rows that have one,
// and a third draws those.
#include <cub/block/block_scan.cuh>

#include "kernels/common.cuh"
#include "kernels/prototype_masks.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kTileRows = 32;
constexpr int kTileWords = kWarpSize;
constexpr int kTileColumns = kTileWords * kWarpSize;
constexpr int kLogitRoom = 3072;  // a whole tile's, from prototypes a quarter as wide and high
constexpr int kProbeRows = 8;

using Sightings = Pack<uint8_t, 4>;  // whether each quarter of a box has a pixel

struct Span {
  int begin, end;

  __device__ int size() const { return end - begin; }
  __device__ bool holds(int at) const { return at >= begin && at < end; }
  __device__ Span within(int first, int length) const {
    return {max(begin, first), min(end, first + length)};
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

  struct Taps {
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
  __device__ Logits(PrototypeMasks const& problem, int64_t image, int64_t row)
      : channels_(problem.features.channels),
        width_(problem.map.width),
        area_(int64_t{problem.map.height} * width_),
        coefficients_(problem.coefficients + row * channels_),
        prototypes_(static_cast<P const*>(problem.prototypes) + image * area_ * packs()) {}

  __device__ float operator()(int y, int x) const {
    constexpr bool kPlanar = P::kLanes == 1;
    constexpr int kInFlight = kPlanar ? 16 : 4;
    P const* const pixel = prototypes_ + (int64_t{y} * width_ + x) * (kPlanar ? 1 : packs());
    float sum = 0;
    for (int first = 0; first < packs(); first += kInFlight) {
      P loaded[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        loaded[i] = readOnly(pixel + min(first + i, packs() - 1) * (kPlanar ? area_ : 1));
      }
#pragma unroll
      for (int i = 0; i < kInFlight * P::kLanes; ++i) {
        int const channel = first * P::kLanes + i;
        float const value = loaded[i / P::kLanes].lane[i % P::kLanes];
        if (channel < channels_) sum = fmaf(__ldg(coefficients_ + channel), value, sum);
      }
    }
    return sum;
  }

 private:
  __device__ int packs() const { return ceilDiv(channels_, P::kLanes); }

  int channels_, width_;
  int64_t area_;
  float const* coefficients_;
  P const* prototypes_;
};

// Calls `take(y, word, bits)` in whole warps for each 32 pixels of a row that meet the region.
template <class LogitAt, class Take>
__device__ void threshold(Region region, Axis down, Axis across, LogitAt logitAt, Take take) {
  constexpr int kRun = 4;  // rows that share the work on a column's taps
  int const firstWord = region.columns.begin / kWarpSize;
  int const words = ceilDiv(region.columns.end, kWarpSize) - firstWord;
  int const tasks = words * ceilDiv(region.rows.size(), kRun);
  for (int task = threadIdx.x / kWarpSize; task < tasks; task += kWarps) {
    int const word = firstWord + task % words, x = word * kWarpSize + threadIdx.x % kWarpSize;
    bool const inside = region.columns.holds(x);
    auto const columns = across.at(inside ? x : region.columns.begin);
    auto const along = [&](int y) {
      return columns.blend(logitAt(y, columns.first), logitAt(y, columns.second));
    };
    Span const run = region.rows.within(region.rows.begin + task / words * kRun, kRun);
    for (int y = run.begin; y < run.end; ++y) {
      auto const rows = down.at(y);
      bool const positive = rows.blend(along(rows.first), along(rows.second)) > 0;
      take(y, word, __ballot_sync(kWholeWarp, inside && positive));
    }
  }
}

// As `threshold`, with each logit computed once. Every thread of the block calls it.
template <class P, class Take>
__device__ void draw(PrototypeMasks const& problem, Logits<P> const& logits, Region region,
                     Take take) {
  __shared__ float window[kLogitRoom];
  Axis const down(problem.map.height, problem.mask.height);
  Axis const across(problem.map.width, problem.mask.width);
  Span const rows = down.sources(region.rows), columns = across.sources(region.columns);
  int const width = columns.size();
  if (int64_t{rows.size()} * width > kLogitRoom) {
    __syncthreads();
    return threshold(region, down, across, logits, take);
  }
  for (int i = threadIdx.x; i < rows.size() * width; i += kThreads) {
    window[i] = logits(rows.begin + i / width, columns.begin + i % width);
  }
  __syncthreads();
  int const origin = rows.begin * width + columns.begin;
  threshold(
      region, down, across, [&](int y, int x) { return window[y * width + x - origin]; }, take);
}

template <class P>
__global__ void __launch_bounds__(kThreads)
    probeKernel(__grid_constant__ PrototypeMasks const problem, Sightings* sightings) {
  int const row = blockIdx.x, image = row / problem.rows, part = blockIdx.y;
  Region box = boxOf(problem, row);
  int const share = ceilDiv(box.rows.size(), Sightings::kLanes);
  box.rows = box.rows.within(box.rows.begin + part * share, share);
  bool found = false;
  if (row % problem.rows < problem.counts[image] && !box.empty()) {
    Logits<P> const logits(problem, image, row);
    for (int y = box.rows.begin; y < box.rows.end && !found; y += kProbeRows) {
      for (int x = box.columns.begin; x < box.columns.end && !found; x += kTileColumns) {
        Region const strip{box.rows.within(y, kProbeRows), box.columns.within(x, kTileColumns)};
        draw(problem, logits, strip, [&](int, int, unsigned bits) { found |= bits != 0; });
        found = __syncthreads_or(found);
      }
    }
  }
  if (threadIdx.x == 0) sightings[row].lane[part] = found;
}

__global__ void __launch_bounds__(kThreads)
    listKernel(Sightings const* sightings, int rows, KeptMasks outputs) {
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  int const start = blockIdx.x * rows;
  int count = 0;
  for (int64_t first = 0; first < rows; first += kThreads) {
    int64_t const row = first + threadIdx.x;
    int const kept = row < rows && reinterpret_cast<uint32_t const*>(sightings)[start + row] != 0;
    int before, total;
    Scan(scan).ExclusiveSum(kept, before, total);
    if (kept) outputs.order[start + count + before] = row;
    count += total;
    __syncthreads();
  }
  for (int64_t row = count + threadIdx.x; row < rows; row += kThreads)
    outputs.order[start + row] = 0;
  if (threadIdx.x == 0) outputs.counts[blockIdx.x] = count;
}

// Eight bits as halves of 0 and 1.
__device__ uint4 spread(unsigned byte) {
  constexpr unsigned kOne = 0x3c00, kBothHalves = 0x10001;
  unsigned const pairs = byte | byte << 15;
  auto const two = [&](int shift) { return (pairs >> shift & kBothHalves) * kOne; };
  return {two(0), two(2), two(4), two(6)};
}

// A warp writes `length` pixels of a mask's row from their bits, which are null for zeros.
__device__ void writeHalves(__half* pixels, unsigned const* bits, int length) {
  int const lane = threadIdx.x % kWarpSize;
  auto const* const bytes = reinterpret_cast<uint8_t const*>(bits);
  int const packs = reinterpret_cast<uintptr_t>(pixels) % sizeof(uint4) == 0 ? length / 8 : 0;
  for (int i = lane; i < packs; i += kWarpSize) {
    reinterpret_cast<uint4*>(pixels)[i] = bits ? spread(bytes[i]) : uint4{};
  }
  for (int x = 8 * packs + lane; x < length; x += kWarpSize) {
    pixels[x] = bits && (bytes[x / 8] >> x % 8 & 1) ? 1.f : 0.f;
  }
}

template <class P>
__global__ void __launch_bounds__(kThreads)
    drawKernel(__grid_constant__ PrototypeMasks const problem, KeptMasks outputs) {
  __shared__ unsigned tile[kTileRows][kTileWords];
  auto const [height, width] = problem.mask;
  int const place = blockIdx.x, image = place / problem.rows;
  int const top = blockIdx.y * kTileRows, left = blockIdx.z * kTileColumns;
  int const warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  int const row = image * problem.rows + outputs.order[place];

  Region region{};
  if (place % problem.rows < outputs.counts[image]) {
    Region const box = boxOf(problem, row);
    region = {box.rows.within(top, kTileRows), box.columns.within(left, kTileColumns)};
  }
  if (!region.empty()) {
    for (int y = warp; y < kTileRows; y += kWarps) tile[y][lane] = 0;
    draw(problem, Logits<P>(problem, image, row), region, [&](int y, int word, unsigned bits) {
      if (lane == 0) tile[y - top][word % kTileWords] = bits;
    });
    __syncthreads();
  }

  int const words = ceilDiv(width, kWarpSize), word = left / kWarpSize + lane;
  for (int y = top + warp; y < min(top + kTileRows, height); y += kWarps) {
    unsigned const* const bits = region.empty() ? nullptr : tile[y - top];
    int64_t const line = int64_t{place} * height + y;
    if (!problem.packed) {
      writeHalves(static_cast<__half*>(outputs.masks) + line * width + left, bits,
                  min(width - left, kTileColumns));
    } else if (word < words) {
      static_cast<unsigned*>(outputs.masks)[line * words + word] = bits ? bits[lane] : 0;
    }
  }
}

template <class P>
void launch(PrototypeMasks const& problem, KeptMasks outputs, Sightings* sightings,
            cudaStream_t stream) {
  int const images = problem.features.batch, rows = images * problem.rows;
  dim3 const quarters(rows, Sightings::kLanes);
  dim3 const tiles(rows, blocksFor(problem.mask.height, kTileRows),
                   blocksFor(problem.mask.width, kTileColumns));
  if (rows > 0) probeKernel<P><<<quarters, kThreads, 0, stream>>>(problem, sightings);
  listKernel<<<images, kThreads, 0, stream>>>(sightings, problem.rows, outputs);
  if (rows > 0) drawKernel<P><<<tiles, kThreads, 0, stream>>>(problem, outputs);
}

}  // namespace

size_t prototypeMasksWorkspace(int64_t allRows) {
  Arena arena(nullptr);
  arena.take<Sightings>(allRows);
  return arena.used();
}

cudaError_t prototypeMasks(PrototypeMasks const& problem, KeptMasks outputs, void* workspace,
                           cudaStream_t stream) {
  if (problem.features.batch == 0) return cudaSuccess;
  auto* const sightings = static_cast<Sightings*>(workspace);
  return launchTyped(problem.features.precision, [&](auto element) {
    using T = decltype(element);
    problem.features.layout == Layout::Planar
        ? launch<Pack<T, 1>>(problem, outputs, sightings, stream)
        : launch<WidePack<T>>(problem, outputs, sightings, stream);
  });
}

}  // namespace trtsurgeon::kernels
