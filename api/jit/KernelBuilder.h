#pragma once

#include "api/jit/Platform.h"
#include "compiler/Compiler.h"
#include "tuner/cache/Cache.h"

#include <atomic>
#include <mutex>

namespace heddle::api {

/// Past the limit of the language, which the parser reports, but short of all memory.
constexpr std::uint64_t sourceReadLimit = 64 << 20;

frontend::Program readProgram(const std::string &path, const std::string &kernel);

/// How kernels assembled by `assembler` are filed in the cache.
tuner::Toolchain toolchainOf(const std::optional<compiler::Assembler> &assembler);

struct Build {
  compiler::Compiled compiled;
  /// Where its configuration came from: "pinned", "tuned", "shared" or "default".
  std::string_view origin;
};

/// Makes code for a program, with whatever the cache knows: the best configuration for the case
/// and, better still, the finished cubin. Any number of threads may use one.
class KernelBuilder {
public:
  KernelBuilder(frontend::Program program, Options options);

  const frontend::Program program;
  const Options options;
  const plan::Bindings fixed;
  tuner::Cache cache;
  std::atomic<std::int64_t> compiles = 0, cacheHits = 0;

  /// With the pinned configuration, and not the tuned one.
  compiler::Request requestFor(const Platform &platform, plan::Bindings example,
                               std::vector<plan::InPlace> inPlace) const;

  using Use = std::function<void(const compiler::PlannedProgram &, const std::string &)>;
  /// Plans the request, and calls `use` with the best configuration that is known for its launches.
  /// Returns that configuration's origin.
  std::string_view withBestConfiguration(const Platform &platform, const compiler::Request &request,
                                         const Use &use);

  Build compile(const Platform &platform, const compiler::Request &request);

  /// Code that the platform can load and that serves `example`: from the cache, or compiled and
  /// stored.
  tuner::Binary obtain(const Platform &platform, plan::Bindings example,
                       std::vector<plan::InPlace> inPlace);
  tuner::Binary assemble(const Platform &platform, compiler::Compiled compiled) const;
  /// Also adds spills to the reports, which may refuse the code if a fast form is required.
  compiler::Assembly assemble(const compiler::Assembler &assembler, std::string_view arch,
                              compiler::Compiled &compiled) const;

  /// The legal configurations, each for all launches, best guess first.
  std::vector<std::string> configurations(const Platform &platform, plan::Bindings example,
                                          std::vector<plan::InPlace> inPlace) const;

  /// Keeps a search's result, so that it serves even if the cache could not store it.
  void remember(const tuner::CaseKey &key, const tuner::Tuned &tuned);

private:
  std::optional<tuner::Tuned> findTuned(const tuner::CaseKey &key);

  std::mutex mutex;
  std::map<std::string, tuner::Tuned> remembered;
};

} // namespace heddle::api
