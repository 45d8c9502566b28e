#include "kernels/best_of_rows.cuh"

namespace trtsurgeon::kernels {
namespace {

struct PlainRows : TopK {
  __device__ int64_t offsetOf(int row, int index) const {
    return int64_t{row} * shape.length + index;
  }

  struct Fetched {
    unsigned bits;
    int present;
  };

  __device__ Fetched fetch(int row, int index) const {
    int64_t const at = offsetOf(row, index);
    return {best_of_rows::loadBits(values, at), mask ? mask[at] : 1};
  }

  __device__ Key key(Fetched fetched, int index) const {
    if (!fetched.present) return kNoKey;
    if (integers) {
      unsigned const rising = fetched.bits ^ 0x80000000u;
      return keyFromRank(largest ? ~rising : rising, index);
    }
    float const value = best_of_rows::fromBits(values, fetched.bits);
    return makeKey(largest ? value : -value, index);
  }
};

using OneList = best_of_rows::Lists<PlainRows, 1>;

}  // namespace

size_t topKWorkspace(TopKShape const& shape) {
  return best_of_rows::workspaceBytes(OneList{{{{}, shape, {}}}, 1});
}

cudaError_t topK(TopK const& problem, TopKOutputs outputs, void* workspace, cudaStream_t stream) {
  return best_of_rows::launch(OneList{{{{problem}, problem.shape, outputs}}, 1}, workspace, stream);
}

}  // namespace trtsurgeon::kernels
