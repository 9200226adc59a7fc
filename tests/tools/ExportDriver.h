#pragma once

#include "runtime/driver/Driver.h"

/// Makes a library a libcuda.so.1. Each symbol resolves, when it is looked up, to that entry of the
/// table that the library's own `standIn()` gives.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define EXPORT_FROM_STAND_IN(name)                                                                 \
  extern "C" decltype(&name) name##Resolver() { return standIn().name; }                           \
  extern "C" __attribute__((visibility("default"), ifunc(#name "Resolver"))) decltype(name) name;
// NOLINTEND(bugprone-macro-parentheses)
