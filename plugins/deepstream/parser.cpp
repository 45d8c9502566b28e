// Turns one frame's outputs of an --add-nms engine into nvinfer's objects.
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <string>

#include "deepstream/abi.h"

namespace trtsurgeon::deepstream {
namespace {

using Layers = std::vector<Layer>;

Layer const& findLayer(Layers const& layers, std::string const& name) {
  for (Layer const& layer : layers) {
    if (layer.name == name) return layer;
  }
  throw std::runtime_error("the engine has no output " + name);
}

float valueAt(Layer const& layer, uint32_t index) {
  if (index < layer.dims.count) {
    switch (layer.type) {
      case DataType::Float: return static_cast<float const*>(layer.data)[index];
      case DataType::Half: return __half2float(static_cast<__half const*>(layer.data)[index]);
      case DataType::Int32:
        return static_cast<float>(static_cast<int32_t const*>(layer.data)[index]);
    }
  }
  throw std::runtime_error(std::string(layer.name) + " has another type or shape");
}

template <class Object>
void parse(Layers const& layers, Network const& network, Settings const& settings,
           bool isNormalized, std::vector<Object>& objects) {
  Layer const& boxes = findLayer(layers, "detection_boxes");
  Layer const& scores = findLayer(layers, "detection_scores");
  Layer const& classes = findLayer(layers, "detection_classes");
  float const count = valueAt(findLayer(layers, "num_detections"), 0);
  for (uint32_t row = 0; row < count; ++row) {
    float const score = valueAt(scores, row), label = valueAt(classes, row);
    if (!(label >= 0 && label < settings.classes)) continue;
    auto const classId = static_cast<uint32_t>(label);
    if (score < settings.thresholds.at(classId)) continue;
    auto const edge = [&](uint32_t column, float side) {
      return std::clamp(valueAt(boxes, 4 * row + column) * (isNormalized ? side : 1), 0.f, side);
    };
    float const left = edge(0, network.width), width = edge(2, network.width) - left;
    float const top = edge(1, network.height), height = edge(3, network.height) - top;
    if (width > 0 && height > 0) objects.push_back({classId, left, top, width, height, score});
  }
}

template <class Object>
bool tryToParse(Layers const& layers, Network const& network, Settings const& settings,
                bool isNormalized, std::vector<Object>& objects) noexcept {
  try {
    parse(layers, network, settings, isNormalized, objects);
    return true;
  } catch (std::exception const& error) {
    std::fprintf(stderr, "trtsurgeon: %s. The parser needs an engine of `replace --add-nms`.\n",
                 error.what());
    return false;
  }
}

}  // namespace

// nvinfer gives a parser no options, so `export deepstream` chooses among these by name.
#define PARSER(name, Object, isNormalized)                                    \
  extern "C" [[gnu::visibility("default")]] bool name(                        \
      Layers const& layers, Network const& network, Settings const& settings, \
      std::vector<Object>& objects) noexcept {                                \
    return tryToParse(layers, network, settings, isNormalized, objects);      \
  }

PARSER(NvDsInferParseTrtsurgeon, Object, false)
PARSER(NvDsInferParseTrtsurgeonNormalized, Object, true)
PARSER(NvDsInferParseTrtsurgeonBefore9, ObjectBefore9, false)
PARSER(NvDsInferParseTrtsurgeonNormalizedBefore9, ObjectBefore9, true)

}  // namespace trtsurgeon::deepstream
