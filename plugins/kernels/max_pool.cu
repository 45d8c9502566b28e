// Both layouts are read as [planes, height, width, depth] of packs: planar maps have a depth of
// one scalar, channels-last maps one plane per image.
#include <cfloat>

#include "kernels/early_launch.cuh"
#include "kernels/max_pool.h"
#include "kernels/spp.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;

__device__ int windowStart(PoolAxis const& axis, int output) {
  return output * axis.stride - axis.padBefore - axis.zerosBefore;
}

__device__ bool onInput(PoolAxis const& axis, int at) {
  return static_cast<unsigned>(at) < static_cast<unsigned>(axis.input);
}

__device__ bool takesPart(PoolAxis const& axis, int at) {
  return at >= -axis.zerosBefore && at < axis.input + axis.zerosAfter;
}

// The packs of a pixel that are pooled, and those from one pixel to the next.
struct Depth {
  int pooled, input, output;
};

// The outputs of one thread: `rows` of them, below one another.
template <class P>
struct Column {
  MaxPool const& pool;
  Depth depth;
  int outputY;
  int outputX;
  P const* input;
  P* output;

  __device__ Column(MaxPool const& pool, P const* allInput, P* allOutput, Depth depth, int rows)
      : pool(pool), depth(depth) {
    uint64_t index = globalThread();
    int const level = takeCoordinate(index, depth.pooled);
    outputX = takeCoordinate(index, pool.x.output);
    outputY = takeCoordinate(index, ceilDiv(pool.y.output, rows)) * rows;
    input = allInput + index * pool.y.input * pool.x.input * depth.input + level;
    output = allOutput +
             ((index * pool.y.output + outputY) * pool.x.output + outputX) * depth.output + level;
  }

  __device__ P read(int y, int x) const {
    P value = P::filled(takesPart(pool.y, y) && takesPart(pool.x, x) ? 0.f : -INFINITY);
    if (onInput(pool.y, y) && onInput(pool.x, x)) {
      value = input[(static_cast<int64_t>(y) * pool.x.input + x) * depth.input];
    }
    return value;
  }

  template <int kRows>
  __device__ void write(P (&values)[kRows]) const {
    if (pool.slope != 1) {
#pragma unroll
      for (P& value : values) value = scaleNegatives(value, pool.slope);
    }
    int const rows = pool.y.output - outputY;
    int64_t const step = int64_t{pool.x.output} * depth.output;
    P* target = output;
#pragma unroll
    for (int row = 0; row < kRows; ++row, target += step) {
      if (row < rows) *target = values[row];
    }
  }
};

template <class P>
__global__ void anyWindowKernel(__grid_constant__ MaxPool const pool, P const* input, P* output,
                                Depth depth, uint64_t threads) {
  takeTurn();
  if (globalThread() >= threads) return;
  Column<P> const column(pool, input, output, depth, 1);
  P best = P::filled(-INFINITY);
  bool onlyPadding = true;
  for (int i = 0; i < pool.y.kernel; ++i) {
    int const y = windowStart(pool.y, column.outputY) + i * pool.y.dilation;
    for (int j = 0; j < pool.x.kernel; ++j) {
      int const x = windowStart(pool.x, column.outputX) + j * pool.x.dilation;
      best = larger(best, column.read(y, x));
      onlyPadding &= !(takesPart(pool.y, y) && takesPart(pool.x, x));
    }
  }
  // A dilated window can miss the input altogether; onnxruntime then gives the lowest float.
  P result[] = {onlyPadding ? P::filled(-FLT_MAX) : best};
  column.write(result);
}

// An undilated window along one axis.
struct Window {
  bool hasInput, hasZero;

  __device__ Window(PoolAxis const& axis, int start, int kernel)
      : hasInput(start < axis.input && start + kernel > 0),
        hasZero((axis.zerosBefore > 0 && start < 0) ||
                (axis.zerosAfter > 0 && start + kernel > axis.input)) {}
};

// Reading the nearest input in place of padding repeats a value of the window, which leaves its
// maximum as it is and the loads without conditions.
__device__ int nearestInput(PoolAxis const& axis, int at) {
  return min(max(at, 0), axis.input - 1);
}

