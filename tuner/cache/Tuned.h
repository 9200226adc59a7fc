#pragma once

#include "tuner/cache/Keys.h"

namespace heddle::tuner {

/// The best configuration known for a case.
struct Tuned {
  std::string configuration;
  Objective objective = Objective::Time;
  /// The exact sizes at which it was measured, as in "M=1000 N=4096".
  std::string sizes;
  /// For one call, of the winner and of the default. Joules are 0 unless energy was measured.
  double seconds = 0, defaultSeconds = 0, joules = 0, defaultJoules = 0;
  int candidatesTried = 0, candidatesLegal = 0;
  /// The largest budget that a search has used up, so 0 if all were interrupted.
  double budgetSeconds = 0;
  /// What it was measured for, from `describeLaunches`. Empty in a launch's own case, and in the
  /// results of version 1.
  std::string launches;

  /// The winner's time or energy over the default's.
  double relative() const {
    return objective == Objective::Energy ? joules / defaultJoules : seconds / defaultSeconds;
  }

  /// Whether it was found for these launches, in this order, at any sizes.
  bool isMeasuredFor(const std::vector<CaseKey> &keys) const;
  /// For each of these launches, the fields that were measured for an equal one, if any.
  std::vector<compiler::Configuration> fieldsFor(const std::vector<CaseKey> &keys) const;
};

/// A line for each launch's case. A result keeps this, since its fields number the launches, and
/// other sizes or another release may cut the program differently.
std::string describeLaunches(const std::vector<CaseKey> &keys);

} // namespace heddle::tuner
