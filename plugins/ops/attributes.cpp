#include "ops/attributes.h"

#include <algorithm>

namespace trtsurgeon {

void AttributeTable::assign(Fields const& fields) const {
  for (Field const& field : fields) {
    auto const entry = std::ranges::find_if(
        entries_, [&](Entry const& known) { return field.name == known.name; });
    require(entry != entries_.end(), "attribute ", field.name, " is unknown");
    require(field.type == entry->type, "attribute ", field.name, " must hold ",
            entry->type == FieldType::Float32 ? "floats" : "integers");
    entry->assign(field);
  }
  for (Entry const& entry : entries_) {
    auto const times = std::ranges::count(fields, entry.name, &Field::name);
    require(times == 1, "attribute ", entry.name, times == 0 ? " is missing" : " is repeated");
  }
}

}  // namespace trtsurgeon
