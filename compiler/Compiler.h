#pragma once

#include "compiler/analysis/Options.h"
#include "compiler/mapping/Fingerprint.h"
#include "compiler/mapping/Report.h"
#include "compiler/mapping/Schedule.h"
#include "compiler/reference/StoredValue.h"
#include "runtime/plan/Plan.h"

/// The compiler's face. It shows no MLIR, throws `Error`, and may be called from many threads.
namespace heddle::compiler {

struct Request {
  const frontend::Program &program;
  Target target;
  Options options;
  /// Sizes and integer scalars to compile in.
  plan::Bindings fixed;
  /// A call that the code must serve and be fast on: sizes, integer scalars, strides, addresses.
  /// What is missing is taken to be large, dense and aligned. Whatever the code comes to rely on
  /// is recorded in the variant's guards.
  plan::Bindings example;
  /// Adds a last variant that serves any strides and alignment, for use ahead of time.
  bool withFallback = false;
  /// `key=value` fields between spaces; those left out take the best guess. With several launches
  /// a field applies to the products, or to all if there is none; `2.key=value` is for the second.
  std::string configuration;
};

struct Compiled {
  plan::Plan plan;
  /// One module, with the entries of all variants.
  std::string ptx;
  /// One for each launch of the first variant.
  std::vector<LaunchReport> launches;
  /// The request's example with nothing missing, and a configuration that gives this code again.
  plan::Bindings example;
  std::string configuration;
};

enum class Level : std::uint8_t { Expr, Mapping, Tile, Llvm };

struct Candidate {
  /// Every field of one launch's schedule. Those of different launches can be joined by a space.
  std::string configuration;
  double predictedSeconds = 0;
};

/// A program cut into launches, which are counted from 0. No configuration changes that, so one
/// plan serves a whole search. It refers to the request's program, and ignores its configuration.
class PlannedProgram {
public:
  explicit PlannedProgram(const Request &request);
  ~PlannedProgram();

  /// Like launches with the same schedule share an entry, and the others compile in parallel.
  Compiled compile(const Configuration &configuration) const;
  /// The code that `compile` gives for each of some like launches, with its place in the program's
  /// workspace. All have the same PTX. The fields are for those alone, and so have no numbers.
  std::vector<Compiled> compileAlike(std::span<const std::size_t> launches,
                                     const Configuration &fields) const;
  /// Of the first variant, as text.
  std::string print(Level level, const Configuration &configuration) const;

  /// For each launch, the legal schedules that agree with the configuration, best guess first.
  std::vector<std::vector<Candidate>> candidates(const Configuration &configuration) const;
  /// For each launch, the first that is like it and gets the same fields from the configuration.
  std::vector<std::size_t> firstAlike(const Configuration &configuration) const;
  /// Whether the launch has a legal schedule with these fields, which have no numbers.
  bool accepts(std::size_t launch, const Configuration &fields) const;
  std::vector<Fingerprint> fingerprints() const;
  /// In the order in which they are complete.
  std::vector<StoredValue> storedValues() const;

private:
  struct State;
  std::unique_ptr<State> state;
};

inline Compiled compile(const Request &request) {
  return PlannedProgram(request).compile(Configuration(request.configuration));
}

/// Changes whenever the compiler's sources do.
std::string_view buildId();
std::string_view llvmVersion();

} // namespace heddle::compiler
