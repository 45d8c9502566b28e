// What nvinfer hands to a parser of detections. tests/abi_deepstream.tsv holds these to its
// headers.
#pragma once

#include <cstdint>
#include <vector>

namespace trtsurgeon::deepstream {

enum class DataType : int32_t { Float = 0, Half = 1, Int32 = 3 };

// Of one frame, without the batch axis.
struct Dims {
  uint32_t rank;
  uint32_t lengths[8];
  uint32_t count;
};

struct Layer {
  DataType type;
  Dims dims;
  int32_t binding;
  char const* name;
  void const* data;
  int32_t isInput;
};

struct Network {
  uint32_t width, height, channels;
};

// Only the start of nvinfer's, which is passed by reference.
struct Settings {
  uint32_t classes;
  std::vector<float> thresholds;  // one for each class
};

// In the network's pixels.
struct ObjectBefore9 {
  uint32_t classId;
  float left, top, width, height, score;
};

// DeepStream 9 made it longer, so a vector of one kind cannot be filled with the other.
struct Object {
  uint32_t classId;
  float left, top, width, height, score;
  float angle;
};

}  // namespace trtsurgeon::deepstream
