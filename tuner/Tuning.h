#pragma once

#include "tuner/cache/Cache.h"

/// What goes into a search and what comes out of it.
namespace heddle::tuner {

struct Progress {
  enum class Phase : std::uint8_t { Preparing, Searching, Finals };
  Phase phase = Phase::Preparing;
  double elapsedSeconds = 0;
  /// From 0 to 1: of the budget or of the candidates, whichever runs out first.
  double fraction = 0;
  int tried = 0, failed = 0, legal = 0;
  /// Empty and 0 until the default has been timed.
  std::string bestConfiguration;
  double bestSeconds = 0, defaultSeconds = 0;
};

struct TuneOptions {
  double budgetSeconds = 10;
  Objective objective = Objective::Time;
  /// Tries every legal configuration, however long it takes.
  bool isExhaustive = false;
  /// Searches afresh, whatever the cache knows of this case.
  bool ignoresCache = false;
  /// Threads that compile; 0 for one on each core.
  int jobs = 0;
  /// Both are called on the caller's thread, many times a second. Once `isCancelled` returns true
  /// the search stores the best so far and returns.
  std::function<void(const Progress &)> onProgress;
  std::function<bool()> isCancelled;
};

struct TuneResult {
  enum class Ending : std::uint8_t { CacheHit, Exhausted, OutOfBudget, Cancelled };
  Ending ending = Ending::Exhausted;
  CaseKey key;
  /// Its `seconds` is 0 if the search was cancelled before anything was timed.
  Tuned best;
  std::string defaultConfiguration;
  /// In order; the first `resumed` of them come from earlier runs.
  std::vector<Measurement> measurements;
  int resumed = 0, failed = 0;
  double elapsedSeconds = 0;
  bool isStored = false;
  /// The outputs and temporaries that the reference evaluator could not check.
  std::vector<std::string> unverified;
  /// What a person should know, such as that the reference was too slow to consult.
  std::vector<std::string> notes;

  /// The whole program's work on one call, and the card's ceilings for it in one second.
  double operations = 0, bytes = 0, peakOperations = 0, peakBytes = 0;
};

struct Timing {
  /// For one call: the median of the rounds, and their extremes.
  double seconds = 0, fastest = 0, slowest = 0;
  /// 0 unless energy was measured.
  double joules = 0;
};

} // namespace heddle::tuner
