// Ops and parsers report bad input by throwing; the adapters turn that into a message and a status.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace trtsurgeon {

template <class... Parts>
[[noreturn]] void fail(Parts const&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

template <class... Parts>
void require(bool holds, Parts const&... parts) {
  if (!holds) fail(parts...);
}

}  // namespace trtsurgeon
