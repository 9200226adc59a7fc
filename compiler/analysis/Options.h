#pragma once

namespace heddle::compiler {

struct Options {
  bool fastAccum = false;
  bool deterministic = false;
  bool requireFast = false;
};

} // namespace heddle::compiler
