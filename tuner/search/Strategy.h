#pragma once

#include "tuner/search/Surrogate.h"

#include <deque>
#include <map>

/// Decides what to try next. It keeps no clock and touches no device, so recordings can drive it.
///
/// Every trial is the baseline with the schedule of one launch changed, and of those like it. So
/// each distinct launch has a search of its own, and trials go to whichever is expected to save the
/// most time.
namespace heddle::tuner {

/// For each launch, its candidates, best guess first.
using Space = std::vector<std::vector<compiler::Candidate>>;
/// For each launch, a position in its list.
using Choice = std::vector<std::size_t>;

std::string configurationOf(const Space &space, const Choice &choice);

/// The candidate that shares the most fields with `configuration`, of one launch and of each.
std::size_t nearestCandidate(const std::vector<compiler::Candidate> &candidates,
                             std::string_view configuration);
Choice nearestChoice(const Space &space, std::string_view configuration);

struct Trial {
  /// The launch is the first of those that are alike.
  std::size_t launch, candidate;
  auto operator<=>(const Trial &) const = default;
};

class Strategy {
public:
  /// The baseline counts as measured. Where launches are timed alone, `shares` has each one's part
  /// of the baseline's time.
  Strategy(const Space &space, const std::vector<std::size_t> &firstAlike, const Choice &baseline,
           const std::vector<double> &shares = {});

  /// Has this tried before any of its own choosing.
  void suggest(Trial trial) { suggestions.push_back(trial); }

  /// Never the same twice. Many may be proposed before any is reported.
  std::optional<Trial> propose();

  /// `relative` is the whole program's time over the baseline's, or nothing for a failure.
  void report(Trial trial, std::optional<double> relative);

  Choice choiceOf(Trial trial) const { return changed(baseline, trial); }
  /// The part of the baseline's time that a launch takes, together with those like it.
  double shareOf(std::size_t launch) const { return launches.at(launch).share; }
  /// The best that one trial measured, and its relative time.
  std::pair<Choice, double> bestMeasured() const;
  /// The same among the trials of one launch.
  double bestRelative(std::size_t launch) const {
    return launches.at(launch).ranking.begin()->first;
  }
  /// Whether any schedule but the baseline's has been timed.
  bool hasRival(std::size_t launch) const { return launches.at(launch).ranking.size() > 1; }
  /// The best of each launch together, then the runners-up worth timing again; not the baseline.
  std::vector<Choice> finalists(std::size_t limit) const;

private:
  enum class Status : std::uint8_t { Untried, Pending, Reported };
  struct Launch {
    Surrogate surrogate;
    double share;
    std::vector<Status> status;
    std::vector<std::size_t> pending;
    /// Relative times and their candidates, the best first.
    std::multimap<double, std::size_t> ranking;
    /// The baseline's cost on the surrogate's scale.
    double origin;

    double logCost(double relative) const;
    double expectedSaving(std::size_t candidate) const;
  };

  Choice changed(Choice choice, Trial trial) const;

  std::vector<std::size_t> firstAlike;
  Choice baseline;
  /// The distinct ones.
  std::map<std::size_t, Launch> launches;
  std::deque<Trial> suggestions;
};

} // namespace heddle::tuner
