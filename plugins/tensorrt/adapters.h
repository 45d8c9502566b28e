// One creator for each op of the catalog, in either interface. They live as long as the process.
#pragma once

#include "ops/op.h"
#include "tensorrt/abi_v2.h"
#include "tensorrt/abi_v3.h"

namespace trtsurgeon {

std::span<abi::v2::Creator* const> creatorsV2();
std::span<abi::v3::Creator* const> creatorsV3();

// Never freed: a registry may still hold them while the process exits.
template <class Interface, class Creator>
std::span<Interface* const> creatorsOfCatalog() {
  static auto const* const creators = [] {
    auto* const all = new std::vector<Interface*>;
    for (OpType const* type : catalog()) all->push_back(new Creator(*type));
    return all;
  }();
  return *creators;
}

}  // namespace trtsurgeon
