#pragma once

#include "api/Json.h"
#include "api/Occupancy.h"
#include "api/jit/Aliasing.h"
#include "api/jit/KernelBuilder.h"

namespace heddle::api {

/// Such as "M=64 N=32".
std::string describeSizes(const plan::Bindings &sizes);

/// Those of `values` that are sizes.
plan::Bindings sizesAmong(const plan::Bindings &values, const plan::Signature &signature);

/// What a call would run: its launches, their instructions and resources, and the compiler's
/// reasons.
class Explanation {
public:
  /// If the builder requires fast code, this throws `Error` for whatever makes it slow.
  Explanation(KernelBuilder &builder, const plan::Bindings &example,
              const std::vector<plan::InPlace> &inPlace, const Aliasing *aliasing = nullptr);

  Json json() const;
  std::string text() const;

private:
  struct Launch {
    compiler::LaunchReport report;
    plan::Launch plan;
    std::int64_t clusters;
    /// The PTX instructions that tell how it moves and multiplies data, and how often each stands.
    std::map<std::string, int> instructions;
    /// Absent without `ptxas`.
    std::optional<compiler::EntryResources> resources;
    Occupancy occupancy;
  };

  std::string kernel, arch, configuration, origin;
  plan::Bindings sizes;
  /// Sizes that were not given, for which the compiler took large values.
  std::vector<std::string> assumed;
  std::int64_t workspaceBytes;
  std::vector<Launch> launches;
};

} // namespace heddle::api
