#include "kernels/best_of_rows.cuh"

namespace trtsurgeon::kernels {
namespace {

template <class T>
struct PlainRows {
  static constexpr bool kIntegers = std::is_integral_v<T>;
  StoredRows<T, false> stored;
  int const* mask;
  int length;
  bool largest;

  struct Fetched {
    T value;
    int present;
  };

  __device__ PlainRows ofRow(int row) const {
    PlainRows copy = *this;
    copy.stored.skipRows(row);
    if (mask) copy.mask += int64_t{row} * length;
    return copy;
  }

  __device__ int placeOf(int index) const { return index; }

  __device__ Fetched fetch(int index) const { return {stored.at(index), mask ? mask[index] : 1}; }

  __device__ Key key(Fetched fetched, int index) const {
    if (!fetched.present) return kNoKey;
    if constexpr (kIntegers) return keyFromRank(fetched.value ^ integerFlips(), index);
    return makeKey(merit(fetched.value), index);
  }

  __device__ float merit(T value) const { return static_cast<float>(value) * (largest ? 1 : -1); }

  __device__ float leastMerit(Key key) const {
    if constexpr (kIntegers) return merit(key >> 32 ^ integerFlips());
    return scoreOf(key);
  }

  // They turn an int32 into its rank, and back.
  __device__ unsigned integerFlips() const { return largest ? 0x7fffffffu : 0x80000000u; }
};

template <class T>
cudaError_t launch(TopK const& problem, TopKOutputs outputs, void* workspace, cudaStream_t stream) {
  int const length = problem.shape.length;
  PlainRows<T> const rows{{problem.values.data, length}, problem.mask, length, problem.largest};
  best_of_rows::Lists<PlainRows<T>, 1> const list{{{rows, problem.shape, outputs}}, 1};
  return best_of_rows::launch(list, workspace, stream);
}

}  // namespace

size_t topKWorkspace(TopKShape const& shape) { return best_of_rows::workspaceBytes(shape); }

cudaError_t topK(TopK const& problem, TopKOutputs outputs, void* workspace, cudaStream_t stream) {
  bool const half = problem.values.precision == Precision::Half;
  auto const typed = problem.integers ? launch<int> : half ? launch<__half> : launch<float>;
  return typed(problem, outputs, workspace, stream);
}

}  // namespace trtsurgeon::kernels
