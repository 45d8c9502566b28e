// Attention over tokens or a map's pixels. A block takes 16 queries of one head, for up to 64 of
// its channels. Its warps share the keys, each with a running softmax, and add up at the end.
//
// Operands go straight from memory to registers, 16 bytes at a time. That permutes the channels:
// alike for queries and keys, and for values so that a lane ends with eight adjacent ones.
#include "kernels/steps/values.cuh"

namespace trtsurgeon::kernels::steps {
namespace {

constexpr int kWarps = 8;
constexpr int kQueries = 16;
constexpr int kKeyTiles = 8;  // of eight keys each, which a warp takes at a time
constexpr int kQuad = 4;      // the lanes that share a row
constexpr int kSpan = kQuad * kPack;

// One head's channels in one image.
struct Rows {
  Maps const& maps;
  int first, count, start, channels;

  __device__ Rows(Maps const& maps, int image, int head, int heads)
      : maps(maps), count(maps.size.height * maps.size.width), channels(maps.channels / heads) {
    first = image * count, start = head * channels;
  }

  __device__ bool has(int row, int channel) const { return row < count && channel < channels; }
  __device__ Halves* at(int row, int channel) const {
    return pixelAt(maps, first + row) + start + channel;
  }
  __device__ Pack<unsigned, 4> pairs(int row, int channel) const {
    return bitCast<Pack<unsigned, 4>>(has(row, channel) ? read<kPack>(at(row, channel)) : uint4{});
  }
};

// What a lane has for one query. Until the end, `total` is only its own part of the row's.
template <int kSpans>
struct Running {
  float top = -INFINITY, total = 0;
  float sums[kSpans][kPack] = {};

  __device__ void raiseTo(float higher) {
    float const factor = twoToThe(top - higher);
    top = higher, total *= factor;
#pragma unroll
    for (int i = 0; i < kSpans * kPack; ++i) sums[i / kPack][i % kPack] *= factor;
  }

