#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Threading.h"
#include "llvm/Support/thread.h"

#include <atomic>
#include <exception>
#include <vector>

namespace heddle::compiler {

/// Runs `work` on each number below `count`, on all cores, and then throws what the first threw. An
/// equation may be a chain of 100,000 operations, which the passes follow by recursion, so the
/// threads have large stacks.
inline void inParallel(std::size_t count, llvm::function_ref<void(std::size_t)> work) {
  constexpr unsigned stackBytes = 512 << 20;
  std::vector<std::exception_ptr> faults(count);
  std::atomic<std::size_t> next = 0;
  auto takeTurns = [&] {
    for (std::size_t number = next++; number < count; number = next++)
      try {
        work(number);
      } catch (...) {
        faults[number] = std::current_exception();
      }
  };
  std::vector<llvm::thread> threads;
  while (threads.size() <
         std::min<std::size_t>(count, llvm::hardware_concurrency().compute_thread_count()))
    threads.emplace_back(std::optional(stackBytes), takeTurns);
  for (llvm::thread &thread : threads)
    thread.join();
  for (const std::exception_ptr &fault : faults)
    if (fault)
      std::rethrow_exception(fault);
}

inline void onLargeStack(llvm::function_ref<void()> work) {
  inParallel(1, [&](std::size_t) { work(); });
}

} // namespace heddle::compiler
