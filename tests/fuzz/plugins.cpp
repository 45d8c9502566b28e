// Damages valid attributes and shapes, and hands them to the parsers and to the ops' own checks.
// tests/plugins/test_fuzzed_plugins.py builds it with sanitizers.
//
// Each line of standard input is an op's name, its stored attributes in hex, and then each input's
// rank and lengths. The one argument is the number of rounds for each line.
#include <algorithm>
#include <cstring>
#include <deque>
#include <iostream>
#include <optional>
#include <random>
#include <sstream>

#include "chain/order.h"
#include "chain/pairs.h"
#include "tensorrt/layer.h"

namespace trtsurgeon {
namespace {

using Bytes = std::vector<char>;
using Lengths = std::vector<int64_t>;

std::mt19937 generator(0);

size_t below(size_t limit) { return generator() % limit; }

template <class T>
T oneOf(std::initializer_list<T> choices) {
  return choices.begin()[below(choices.size())];
}

// Counts, flags, the ends of ranges, and the bits of infinity and NaN.
uint32_t oddWord() {
  return oneOf<uint32_t>({8,          0,          1,
                          2,          3,          5,
                          10,         16,         17,
                          64,         4096,       4097,
                          1 << 14,    1 << 24,    1 << 30,
                          0x7f800000, 0x7fc00000, 0x7fffffff,
                          0x80000000, 0xffffffff, static_cast<uint32_t>(generator())});
}

void expect(bool holds, char const* what) {
  if (holds) return;
  std::cerr << "Not so: " << what << std::endl;
  std::abort();
}

Fields fromDamagedBytes(Bytes bytes) {
  for (size_t changes = 1 + below(2); changes > 0 && bytes.size() > 4; --changes) {
    auto const place = bytes.begin() + below(bytes.size() - 3);
    uint32_t const word = oddWord();
    switch (below(6)) {
      case 0: *place ^= 1 << below(8); break;
      case 1: bytes.erase(place, bytes.end()); break;
      case 2: bytes.erase(place); break;
      case 3: bytes.insert(place, 1 + below(8), static_cast<char>(word)); break;
      default: std::memcpy(&*place, &word, sizeof word);
    }
  }
  Bytes const exact(bytes);  // with no spare capacity to hide a read beyond the end
  Fields fields = fromBytes(exact);
  expect(toBytes(fields) == exact, "bytes that are accepted are written back the same");
  return fields;
}

Fields fromDamagedList(Fields fields) {
  if (fields.empty() || below(20) == 0) fields.push_back({"alpha", FieldType::Float32, {0}});
  size_t const index = below(fields.size());
  auto& values = fields[index].values;
  if (below(4) == 0) values.resize(oneOf<size_t>({0, 1, 2, 8, 9, 16, 17, 4097}), values[0]);
  if (!values.empty()) values[below(values.size())] = oddWord();

  FieldList const whole(fields);
  std::vector list(whole.get()->fields, whole.get()->fields + whole.get()->count);
  abi::PluginField& field = list[index];
  Lengths wide(values.begin(), values.end());
  switch (below(16)) {
    case 0: field.name = nullptr; break;
    case 1: field.data = nullptr; break;
    case 2: field.length = oneOf({-1, INT32_MIN, (1 << 20) + 1, INT32_MAX}); break;
    case 3: field.type = static_cast<FieldType>(below(10)); break;
    case 4: field = {field.name, wide.data(), FieldType::Int64, field.length}; break;
    case 5: list.push_back(abi::PluginField(field)); break;
    case 6: list.erase(list.begin() + index); break;
  }
  abi::FieldCollection const collection{below(50) ? static_cast<int32_t>(list.size()) : -1,
                                        below(50) ? list.data() : nullptr};
  return copyFields(below(50) ? &collection : nullptr);
}

// TensorRT's expression builder, for lengths that are numbers or unknown.
class Calculator final : public abi::ExprBuilder<int64_t> {
  struct Number final : abi::DimensionExpr<int64_t> {
    std::optional<int64_t> value;
    abi::Handle<abi::DimensionExpr<int64_t>> handle{nullptr, this};
    bool isConstant() const override { return value.has_value(); }
    int64_t getConstantValue() const override { return *value; }
  };
  std::deque<Number> numbers_;

  static std::optional<int64_t> valueOf(Expression expression) {
    auto const* const handle = static_cast<decltype(Number::handle) const*>(expression);
    return static_cast<Number const*>(handle->implementation)->value;
  }

