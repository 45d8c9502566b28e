#include "ops/fields.h"

#include <cstring>
#include <utility>

#include "ops/require.h"

namespace trtsurgeon {
namespace {

constexpr uint32_t kMagic = 0x47525553;  // "SURG"
constexpr uint32_t kStoredVersion = 1;
constexpr int32_t kMaxFieldLength = 1 << 20;

class Reader {
 public:
  explicit Reader(std::span<char const> bytes) : rest_(bytes) {}

  std::span<char const> take(size_t count) {
    require(count <= rest_.size(), "the stored attributes are cut short");
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }

  uint32_t word() {
    uint32_t value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  bool done() const { return rest_.empty(); }

 private:
  std::span<char const> rest_;
};

}  // namespace

Field copyField(char const* name, FieldType type, void const* data, int32_t length) {
  require(name != nullptr, "an attribute has no name");
  require(length >= 0 && length <= kMaxFieldLength, "attribute ", name, " has a length of ",
          length);
  require(data != nullptr || length == 0, "attribute ", name, " has no data");
  require(type == FieldType::Float32 || type == FieldType::Int32 || type == FieldType::Int64,
          "attribute ", name, " holds neither integers nor 32-bit floats");
  bool const wide = type == FieldType::Int64;
  Field field{name, wide ? FieldType::Int32 : type, std::vector<uint32_t>(length)};
  auto const* const bytes = static_cast<char const*>(data);
  for (int32_t i = 0; i < length; ++i) {
    if (wide) {
      int64_t value;
      std::memcpy(&value, bytes + i * sizeof value, sizeof value);
      require(std::in_range<int32_t>(value), "attribute ", name, " does not fit 32 bits");
      field.values[i] = static_cast<uint32_t>(value);
    } else {
      std::memcpy(&field.values[i], bytes + i * sizeof(uint32_t), sizeof(uint32_t));
    }
  }
  return field;
}

std::vector<char> toBytes(Fields const& fields) {
  std::vector<char> bytes;
  auto const putWord = [&](size_t value) {
    for (int shift = 0; shift < 32; shift += 8) bytes.push_back(static_cast<char>(value >> shift));
  };
  putWord(kMagic);
  putWord(kStoredVersion);
  putWord(fields.size());
  for (Field const& field : fields) {
    putWord(field.name.size());
    bytes.insert(bytes.end(), field.name.begin(), field.name.end());
    putWord(static_cast<size_t>(field.type));
    putWord(field.values.size());
    for (uint32_t const value : field.values) putWord(value);
  }
  return bytes;
}

Fields fromBytes(std::span<char const> bytes) {
  Reader reader(bytes);
  require(reader.word() == kMagic, "the stored attributes are not trtsurgeon's");
  uint32_t const version = reader.word();
  require(version == kStoredVersion, "the attributes are stored in version ", version,
          "; load the library that built this engine");
  Fields fields;
  for (uint32_t count = reader.word(); count > 0; --count) {
    auto const letters = reader.take(reader.word());
    std::string const name(letters.begin(), letters.end());
    require(name.find('\0') == std::string::npos, "the name of a stored attribute is damaged");
    auto const type = static_cast<FieldType>(reader.word());
    require(type != FieldType::Int64, "attribute ", name,
            " is stored in a type that we never write");
    uint32_t const length = reader.word();
    auto const values = reader.take(size_t{length} * sizeof(uint32_t));
    fields.push_back(copyField(name.c_str(), type, values.data(), static_cast<int32_t>(length)));
  }
  require(reader.done(), "bytes follow the stored attributes");
  return fields;
}

}  // namespace trtsurgeon
