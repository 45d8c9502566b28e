// The steps that only move and combine values.
#include "kernels/steps/values.cuh"

namespace trtsurgeon::kernels::steps {
namespace {

using Eight = Pack<float, kPack>;

__device__ Eight valuesAt(Maps const& maps, Places::Place const& at, int y, int x) {
  return widened(read<kPack>(pixelAt(maps, at.image, y, x) + at.channel));
}

__global__ void __launch_bounds__(Places::kThreads)
    elementwiseKernel(__grid_constant__ Elementwise const step, Places places) {
  auto const at = places.own(kPack);
  Eight scales{}, shifts{};
  if (step.weights) {
    scales = widened(read<kPack>(step.weights + at.channel));
    shifts = widened(read<kPack>(step.weights + step.target.channels + at.channel));
  }
  takeTurn();
  if (!at.isReal) return;
  Eight values = valuesAt(step.source, at, at.y, at.x), other{};
  if (step.other.data) {
    auto place = at;
    if (step.isTable) place.image = 0, place.channel = min(at.channel, step.other.channels - kPack);
    other = valuesAt(step.other, place, step.broadcasts ? 0 : at.y, step.broadcasts ? 0 : at.x);
  }
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    float& x = values.lane[i];
    if (step.other.data)
      x = step.operation == Operation::Add ? x + other.lane[i] : x * other.lane[i];
    if (step.weights) x = fmaf(x, scales.lane[i], shifts.lane[i]);
  }
  activate(values.lane, step.activation);
  write<kPack>(pixelAt(step.target, at.pixel) + at.channel, values.lane);
}

__global__ void __launch_bounds__(Places::kThreads)
    joinKernel(__grid_constant__ Join const step, Places places) {
  auto const at = places.own(kPack);
  auto const area = [](Maps const& maps) { return maps.size.height * maps.size.width; };
  int pixel = at.y * step.target.size.width + at.x;
  Maps const* source = step.sources;
  while (pixel >= area(*source)) pixel -= area(*source++);
  takeTurn();
  if (!at.isReal) return;
  *reinterpret_cast<Stored<kPack>*>(pixelAt(step.target, at.pixel) + at.channel) =
      read<kPack>(pixelAt(*source, at.image * area(*source) + pixel) + at.channel);
}

struct Neighbours {
  int first, second;
  float share;  // the second's

  __device__ Neighbours(int at, int source, int target, Interpolation interpolation) {
    float position = at / (target / source);
    if (interpolation == Interpolation::HalfPixel)
      position = (at + 0.5f) / (target / source) - 0.5f;
    if (interpolation == Interpolation::AlignCorners)
      position = at * (source - 1.f) / max(target - 1, 1);
    position = fminf(fmaxf(position, 0), source - 1);
    first = min(static_cast<int>(position), source - 1);
    share = position - first;
    second = min(first + 1, source - 1);
  }

  __device__ Eight mix(Eight a, Eight const& b) const {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (share > 0) a.lane[i] = fmaf(b.lane[i] - a.lane[i], share, a.lane[i]);
    }
    return a;
  }
};

__global__ void __launch_bounds__(Places::kThreads)
    resizeKernel(Maps target, Maps source, Interpolation interpolation, Places places) {
  auto const at = places.own(kPack);
  Neighbours const ys(at.y, source.size.height, target.size.height, interpolation);
  Neighbours const xs(at.x, source.size.width, target.size.width, interpolation);
  takeTurn();
  if (!at.isReal) return;
  auto const row = [&](int y) {
    return xs.mix(valuesAt(source, at, y, xs.first), valuesAt(source, at, y, xs.second));
  };
  write<kPack>(pixelAt(target, at.pixel) + at.channel, ys.mix(row(ys.first), row(ys.second)).lane);
}

// A block reduces two packs of one image, which are one sector of each pixel.
constexpr int kPoolThreads = 1024;

__global__ void __launch_bounds__(kPoolThreads)
    globalPoolKernel(Maps target, Maps source, Reduction reduction, Divisor pairs) {
  __shared__ Eight parts[kPoolThreads / kWarpSize][2];
  auto const [image, pair] = pairs.divide(blockIdx.x);
  int const side = threadIdx.x % 2, channel = (2 * pair + side) * kPack,
            lane = threadIdx.x % kWarpSize;
  int const area = channel < source.channels ? source.size.height * source.size.width : 0;
  Eight const nothing = Eight::filled(reduction == Reduction::Max ? -INFINITY : 0);
  Eight values = nothing;
  auto const join = [&](int i, float other) {
    values.lane[i] =
        reduction == Reduction::Max ? fmaxf(values.lane[i], other) : values.lane[i] + other;
  };
  auto const joinAll = [&](Eight const& other) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) join(i, other.lane[i]);
  };
  auto const joinLanes = [&] {
    for (int distance = 2; distance < kWarpSize; distance *= 2) {
#pragma unroll
      for (int i = 0; i < kPack; ++i)
        join(i, __shfl_xor_sync(kWholeWarp, values.lane[i], distance));
    }
  };
  takeTurn();
