#pragma once

#include "compiler/Target.h"
#include "compiler/frontend/Program.h"
#include "runtime/plan/Plan.h"

/// The compiler's face. It shows no MLIR, throws `Error`, and may be called from many threads.
namespace heddle::compiler {

struct Options {
  bool fastAccum = false;
  bool deterministic = false;
  bool requireFast = false;
};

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

/// For people: what one launch does, and why.
struct LaunchReport {
  std::string entry;
  /// Such as "product", "rows", "elementwise" or "plain".
  std::string form;
  /// The tensors whose equations it computes.
  std::vector<std::string> equations;
  /// Every field of its schedule.
  std::string configuration;
  /// Why a slower path was taken.
  std::vector<std::string> notes;
  /// On the example: arithmetic operations, the fewest bytes to move, and the ceiling for those
  /// operations in one second.
  double operations = 0, bytes = 0, peakOperations = 0;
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

Compiled compile(const Request &request);

enum class Level : std::uint8_t { Expr, Tile, Llvm };

/// The IR of the first variant, as text.
std::string printIR(const Request &request, Level level);

struct Candidate {
  /// Every field of one launch's schedule. Those of different launches can be joined by a space.
  std::string configuration;
  double predictedSeconds = 0;
};

/// For each launch, the legal schedules that agree with the request, best guess first.
std::vector<std::vector<Candidate>> listCandidates(const Request &request);

/// Changes whenever the compiler's sources do.
std::string_view buildId();
std::string_view llvmVersion();

} // namespace heddle::compiler
