#include "ops/tensor.h"

#include <algorithm>

#include "ops/require.h"

namespace trtsurgeon {
namespace {

std::string describe(std::vector<int64_t> const& shape) {
  std::string text;
  for (int64_t const length : shape) {
    text += (text.empty() ? "" : ", ") + (length < 0 ? "?" : std::to_string(length));
  }
  return "[" + text + "]";
}

}  // namespace

int Tensor::dim(int axis) const {
  int64_t const length = dims.at(axis);
  require(length <= INT32_MAX, "an axis of ", length, " is longer than 2^31 - 1");
  return static_cast<int>(length);
}

int64_t Tensor::volume(int fromAxis) const {
  int64_t product = 1;
  for (int axis = fromAxis; axis < rank(); ++axis) product *= dims[axis];
  return product;
}

bool Tensor::hasWholePacks() const {
  return rank() == 4 && dims[1] % (type == DataType::Half ? 8 : 4) == 0;
}

bool Tensor::isFeatures() const {
  // Hwc8 pads each pixel to whole packs; Hwc does not.
  return isLinearFloats() || (type == DataType::Half && format == Format::Hwc8) ||
         (type == DataType::Float && format == Format::Hwc && hasWholePacks());
}

kernels::Floats Tensor::floats() const {
  return {data, type == DataType::Half ? kernels::Precision::Half : kernels::Precision::Single};
}

kernels::Features Tensor::features() const {
  auto const layout =
      format == Format::Linear ? kernels::Layout::Planar : kernels::Layout::ChannelsLast;
  require(layout == kernels::Layout::Planar || reinterpret_cast<uintptr_t>(data) % 16 == 0,
          "a channels-last tensor must start on a multiple of 16 bytes");
  return {floats().precision, layout, dim(0), dim(1)};
}

void requireShape(Tensor const& tensor, char const* name, std::vector<int64_t> const& shape) {
  bool const matches =
      std::equal(shape.begin(), shape.end(), tensor.dims.begin(), tensor.dims.end(),
                 [](int64_t a, int64_t b) { return a < 0 || b < 0 || a == b; });
  if (!matches) fail(name, " must be ", describe(shape), ", not ", describe(tensor.dims));
}

void requireScalar(Tensor const& tensor, char const* name) {
  requireShape(tensor, name, std::vector<int64_t>(tensor.rank(), 1));
}

}  // namespace trtsurgeon