#pragma unroll 4
  for (int pixel = threadIdx.x / 2; pixel < area; pixel += blockDim.x / 2) {
    joinAll(widened(read<kPack>(pixelAt(source, image * area + pixel) + channel)));
  }
  joinLanes();
  if (lane < 2) parts[threadIdx.x / kWarpSize][side] = values;
  __syncthreads();
  if (threadIdx.x >= kWarpSize) return;
  values = nothing;
  for (int warp = lane / 2; warp < blockDim.x / kWarpSize; warp += kWarpSize / 2)
    joinAll(parts[warp][side]);
  joinLanes();
  if (lane >= 2 || area == 0) return;
#pragma unroll
  for (float& value : values.lane) value /= reduction == Reduction::Mean ? area : 1;
  write<kPack>(pixelAt(target, image) + channel, values.lane);
}

// Where a pixel's channels lie in a tensor of TensorRT's.
template <class T>
struct Channels {
  T* first;
  int64_t step;

  __device__ Channels(Outside const& tensor, int64_t image, int pixel) {
    int const area = tensor.size.height * tensor.size.width, channels = tensor.features.channels;
    bool const isPlanar = tensor.features.layout == Layout::Planar;
    step = isPlanar ? area : 1;
    first = static_cast<T*>(tensor.data) +
            (isPlanar ? image * channels * area + pixel : (image * area + pixel) * tensor.pitch);
  }

  __device__ T& operator[](int channel) const { return first[channel * step]; }
};

// Neighbouring threads take neighbouring pixels, for the planes' sake: to `Places`, a pack of
// channels is a row, and a whole map is its width.
Places byPlanes(Maps const& maps, int batch) {
  return {batch, {maps.channels / kPack, maps.size.height * maps.size.width}, 1};
}

template <class T, bool kStores>
__global__ void __launch_bounds__(Places::kThreads)
    borderKernel(Maps maps, Outside tensor, Places places) {
  auto const at = places.own(kPack);
  int const first = at.y * kPack;
  Channels<T> const outside(tensor, at.image, at.x);
  Halves* const inside =
      pixelAt(maps, at.image * maps.size.height * maps.size.width + at.x) + first;
  takeTurn();
  if (!at.isReal) return;
  Eight values = kStores ? widened(read<kPack>(inside)) : Eight{};
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    if (first + i >= tensor.features.channels) continue;
    if (kStores) outside[first + i] = values.lane[i];
    if (!kStores) values.lane[i] = outside[first + i];
  }
  if (!kStores) write<kPack>(inside, values.lane);
}

// A thread makes both rows of one block.
template <class T>
__global__ void __launch_bounds__(Places::kThreads)
    blocksKernel(Maps target, Outside input, Size margin, Places places) {
  constexpr int kLanes = 4;
  auto const at = places.own(0);
  takeTurn();
  if (!at.isReal) return;
  float values[4 * kLanes] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    int const y = 2 * at.y + i / 2 - margin.height, x = 2 * at.x + i % 2 - margin.width;
    bool const isInside = isWithin(y, input.size.height) && isWithin(x, input.size.width);
    Channels<T> const pixel(input, at.image, isInside ? y * input.size.width + x : 0);
#pragma unroll
    for (int c = 0; c < kLanes; ++c) {
      if (isInside && c < input.features.channels) values[i * kLanes + c] = pixel[c];
    }
  }
  write<kPack>(pixelAt(target, at.pixel), values);
  write<kPack>(pixelAt(target, at.pixel) + kPack, values + kPack);
}

template <bool kStores>
void crossBorder(Maps maps, Outside tensor, Queue queue) {
  Places const places = byPlanes(maps, tensor.features.batch);
  bool const isHalf = tensor.features.precision == Precision::Half;
  launchStep(queue, isHalf ? borderKernel<__half, kStores> : borderKernel<float, kStores>,
             places.grid(), maps, tensor, places);
}

}  // namespace

void elementwise(Elementwise const& step, Queue queue) {
  Places const places(step.batch, step.target.size, step.target.channels / kPack);
  launchStep(queue, elementwiseKernel, places.grid(), step, places);
}

void join(Join const& step, Queue queue) {
  Places const places(step.batch, step.target.size, step.target.channels / kPack);
  launchStep(queue, joinKernel, places.grid(), step, places);
}

void resize(int batch, Maps target, Maps source, Interpolation interpolation, Queue queue) {
  Places const places(batch, target.size, target.channels / kPack);
  launchStep(queue, resizeKernel, places.grid(), target, source, interpolation, places);
}

void globalPool(int batch, Maps target, Maps source, Reduction reduction, Queue queue) {
  int const pairs = ceilDiv(source.channels, 2 * kPack);
  // Four loads for each thread, where the map is small enough.
  int const warps = ceilDiv(source.size.height * source.size.width, 2 * kWarpSize);
  Grid const grid{static_cast<unsigned>(batch * pairs),
                  std::min(warps, kPoolThreads / kWarpSize) * kWarpSize};
  launchStep(queue, globalPoolKernel, grid, target, source, reduction, Divisor(pairs));
}

void load(Maps target, Outside input, Queue queue) { crossBorder<false>(target, input, queue); }
void store(Outside output, Maps source, Queue queue) { crossBorder<true>(source, output, queue); }

void loadBlocks(Maps target, Outside input, Size margin, Queue queue) {
  Places const places(input.features.batch, target.size, 1);
  bool const isHalf = input.features.precision == Precision::Half;
  launchStep(queue, isHalf ? blocksKernel<__half> : blocksKernel<float>, places.grid(), target,
             input, margin, places);
}

}  // namespace trtsurgeon::kernels::steps
