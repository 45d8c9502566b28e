// The one place where an op names its attributes, their ranges and the members that receive them.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <type_traits>

#include "ops/fields.h"
#include "ops/require.h"

namespace trtsurgeon {

template <class T>
struct Range {
  T least;
  T most;
};

constexpr Range<int> kFlag{0, 1};
constexpr Range<float> kFinite{std::numeric_limits<float>::lowest(),
                               std::numeric_limits<float>::max()};
constexpr Range<float> kAnyNumber{-INFINITY, INFINITY};

class AttributeTable {
 public:
  struct Entry {
    char const* name;
    FieldType type;
    std::function<void(Field const&)> assign;
  };

  template <class T>
    requires std::is_arithmetic_v<T>
  void add(char const* name, T& target, Range<T> range) {
    addValues(name, range, {1, 1}, [&target](std::vector<T> values) { target = values[0]; });
  }

  template <class T, size_t N>
  void add(char const* name, std::array<T, N>& target, Range<T> range) {
    addValues(name, range, {N, N}, [&target](std::vector<T> values) {
      std::copy(values.begin(), values.end(), target.begin());
    });
  }

  template <class T>
  void add(char const* name, std::vector<T>& target, Range<T> range, Range<size_t> length) {
    addValues(name, range, length, [&target](std::vector<T> values) { target = values; });
  }

  // Any number of any integers, which `read` checks.
  void addWords(char const* name, std::function<void(std::vector<int> const&)> read) {
    addValues(name, Range<int>{INT32_MIN, INT32_MAX}, {0, SIZE_MAX}, read);
  }

  std::vector<Entry> const& entries() const { return entries_; }

  // Every attribute must be there once, and nothing else.
  void assign(Fields const& fields) const;

 private:
  template <class T, class Store>
  void addValues(char const* name, Range<T> range, Range<size_t> length, Store store) {
    auto const assign = [=](Field const& field) {
      size_t const count = field.values.size();
      require(count >= length.least && count <= length.most, "attribute ", name, " has ", count,
              " values, not ", length.least, " to ", length.most);
      std::vector<T> values;
      for (uint32_t const bits : field.values) {
        T const value = values.emplace_back(std::bit_cast<T>(bits));
        require(value >= range.least && value <= range.most, "attribute ", name, " is ", value,
                ", outside ", range.least, " to ", range.most);
      }
      store(std::move(values));
    };
    entries_.push_back(
        {name, std::is_same_v<T, float> ? FieldType::Float32 : FieldType::Int32, assign});
  }

  std::vector<Entry> entries_;
};

}  // namespace trtsurgeon
