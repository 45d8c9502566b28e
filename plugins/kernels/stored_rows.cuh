// Rows of values as they lie in memory, read one value or one pack at a time.
#pragma once

#include "kernels/common.cuh"

namespace trtsurgeon::kernels {

// Divides numbers below 2^31 exactly, by a multiplication.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int by) {
    by = std::max(by, 1);  // nothing is divided where a count is 0
    while (int64_t{1} << shift_ < by) ++shift_;
    factor_ = (uint64_t{1} << (31 + shift_)) / by + 1;
  }

  __device__ int into(unsigned number) const { return __umulhi(2 * number, factor_) >> shift_; }

 private:
  int shift_ = 0;
  unsigned factor_ = 0;
};

// A row is one line of values, or many lines that are each padded to whole packs. Places count its
// values in the order of memory, without the padding. Reads are from the first row.
template <class T, bool kMayHaveLines>
class StoredRows {
 public:
  using P = WidePack<T>;

  struct Places {
    int first, count;
  };

  StoredRows() = default;
  StoredRows(void const* data, int length) : StoredRows(data, 1, length) {
    padding_ = 0, stride_ = length;
  }
  StoredRows(void const* data, int lines, int width)
      : data_(static_cast<T const*>(data)),
        width_(width),
        linePacks_(ceilDiv(int64_t{width}, P::kLanes)),
        packs_(lines * linePacks_),
        padding_(int64_t{linePacks_} * P::kLanes - width),
        stride_(int64_t{packs_} * P::kLanes),
        byWidth_(width),
        byLinePacks_(linePacks_) {}

  __host__ __device__ int packs() const { return packs_; }

  __device__ void skipRows(int rows) { data_ += rows * stride_; }

  __device__ T at(int place) const {
    int const line = kMayHaveLines ? byWidth_.into(place) : 0;
    return (data_ + place)[int64_t{line} * padding_];
  }

  __device__ Places placesOf(int pack) const {
    int const line = kMayHaveLines ? byLinePacks_.into(pack) : 0;
    int const column = (pack - line * linePacks_) * P::kLanes;
    return {line * width_ + column, min(P::kLanes, width_ - column)};
  }

  // As bits, so that nothing waits for the load. Lanes past the pack's places hold anything.
  __device__ uint4 packAt(int pack) const {
    int64_t const first = int64_t{pack} * P::kLanes;
    if (reinterpret_cast<uintptr_t>(data_) % sizeof(P) == 0 && first + P::kLanes <= stride_) {
      return __ldg(reinterpret_cast<uint4 const*>(data_) + pack);
    }
    return laneByLane(data_ + first, placesOf(pack).count);
  }

  __device__ static P valuesOf(uint4 bits) {
    P values;
    memcpy(&values, &bits, sizeof(P));
    return values;
  }

 private:
  __device__ __noinline__ static uint4 laneByLane(T const* first, int count) {
    P values;
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane) values.lane[lane] = first[min(lane, count - 1)];
    uint4 bits;
    memcpy(&bits, &values, sizeof(P));
    return bits;
  }

  T const* data_;
  int width_, linePacks_, packs_, padding_;
  int64_t stride_;
  Divisor byWidth_, byLinePacks_;
};

}  // namespace trtsurgeon::kernels
