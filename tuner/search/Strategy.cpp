#include "tuner/search/Strategy.h"

#include "tuner/Fields.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace heddle::tuner {
namespace {

/// The relative error of a quick measurement.
constexpr double measurementNoise = 0.015;
/// Log costs further than this behind the best all mean "bad". Taken at face value, one kernel
/// that spills would condemn every field that it has.
constexpr double farBehind = 0.7;
/// How much worse than expected a failure counts.
constexpr double failurePenalty = 0.2;
/// A runner-up further behind than this has no chance in the finals.
constexpr double finalistMargin = 0.15;

} // namespace

std::string configurationOf(const Space &space, const Choice &choice) {
  std::vector<std::string> parts;
  for (std::size_t launch = 0; launch < space.size(); ++launch)
    parts.push_back(space[launch][choice[launch]].configuration);
  return joinWords(parts);
}

std::size_t nearestCandidate(const std::vector<compiler::Candidate> &candidates,
                             std::string_view configuration) {
  Fields wanted = parseFields(configuration);
  std::vector<int> shared(candidates.size());
  for (std::size_t c = 0; c < candidates.size(); ++c)
    for (const auto &[key, value] : parseFields(candidates[c].configuration))
      shared[c] += wanted.contains(key) && wanted[key] == value;
  return std::ranges::max_element(shared) - shared.begin();
}

Choice nearestChoice(const Space &space, std::string_view configuration) {
  Choice choice;
  for (const std::vector<compiler::Candidate> &candidates : space)
    choice.push_back(nearestCandidate(candidates, configuration));
  return choice;
}

double Strategy::Launch::logCost(double relative) const {
  return origin + std::log(std::max(1 + (relative - 1) / share, 0.05));
}

/// The expected improvement of a normal variable, as a part of the whole program's time.
double Strategy::Launch::expectedSaving(std::size_t candidate) const {
  double variance = surrogate.variance(candidate) + 1e-6;
  // A neighbour that is on its way will settle part of the question.
  double open = 1;
  for (std::size_t other : pending)
    open = std::min(open, 1 - 0.7 * std::pow(surrogate.likeness(candidate, other), 2));
  double best = logCost(ranking.begin()->first), deviation = std::sqrt(variance);
  // Far out in the tail the formula underflows, so the order is kept by a slower decay.
  double z = (best - surrogate.mean(candidate)) / deviation, near = std::max(z, -6.0);
  double improvement = deviation * (near * 0.5 * std::erfc(-near / std::numbers::sqrt2) +
                                    std::exp(-near * near / 2) / std::sqrt(2 * std::numbers::pi));
  return share * std::exp(best - origin) * open * improvement / (1 + near - z);
}

Strategy::Strategy(const Space &space, const std::vector<std::size_t> &firstAlike,
                   const Choice &baseline, const std::vector<double> &shares)
    : firstAlike(firstAlike), baseline(baseline) {
  std::map<std::size_t, double> parts;
  double total = 0;
  for (std::size_t launch = 0; launch < space.size(); ++launch) {
    double part = shares.empty() ? std::max(space[launch][baseline[launch]].predictedSeconds, 1e-9)
                                 : shares[launch];
    parts[firstAlike[launch]] += part;
    total += part;
  }
  for (auto [launch, part] : parts) {
    double share = shares.empty() ? std::max(part / total, 0.02) : part;
    Surrogate surrogate(space[launch], measurementNoise / (shares.empty() ? share : 1));
    double origin = surrogate.mean(baseline[launch]);
    launches.emplace(launch, Launch{.surrogate = std::move(surrogate),
                                    .share = share,
                                    .status = std::vector(space[launch].size(), Status::Untried),
                                    .origin = origin});
    report({launch, baseline[launch]}, 1);
  }
}

std::optional<Trial> Strategy::propose() {
  auto isUntried = [&](Trial trial) {
    return launches.at(trial.launch).status[trial.candidate] == Status::Untried;
  };
  while (!suggestions.empty() && !isUntried(suggestions.front()))
    suggestions.pop_front();

  std::optional<Trial> chosen;
  if (!suggestions.empty()) {
    chosen = suggestions.front();
  } else {
    double most = 0;
    for (const auto &[l, launch] : launches)
      for (std::size_t c = 0; c < launch.status.size(); ++c) {
        if (!isUntried({l, c}))
          continue;
        if (double saving = launch.expectedSaving(c); !chosen || saving > most) {
          chosen = {l, c};
          most = saving;
        }
      }
  }
  if (chosen) {
    Launch &launch = launches.at(chosen->launch);
    launch.status[chosen->candidate] = Status::Pending;
    launch.pending.push_back(chosen->candidate);
  }
  return chosen;
}

void Strategy::report(Trial trial, std::optional<double> relative) {
  Launch &launch = launches.at(trial.launch);
  if (std::exchange(launch.status[trial.candidate], Status::Reported) == Status::Reported)
    return;
  std::erase(launch.pending, trial.candidate);
  if (relative)
    launch.ranking.emplace(*relative, trial.candidate);
  double best = launch.logCost(launch.ranking.begin()->first);
  double expected = std::max(launch.surrogate.mean(trial.candidate), best);
  double logCost = relative ? launch.logCost(*relative) : expected + failurePenalty;
  launch.surrogate.observe(trial.candidate,
                           std::min(logCost, std::max(best + farBehind, expected)));
}

Choice Strategy::changed(Choice choice, Trial trial) const {
  for (std::size_t launch = 0; launch < choice.size(); ++launch)
    if (firstAlike[launch] == trial.launch)
      choice[launch] = trial.candidate;
  return choice;
}

std::pair<Choice, double> Strategy::bestMeasured() const {
  std::pair<Choice, double> best{baseline, 1};
  for (const auto &[l, launch] : launches)
    if (auto [relative, candidate] = *launch.ranking.begin(); relative < best.second)
      best = {choiceOf({l, candidate}), relative};
  return best;
}

std::vector<Choice> Strategy::finalists(std::size_t limit) const {
  Choice combined;
  for (std::size_t first : firstAlike)
    combined.push_back(launches.at(first).ranking.begin()->second);

  std::multimap<double, Choice> byLoss;
  for (const auto &[l, launch] : launches)
    for (auto [relative, candidate] : launch.ranking) {
      double best = launch.ranking.begin()->first;
      if (relative > best * (1 + finalistMargin))
        break;
      // Near ties in a short launch matter less than those in a long one.
      byLoss.emplace((relative - best) / std::pow(launch.share, 2),
                     changed(combined, {l, candidate}));
    }
  std::vector<Choice> chosen;
  for (const auto &[loss, choice] : byLoss)
    if (chosen.size() < limit && choice != baseline && !std::ranges::count(chosen, choice))
      chosen.push_back(choice);
  return chosen;
}

} // namespace heddle::tuner
