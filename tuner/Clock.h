#pragma once

#include <chrono>

namespace heddle::tuner {

inline double steadySeconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

} // namespace heddle::tuner
