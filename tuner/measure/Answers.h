#pragma once

#include "compiler/reference/Verify.h"
#include "tuner/measure/Snapshot.h"

namespace heddle::tuner {

/// The reference evaluator on a snapshot. It computes each result from the inputs and from what the
/// baseline's earlier launches stored, and gives nothing if it is stopped first.
class Answers {
public:
  Answers(const frontend::Program &program, const Snapshot &snapshot,
          const reference::Options &options, std::function<bool()> shouldStop);

  /// Starts afresh, so it also serves once another baseline has been adopted.
  std::optional<reference::Expectation> sample(const std::string &name, std::int64_t points);
  std::optional<reference::Estimate> at(const std::string &name, std::int64_t position);

private:
  reference::Evaluator evaluator;
  std::vector<TensorView> sources;
  /// The result whose sources the evaluator has.
  std::string latest;
};

} // namespace heddle::tuner
