// An op's attributes as TensorRT hands them over and as engines store them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace trtsurgeon {

// Numbered as TensorRT numbers them.
enum class FieldType : int32_t { Float32 = 1, Int32 = 5, Int64 = 10 };

struct Field {
  std::string name;
  FieldType type;                // Float32 or Int32
  std::vector<uint32_t> values;  // the bits of each
};

using Fields = std::vector<Field>;

Field copyField(char const* name, FieldType type, void const* data, int32_t length);

// TensorRT 8 leaves the stored form to the plugin; docs/formats.md describes it.
std::vector<char> toBytes(Fields const& fields);
Fields fromBytes(std::span<char const> bytes);

}  // namespace trtsurgeon
