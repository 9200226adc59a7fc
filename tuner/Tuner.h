#pragma once

#include "compiler/assembler/Assembler.h"
#include "tuner/Tuning.h"

namespace heddle::runtime {
struct Driver;
}

/// The tuner's face. It throws `Error`, also when the driver is the emulator's, which has no clock.
namespace heddle::tuner {

/// A real call, whose inputs are copied and whose tensors are never written.
struct Call {
  /// Its `example` holds every size, integer scalar, stride and device address of the call (outputs
  /// need none). Fields in its `configuration` are kept; the search is over the others.
  const compiler::Request &request;
  /// The floating-point scalars.
  std::map<std::string, double> reals;
  /// The tensors' context must be current, and the work that fills them finished.
  const runtime::Driver &driver;
  /// The driver's name for the GPU, as given to `caseOf`.
  std::string card;
  /// What makes the candidates' cubins, and for which architecture. Without one the driver does.
  std::optional<compiler::Assembler> assembler;
  std::string cubinArch;
};

/// Finds the fastest configuration for the call and stores it in `cache`.
TuneResult tune(const Call &call, Cache &cache, const TuneOptions &options);

/// Times a kernel as the search times its finalists: on a heated card, in graph replays, with
/// buffers that rotate through twice the L2. Takes about `seconds`.
Timing bench(const Call &call, const Binary &binary, double seconds = 1,
             Objective objective = Objective::Time);

} // namespace heddle::tuner
