#pragma once

#include "runtime/plan/Plan.h"

namespace heddle::compiler {

struct Options {
  bool fastAccum = false;
  bool deterministic = false;
  bool requireFast = false;
  /// The inputs that calls will overwrite.
  std::vector<plan::InPlace> inPlace;
  /// Those of them that are copied first, since no order of launches reads them in time.
  std::set<std::string> copied;
  /// The caller has chosen a product's schedule, which must also serve a call with one row.
  bool keepsProducts = false;
};

} // namespace heddle::compiler