 public:
  Expression unknown() { return &numbers_.emplace_back().handle; }
  Expression constant(int64_t value) override {
    Expression const expression = unknown();
    numbers_.back().value = value;
    return expression;
  }
  Expression operation(Arithmetic operation, Expression left, Expression right) override {
    valueOf(left);  // a dangling operand trips the sanitizer
    bool const divides = operation == Arithmetic::FloorDiv || operation == Arithmetic::CeilDiv;
    expect(!divides || valueOf(right).value_or(1) > 0, "lengths are divided by positive numbers");
    return unknown();
  }
  Expression declareSizeTensor(int32_t, Expression, Expression) override { return unknown(); }
};

std::vector<Lengths> damagedShapes(std::vector<Lengths> shapes) {
  for (size_t changes = below(3); changes > 0 && !shapes.empty(); --changes) {
    Lengths& shape = shapes[below(shapes.size())];
    switch (below(8)) {
      case 0: shape.resize(below(abi::kMaxRank + 1), 1); break;
      case 1: shapes.resize(below(shapes.size() + 2), Lengths(shape)); break;
      default:
        if (!shape.empty()) shape[below(shape.size())] = oneOf({-1, 0, 1, 4, INT32_MAX});
    }
  }
  return shapes;
}

// All that TensorRT asks of a layer before it needs the device. Formats may be asked for first.
void askAboutShapes(Layer const& layer, std::vector<Lengths> const& shapes) {
  int const inputs = static_cast<int>(shapes.size());
  Tensors tensors;
  std::vector<DataType> types;
  for (int i = 0; i < inputs + layer.op().outputCount(); ++i) {
    types.push_back(static_cast<DataType>(below(9)));
    tensors.push_back({types.back(), static_cast<Format>(below(2) ? 0 : below(12)),
                       i < inputs ? shapes[i] : Lengths(below(abi::kMaxRank + 1), 2)});
    layer.acceptsLast(tensors, inputs);
  }
  for (int i = 0; i < layer.op().outputCount(); ++i) layer.outputType(i, types.data(), inputs);

  Calculator calculator;
  abi::Handle<abi::ExprBuilder<int64_t>> builder{nullptr, &calculator};
  std::vector<abi::DimsExprs> expressions(inputs);
  for (int i = 0; i < inputs; ++i) {
    for (int64_t const length : shapes[i]) {
      expressions[i].lengths[expressions[i].rank++] =
          length < 0 ? calculator.unknown() : calculator.constant(length);
    }
  }
  auto const outputs = layer.outputShapes(expressions.data(), inputs, builder);
  expect(std::ssize(outputs) == layer.op().outputCount(), "every output has a shape");
}

// What a context works out from a chain's plan.
void askAboutOrder(Field const& field) {
  chain::Plan const plan =
      chain::readPlan(std::vector<int>(field.values.begin(), field.values.end()));
  auto const waits = chain::waitsOf(plan);
  for (int step = 0; step < std::ssize(waits); ++step) {
    for (int const other : waits[step]) expect(other < step, "a step waits for earlier ones");
  }
  chain::tailsOf(plan, waits);
}

struct Sample {
  OpType const* type;
  Bytes stored;
  std::vector<Lengths> shapes;
};

Sample readSample(std::string const& line) {
  std::istringstream words(line);
  std::string name, hex;
  words >> name >> hex;
  auto const type = std::ranges::find(catalog(), name, &OpType::name);
  expect(type != catalog().end(), "the op is in the catalog");
  Sample sample{*type, {}, {}};
  for (size_t i = 0; i < hex.size(); i += 2) {
    sample.stored.push_back(static_cast<char>(std::stoi(hex.substr(i, 2), nullptr, 16)));
  }
  for (size_t rank; words >> rank;) {
    for (int64_t& length : sample.shapes.emplace_back(rank)) words >> length;
  }
  return sample;
}

// Any exception but the one for bad input ends the run.
bool isAccepted(Sample const& sample, Fields const& valid) try {
  size_t const way = below(3);
  Layer const layer(*sample.type, "layer",
                    way == 0   ? fromDamagedBytes(sample.stored)
                    : way == 1 ? fromDamagedList(valid)
                               : valid);
  if (std::strcmp(sample.type->name, "SurgeonChain") == 0) askAboutOrder(layer.fields()[0]);
  askAboutShapes(layer, damagedShapes(sample.shapes));
  return true;
} catch (std::invalid_argument const&) {
  return false;
}

}  // namespace
}  // namespace trtsurgeon

int main(int, char** arguments) {
  using namespace trtsurgeon;
  long const rounds = std::stol(arguments[1]);
  for (std::string line; std::getline(std::cin, line);) {
    Sample const sample = readSample(line);
    Fields const valid = fromBytes(sample.stored);
    askAboutShapes(Layer(*sample.type, "layer", valid), sample.shapes);
    long accepted = 0;
    for (long round = 0; round < rounds; ++round) accepted += isAccepted(sample, valid);
    std::cout << sample.type->name << ' ' << accepted << std::endl;
  }
}