// Neighbouring windows share the maxima of their rows, and all loads are in flight at once.
template <class P, int kKernel, int kStride, int kRows>
__global__ void smallWindowKernel(__grid_constant__ MaxPool const pool, P const* input, P* output,
                                  Depth depth, uint64_t threads) {
  takeTurn();
  if (globalThread() >= threads) return;
  Column<P> const column(pool, input, output, P::kLanes == 1 ? Depth{1, 1, 1} : depth, kRows);
  int const top = windowStart(pool.y, column.outputY);
  int const left = windowStart(pool.x, column.outputX);

  P const* columns[kKernel];
#pragma unroll
  for (int j = 0; j < kKernel; ++j) {
    columns[j] = column.input + nearestInput(pool.x, left + j) * column.depth.input;
  }
  constexpr int kInputRows = (kRows - 1) * kStride + kKernel;
  int const inputStep = pool.x.input * column.depth.input;
  P rowBest[kInputRows];
#pragma unroll
  for (int i = 0; i < kInputRows; ++i) {
    int const rowStart = nearestInput(pool.y, top + i) * inputStep;
    rowBest[i] = readWhole(columns[0] + rowStart);
#pragma unroll
    for (int j = 1; j < kKernel; ++j)
      rowBest[i] = larger(rowBest[i], readWhole(columns[j] + rowStart));
  }
  P best[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    best[row] = P::filled(-INFINITY);
#pragma unroll
    for (int i = 0; i < kKernel; ++i) best[row] = larger(best[row], rowBest[row * kStride + i]);
  }
  Window const across(pool.x, left, kKernel);
  if (across.hasZero || Window(pool.y, top, kInputRows).hasZero) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      Window const down(pool.y, top + row * kStride, kKernel);
      if (across.hasZero || down.hasZero) best[row] = larger(best[row], P::filled(0));
      if (!across.hasInput || !down.hasInput) best[row] = P::filled(0);
    }
  }
  column.write(best);
}

bool hasWindow(MaxPool const& pool, int kernel, int stride) {
  auto const matches = [&](PoolAxis const& axis) {
    return axis.kernel == kernel && axis.stride == stride && axis.dilation == 1;
  };
  return matches(pool.y) && matches(pool.x);
}

template <class P>
void launchPacks(MaxPool const& pool, void const* input, void* output, int64_t planes, int packs,
                 Queue queue) {
  auto const inPacks = [&](int pitch) { return pitch ? pitch / P::kLanes : packs; };
  Depth const depth{packs, inPacks(pool.pitches.input), inPacks(pool.pitches.output)};
  auto const launch = [&](auto kernel, int rows) {
    int64_t const threads = planes * ceilDiv(pool.y.output, rows) * pool.x.output * packs;
    if (threads == 0) return;
    launchOn(queue, kernel, {blocksFor(threads, kThreads), kThreads}, pool,
             static_cast<P const*>(input), static_cast<P*>(output), depth, threads);
  };
  constexpr int kRows = P::kLanes == 1 ? 16 : 2, kHalvedRows = P::kLanes == 1 ? 4 : 1;
  int64_t const plane = int64_t{pool.y.input} * pool.x.input * depth.input;
  if (plane == 0 || plane > INT32_MAX) return launch(anyWindowKernel<P>, 1);
  if (hasWindow(pool, 2, 1)) return launch(smallWindowKernel<P, 2, 1, kRows>, kRows);
  if (hasWindow(pool, 2, 2)) return launch(smallWindowKernel<P, 2, 2, kHalvedRows>, kHalvedRows);
  if (hasWindow(pool, 3, 1)) return launch(smallWindowKernel<P, 3, 1, kRows>, kRows);
  if (hasWindow(pool, 3, 2)) return launch(smallWindowKernel<P, 3, 2, kHalvedRows>, kHalvedRows);
  launch(anyWindowKernel<P>, 1);
}

// Large centred windows are cheaper in two passes, which the SPP kernel makes.
bool isLargeCentredWindow(MaxPool const& pool) {
  int const kernel = pool.y.kernel;
  auto const centred = [&](PoolAxis const& axis) {
    return 2 * axis.padBefore + 1 == kernel && axis.output == axis.input && axis.zerosBefore == 0 &&
           axis.zerosAfter == 0;
  };
  return kernel > 3 && kernel <= kMaxSppKernel && hasWindow(pool, kernel, 1) && centred(pool.y) &&
         centred(pool.x) && pool.slope == 1;
}

}  // namespace

cudaError_t maxPool(MaxPool const& pool, void const* input, void* output, Queue queue) {
  Features const& features = pool.features;
  if (isLargeCentredWindow(pool)) {
    return spp({features, {pool.y.input, pool.x.input}, &pool.y.kernel, 1, pool.pitches}, input,
               output, queue);
  }
  return launchTyped(features.precision, [&](auto element) {
    using T = decltype(element);
    if (features.layout == Layout::Planar) {
      launchPacks<Pack<T, 1>>(pool, input, output, int64_t{features.batch} * features.channels, 1,
                              queue);
    } else {
      launchPacks<WidePack<T>>(pool, input, output, features.batch,
                               ceilDiv(features.channels, WidePack<T>::kLanes), queue);
    }
  });
}

}  // namespace trtsurgeon::kernels
