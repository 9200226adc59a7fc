#include "tuner/measure/Race.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace heddle::tuner {
namespace {

constexpr double glanceSeconds = 0.0005, lookSeconds = 0.002;
/// A candidate this far behind the best after a glance is dropped.
constexpr double hopeless = 1.15;
/// A lead this large is measured again. If it came from a disturbed baseline, it would make every
/// later candidate seem hopeless.
constexpr double surprising = 0.97;
/// Alone, a launch may be somewhat faster, since its operands stay in the L2.
constexpr double leastOfWhole = 0.7;

constexpr double heatSeconds = 0.75, heatShare = 0.3;
/// Long slices give the power controller time to settle on each contender's own clock.
constexpr double shortestSlice = 0.002, longestSlice = 0.025;
/// The energy counter moves about 11 times a second, and a slice needs a few of its steps.
constexpr double energySlice = 0.4;
/// Loading NVML, and starting and ending each reading, take time as well.
constexpr double energySetup = 0.4, energyOverhead = 1.15;
constexpr int wantedRounds = 5;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

double heatFor(double seconds) { return std::min(heatSeconds, seconds * heatShare); }

double secondsForRounds(double seconds, Objective objective) {
  return seconds - heatFor(seconds) - (objective == Objective::Energy ? energySetup : 0);
}

std::vector<Cost> mirroredRound(Measurer &measurer, const std::vector<Contender> &contenders,
                                double sliceSeconds, Objective objective) {
  std::vector<Contender> order = contenders;
  order.insert(order.end(), contenders.rbegin(), contenders.rend());
  std::vector<Cost> slices = measurer.time(order, sliceSeconds, objective), costs;
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    const Cost &there = slices[i], &back = slices[slices.size() - 1 - i];
    costs.push_back({(there.seconds + back.seconds) / 2, (there.joules + back.joules) / 2});
  }
  return costs;
}

/// Each contender's median share of its round, in a round of median level.
std::vector<double> steadyCosts(const std::vector<std::vector<Cost>> &rounds, double Cost::*part) {
  std::vector<double> levels, costs;
  std::vector<std::vector<double>> shares(rounds[0].size());
  for (const std::vector<Cost> &round : rounds) {
    double level = 0;
    for (const Cost &cost : round)
      level += cost.*part;
    levels.push_back(level);
    for (std::size_t i = 0; i < round.size(); ++i)
      shares[i].push_back(level > 0 ? round[i].*part / level : 0);
  }
  for (const std::vector<double> &share : shares)
    costs.push_back(median(share) * median(levels));
  return costs;
}

} // namespace

Screening screen(Measurer &measurer, const Contender &candidate, const Contender &baseline,
                 double bestRelative) {
  auto screeningOf = [](const std::vector<Cost> &costs) {
    return Screening{costs[1].seconds, costs[1].seconds / costs[0].seconds};
  };
  auto look = [&] {
    return screeningOf(
        mirroredRound(measurer, {baseline, candidate}, lookSeconds, Objective::Time));
  };
  Screening screening =
      screeningOf(measurer.time({baseline, candidate}, glanceSeconds, Objective::Time));
  if (screening.relative < bestRelative * hopeless)
    screening = look();
  if (screening.relative < bestRelative * surprising)
    screening = std::ranges::max(screening, look(), {}, &Screening::relative);
  return screening;
}

std::vector<double> sharesOfPieces(Measurer &measurer, const Contender &program, double seconds) {
  if (program->pieces.empty())
    return {};
  std::vector<double> shares;
  for (const Cost &cost : measurer.time(program->pieces, lookSeconds, Objective::Time))
    shares.push_back(cost.seconds);
  double total = std::reduce(shares.begin(), shares.end());
  if (total < seconds * leastOfWhole)
    return {};
  for (double &share : shares)
    share /= total;
  return shares;
}

std::size_t raceCapacity(double seconds, double callSeconds, Objective objective) {
  double each = objective == Objective::Energy
                    ? 2 * energyOverhead * std::max(energySlice, 4 * callSeconds)
                    : 2 * 3 * std::max(shortestSlice, callSeconds);
  return static_cast<std::size_t>(
      std::clamp(secondsForRounds(seconds, objective) / each, 0.0, 1e6));
}

std::vector<Timing> race(Measurer &measurer, const std::vector<Contender> &contenders,
                         double seconds, Objective objective) {
  double heat = heatFor(seconds), left = secondsForRounds(seconds, objective);
  auto slices = static_cast<double>(2 * contenders.size());
  double callSeconds = measurer.time({contenders[0]}, heat, Objective::Time)[0].seconds;
  double slice = objective == Objective::Energy
                     ? energySlice
                     : std::clamp(left / slices / wantedRounds, shortestSlice, longestSlice);
  double roundSeconds =
      slices * std::max(slice, callSeconds) * (objective == Objective::Energy ? energyOverhead : 1);

  std::vector<std::vector<Cost>> rounds;
  do
    rounds.push_back(mirroredRound(measurer, contenders, slice, objective));
  while (static_cast<double>(rounds.size() + 1) * roundSeconds <= left * 1.001);

  std::vector<double> times = steadyCosts(rounds, &Cost::seconds);
  std::vector<double> energies = steadyCosts(rounds, &Cost::joules);
  std::vector<Timing> timings;
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    Timing &timing = timings.emplace_back(Timing{times[i], times[i], times[i], energies[i]});
    for (const std::vector<Cost> &round : rounds) {
      timing.fastest = std::min(timing.fastest, round[i].seconds);
      timing.slowest = std::max(timing.slowest, round[i].seconds);
    }
  }
  return timings;
}

} // namespace heddle::tuner