  // Turns logits into shares.
  __device__ void absorb(float (&logits)[kKeyTiles][2], int firstKey, int keys, float scale) {
    float highest = top;
#pragma unroll
    for (int i = 0; i < 2 * kKeyTiles; ++i) {
      float& logit = logits[i / 2][i % 2];
      logit = firstKey + i / 2 * 8 + i % 2 < keys ? logit * scale : -INFINITY;
      highest = fmaxf(highest, logit);
    }
    for (int d = 1; d < kQuad; d *= 2)
      highest = fmaxf(highest, __shfl_xor_sync(kWholeWarp, highest, d));
    raiseTo(highest);
#pragma unroll
    for (int i = 0; i < 2 * kKeyTiles; ++i) {
      total += logits[i / 2][i % 2] = twoToThe(logits[i / 2][i % 2] - top);
    }
  }
};

template <int kSpans>
struct Partial {
  float top, total;
  Pack<float, 4> sums[kSpans][kQuad][2];
};

// With one span of the values' channels, two blocks fit in a multiprocessor's registers.
template <int kSpans>
__global__ void __launch_bounds__(kWarps* kWarpSize, kSpans == 1 ? 2 : 1)
    attentionKernel(__grid_constant__ Attention const step, Divisor tiles, Divisor heads) {
  __shared__ Partial<kSpans> partials[kWarps][kQueries];
  int const warp = threadIdx.x / kWarpSize, row = threadIdx.x % kWarpSize / kQuad;
  int const quad = threadIdx.x % kQuad, firstValue = blockIdx.y * kSpans * kSpan;
  auto const [imageAndHead, tile] = tiles.divide(blockIdx.x);
  auto const [image, head] = heads.divide(imageAndHead);
  Rows const queries(step.queries, image, head, step.heads),
      keys(step.keys, image, head, step.heads);
  Rows const values(step.values, image, head, step.heads),
      target(step.target, image, head, step.heads);
  Running<kSpans> running[2];
  takeTurn();

  for (int first = warp * 8 * kKeyTiles; first < keys.count; first += kWarps * 8 * kKeyTiles) {
    float shares[2][kKeyTiles][2] = {};
    for (int span = 0; span < keys.channels; span += kSpan) {
      int const channel = span + quad * kPack, query = tile * kQueries + row;
      auto const upper = queries.pairs(query, channel), lower = queries.pairs(query + 8, channel);
      Pack<unsigned, 4> k[kKeyTiles];
#pragma unroll
      for (int j = 0; j < kKeyTiles; ++j) k[j] = keys.pairs(first + j * 8 + row, channel);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        unsigned const q[] = {upper.lane[i], lower.lane[i], upper.lane[i + 1], lower.lane[i + 1]};
#pragma unroll
        for (int j = 0; j < kKeyTiles; ++j)
          multiplyAdd(shares[0][j], shares[1][j], q, k[j].lane[i], k[j].lane[i + 1]);
      }
    }
    // The values take over the keys' registers, and arrive during the softmax.
    Pack<unsigned, 4> v[kKeyTiles][kSpans];
#pragma unroll
    for (int i = 0; i < kKeyTiles * kSpans; ++i) {
      v[i / kSpans][i % kSpans] = values.pairs(first + i / kSpans * 8 + row,
                                               firstValue + i % kSpans * kSpan + quad * kPack);
    }
#pragma unroll
    for (int h = 0; h < 2; ++h)
      running[h].absorb(shares[h], first + 2 * quad, keys.count, step.scale * kLog2E);
#pragma unroll
    for (int j = 0; j < kKeyTiles; j += 2) {
      unsigned p[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        p[i] = rounded(shares[i % 2][j + i / 2][0], shares[i % 2][j + i / 2][1]);
#pragma unroll
      for (int i = 0; i < kSpans * 4; ++i) {
        int const span = i / 4, pair = i % 4;
        multiplyAdd(running[0].sums[span] + 2 * pair, running[1].sums[span] + 2 * pair, p,
                    transposed(v[j][span].lane[pair]), transposed(v[j + 1][span].lane[pair]));
      }
    }
  }

#pragma unroll
  for (int h = 0; h < 2; ++h) {
    auto& own = running[h];
    auto& partial = partials[warp][row + 8 * h];
    for (int d = 1; d < kQuad; d *= 2) own.total += __shfl_xor_sync(kWholeWarp, own.total, d);
    if (quad == 0) partial.top = own.top, partial.total = own.total;
#pragma unroll
    for (int i = 0; i < kSpans * 2; ++i) {
      float const* const four = own.sums[i / 2] + i % 2 * 4;
      partial.sums[i / 2][quad][i % 2] = {four[0], four[1], four[2], four[3]};
    }
  }
  __syncthreads();

  // Each thread now makes four channels of one query.
  constexpr int kFours = kSpans * kSpan / 4;
  int const query = threadIdx.x / kFours, four = threadIdx.x % kFours;
  if (query >= kQueries) return;
  float top = -INFINITY, total = 0, sums[4] = {};
#pragma unroll
  for (auto const& ofWarp : partials) top = fmaxf(top, ofWarp[query].top);
#pragma unroll
  for (auto const& ofWarp : partials) {
    float const factor = twoToThe(ofWarp[query].top - top);
    auto const part = ofWarp[query].sums[four / 8][four / 2 % kQuad][four % 2];
    total = fmaf(ofWarp[query].total, factor, total);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = fmaf(part.lane[i], factor, sums[i]);
  }
#pragma unroll
  for (float& sum : sums) sum *= reciprocal(total);
  if (int const y = tile * kQueries + query, c = firstValue + 4 * four; target.has(y, c)) {
    write<4>(target.at(y, c), sums);
  }
}

}  // namespace

void attention(Attention const& step, Queue queue) {
  int const tiles = ceilDiv(step.target.size.height * step.target.size.width, kQueries);
  int const depth = step.values.channels / step.heads;
  dim3 const blocks(step.batch * step.heads * tiles, ceilDiv(depth, 2 * kSpan));
  launchStep(queue, depth <= kSpan ? attentionKernel<1> : attentionKernel<2>,
             {blocks, kWarps * kWarpSize}, step, Divisor(tiles), Divisor(step.heads));
}

}  // namespace trtsurgeon::kernels::steps
