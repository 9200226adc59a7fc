#include "tests/runtime/Allocations.h"

#include <cstdlib>
#include <new>

namespace {
thread_local std::size_t allocations = 0;
}

std::size_t heddle::allocationCount() { return allocations; }

#pragma GCC visibility push(default)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)

// A sanitizer brings its own `operator new`, and calls this for each allocation.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void __sanitizer_malloc_hook(const volatile void *, std::size_t) { ++allocations; }

#else

void *operator new(std::size_t bytes, const std::nothrow_t &) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
void *operator new(std::size_t bytes) {
  if (void *memory = operator new(bytes, std::nothrow))
    return memory;
  throw std::bad_alloc();
}
void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, std::size_t) noexcept { std::free(memory); }

#endif
#pragma GCC visibility pop
