// Reads a head's maps where its convolutions left them, in either layout.
#include "kernels/best_of_rows.cuh"
#include "kernels/pyramid_top_k.h"

namespace trtsurgeon::kernels {
namespace {

// Divides numbers below 2^31 exactly, by a multiplication.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(unsigned by) {
    while (uint64_t{1} << (shift_ - 31) < by) ++shift_;
    factor_ = (uint64_t{1} << shift_) / by + 1;
  }

  __device__ int into(unsigned number) const { return uint64_t{number} * factor_ >> shift_; }

 private:
  int shift_ = 31;
  unsigned factor_ = 0;
};

struct MapRows {
  Floats values;
  ScoreRules rules;
  float least;  // no smaller value can pass the threshold
  bool planar;
  int channels, pixels;
  int pitch;  // values stored for each pixel
  Divisor byChannels, byPixels;

  __device__ int64_t offsetOf(int row, int index) const {
    int const pixel = byChannels.into(index), channel = index - pixel * channels;
    return planar ? (int64_t{row} * channels + channel) * pixels + pixel
                  : (int64_t{row} * pixels + pixel) * pitch + channel;
  }

  // Places follow the order in memory.
  __device__ unsigned fetch(int row, int place) const {
    int const padding = planar ? 0 : pitch - channels;
    int64_t const start = int64_t{row} * pixels * (channels + padding);
    return best_of_rows::loadBits(values,
                                  start + place + int64_t{byChannels.into(place)} * padding);
  }

  __device__ Key key(unsigned bits, int place) const {
    float score = best_of_rows::fromBits(values, bits);
    if (score < least) return kNoKey;
    if (rules.sigmoid) score = 1 / (1 + expf(-score));
    if (rules.filtered && !(score > rules.threshold)) return kNoKey;
    int const channel = byPixels.into(place);
    return makeKey(score, planar ? (place - channel * pixels) * channels + channel : place);
  }
};

// Spares most values their sigmoid. The margin is far wider than that function's error.
float leastPassing(ScoreRules const& rules) {
  if (!rules.filtered || !rules.sigmoid || rules.threshold < 1e-30f) return -INFINITY;
  double const chance = std::min(rules.threshold, 1.f) * 0.999;
  return std::log(chance / (1 - chance));
}

best_of_rows::Lists<MapRows, kMaxLevels> listsOf(PyramidTopK const& problem, TopKOutputs outputs) {
  best_of_rows::Lists<MapRows, kMaxLevels> all{.lists = {}, .count = problem.levels};
  bool const planar = problem.layout == Layout::Planar;
  int const lanes = planar ? 1 : problem.precision == Precision::Half ? 8 : 4;
  int64_t allK = 0;
  for (int level = 0; level < problem.levels; ++level) allK += problem.maps[level].k;
  int const valueBytes = problem.precision == Precision::Half ? 2 : 4;
  for (int level = 0; level < problem.levels; ++level) {
    ScoreMap const& map = problem.maps[level];
    MapRows const rows{.values = {map.data, problem.precision},
                       .rules = problem.rules,
                       .least = leastPassing(problem.rules),
                       .planar = planar,
                       .channels = map.channels,
                       .pixels = map.pixels,
                       .pitch = static_cast<int>(ceilDiv(int64_t{map.channels}, lanes) * lanes),
                       .byChannels = Divisor(std::max(map.channels, 1)),
                       .byPixels = Divisor(std::max(map.pixels, 1))};
    all.lists[level] = {rows, {problem.batch, map.channels * map.pixels, map.k}, outputs, allK};
    if (!outputs.counts) continue;  // only the workspace is asked for
    outputs = {static_cast<char*>(outputs.values) + int64_t{map.k} * valueBytes,
               outputs.indices + map.k, outputs.counts + 1};
  }
  return all;
}

}  // namespace

size_t pyramidTopKWorkspace(PyramidTopK const& problem) {
  return best_of_rows::workspaceBytes(listsOf(problem, {}));
}

cudaError_t pyramidTopK(PyramidTopK const& problem, TopKOutputs outputs, void* workspace,
                        cudaStream_t stream) {
  return best_of_rows::launch(listsOf(problem, outputs), workspace, stream);
}

}  // namespace trtsurgeon::kernels
