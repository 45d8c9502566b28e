#include "ops/op.h"

namespace trtsurgeon {
namespace {

std::vector<OpType const*>& entries() {
  static std::vector<OpType const*> all;
  return all;
}

}  // namespace

CatalogEntry::CatalogEntry(OpType type) : OpType(type) { entries().push_back(this); }

std::span<OpType const* const> catalog() { return entries(); }

}  // namespace trtsurgeon
