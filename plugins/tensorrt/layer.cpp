#include "tensorrt/layer.h"

namespace trtsurgeon {

FieldList::FieldList(OpType const& type) {
  AttributeTable table;
  auto const op = type.make();
  op->declare(table);
  for (auto const& entry : table.entries()) fields_.push_back({entry.name, nullptr, entry.type, 1});
  collection_ = {static_cast<int32_t>(fields_.size()), fields_.data()};
}

FieldList::FieldList(Fields const& fields) {
  for (Field const& field : fields) {
    fields_.push_back({field.name.c_str(), field.values.data(), field.type,
                       static_cast<int32_t>(field.values.size())});
  }
  collection_ = {static_cast<int32_t>(fields_.size()), fields_.data()};
}

Fields copyFields(abi::FieldCollection const* collection) {
  require(collection && collection->count >= 0 && (collection->fields || collection->count == 0),
          "the list of attributes is damaged");
  Fields fields;
  for (auto const& field : std::span(collection->fields, collection->count)) {
    fields.push_back(copyField(field.name, field.type, field.data, field.length));
  }
  return fields;
}

Layer::Layer(OpType const& type, char const* name, Fields fields)
    : type_(type),
      name_(name ? name : ""),
      fields_(std::move(fields)),
      fieldList_(fields_),
      op_(type.make()) {
  AttributeTable table;
  op_->declare(table);
  table.assign(fields_);
  op_->checkAttributes();
}

void Layer::checkInputCount(size_t count) const {
  require(static_cast<int>(count) == op_->inputCount(), "it takes ", op_->inputCount(),
          " inputs, not ", count);
}

void Layer::checkInputs(Tensors const& inputs) const {
  checkInputCount(inputs.size());
  op_->checkShapes(inputs);
}

DataType Layer::outputType(int output, DataType const* inputs, int inputCount) const {
  checkInputCount(inputCount);
  require(output >= 0 && output < op_->outputCount(), "it has no output ", output);
  return op_->outputType(output, {inputs, static_cast<size_t>(inputCount)});
}

bool Layer::acceptsLast(Tensors const& tensors, int inputCount) const {
  checkInputCount(inputCount);
  return !tensors.empty() && op_->acceptsLast(tensors);
}

size_t Layer::workspaceBytes(Tensors const& largestInputs) const {
  checkInputCount(largestInputs.size());
  return op_->workspaceBytes(largestInputs);
}

void Layer::launch(Launch const& launch) const {
  op_->checkShapes(launch.inputs);
  cudaGetLastError();  // drops the error that a spoilt capture of an earlier call has left
  requireSuccess(op_->launch(launch));
}

}  // namespace trtsurgeon
