#pragma once

#include "tuner/cache/Cache.h"
#include "tuner/cache/Database.h"

/// The table of compiled kernels. Its rows can always be made again, so any may be dropped.
namespace heddle::tuner {

struct KernelRow {
  std::int64_t id, lastUsed;
  Binary binary;
};

/// Passes over rows that are damaged.
std::optional<KernelRow> selectKernel(Database &database, const compiler::Request &request,
                                      const Toolchain &toolchain);

/// Replaces a row with the same key and plan, and those of that key that are damaged.
void insertKernel(Database &database, const compiler::Request &request, const Toolchain &toolchain,
                  const Binary &binary, std::int64_t now);

/// Drops the least recently used until the rest fit. Returns how many went.
std::int64_t evictKernels(Database &database, std::int64_t limitBytes);

} // namespace heddle::tuner
