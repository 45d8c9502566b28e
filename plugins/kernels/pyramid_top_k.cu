// Reads a head's maps where its convolutions left them, in either layout.
#include "kernels/best_of_rows.cuh"
#include "kernels/pyramid_top_k.h"

namespace trtsurgeon::kernels {
namespace {

// No smaller value has this score or more.
__host__ __device__ float leastValue(ScoreRules const& rules, float score) {
  return rules.sigmoid ? leastLogitOf(score) : score;
}

template <class T>
struct MapRows {
  StoredRows<T, true> stored;
  ScoreRules rules;
  float leastPassing;  // spares most values their sigmoid
  bool planar;
  int channels, pixels;
  Divisor byChannels, byPixels;

  __device__ MapRows ofRow(int row) const {
    MapRows copy = *this;
    copy.stored.skipRows(row);
    return copy;
  }

  __device__ int placeOf(int index) const {
    int const pixel = byChannels.into(index);
    return planar ? (index - pixel * channels) * pixels + pixel : index;
  }

  __device__ T fetch(int place) const { return stored.at(place); }

  __device__ Key key(T value, int place) const {
    float score = value;
    if (score < leastPassing) return kNoKey;
    if (rules.sigmoid) score = sigmoid(score);
    if (rules.filtered && !(score > rules.threshold)) return kNoKey;
    int const channel = byPixels.into(place);
    return makeKey(score, planar ? (place - channel * pixels) * channels + channel : place);
  }

  __device__ float merit(T value) const { return value; }

  __device__ float leastMerit(Key key) const {
    return fmaxf(leastPassing, leastValue(rules, scoreOf(key)));
  }
};

TopKShape shapeOf(PyramidTopK const& problem, int level) {
  ScoreMap const& map = problem.maps[level];
  return {problem.batch, map.channels * map.pixels, map.k};
}

template <class T>
cudaError_t launch(PyramidTopK const& problem, TopKOutputs outputs, void* workspace,
                   cudaStream_t stream) {
  using Stored = StoredRows<T, true>;
  best_of_rows::Lists<MapRows<T>, kMaxLevels> all{.lists = {}, .count = problem.levels};
  bool const planar = problem.layout == Layout::Planar;
  ScoreRules const& rules = problem.rules;
  int64_t allK = 0;
  for (int level = 0; level < problem.levels; ++level) allK += problem.maps[level].k;
  for (int level = 0; level < problem.levels; ++level) {
    ScoreMap const& map = problem.maps[level];
    TopKShape const shape = shapeOf(problem, level);
    MapRows<T> const rows{
        .stored =
            planar ? Stored(map.data, shape.length) : Stored(map.data, map.pixels, map.channels),
        .rules = rules,
        .leastPassing = rules.filtered ? leastValue(rules, rules.threshold) : -INFINITY,
        .planar = planar,
        .channels = map.channels,
        .pixels = map.pixels,
        .byChannels = Divisor(map.channels),
        .byPixels = Divisor(map.pixels)};
    all.lists[level] = {rows, shape, outputs, allK};
    outputs = {static_cast<T*>(outputs.values) + map.k, outputs.indices + map.k,
               outputs.counts + 1};
  }
  return best_of_rows::launch(all, workspace, stream);
}

}  // namespace

size_t pyramidTopKWorkspace(PyramidTopK const& problem) {
  size_t bytes = 0;
  for (int level = 0; level < problem.levels; ++level) {
    bytes += best_of_rows::workspaceBytes(shapeOf(problem, level));
  }
  return bytes;
}

cudaError_t pyramidTopK(PyramidTopK const& problem, TopKOutputs outputs, void* workspace,
                        cudaStream_t stream) {
  auto const typed = problem.precision == Precision::Half ? launch<__half> : launch<float>;
  return typed(problem, outputs, workspace, stream);
}

}  // namespace trtsurgeon::kernels
