#pragma once

#include <stdexcept>

namespace heddle {

/// A fault in a program, its data or the device. `what()` is a complete message for a person.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

} // namespace heddle
