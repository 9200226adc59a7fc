#include "tuner/search/Search.h"

#include "runtime/plan/Message.h"
#include "tuner/Fields.h"
#include "tuner/measure/Race.h"
#include "tuner/search/Backlog.h"

#include <algorithm>
#include <cmath>

namespace heddle::tuner {
namespace {

using compiler::Configuration;
using Ending = TuneResult::Ending;
using Phase = Progress::Phase;

constexpr std::size_t finalistLimit = 7, neighbourLimit = 3, baselineAttempts = 8;
constexpr double pollSeconds = 0.02, progressSeconds = 0.05, saveSeconds = 1;
/// A race that has begun may run this far over the budget. Without its race, a search for energy
/// would have nothing to show.
constexpr double graceSeconds = 0.3, graceSecondsForEnergy = 2;
/// A screening must win by this much to unseat the winner of an earlier race.
constexpr double clearGain = 0.97;

/// Thrown from any wait when the step in hand is out of time, or the search is cancelled.
struct Interruption {};

class Session {
public:
  Session(const SearchSetup &setup, Cache &cache, const TuneOptions &options)
      : setup(setup), space(setup.space), cache(cache), options(options),
        distinct(setup.firstAlike.begin(), setup.firstAlike.end()),
        end(options.isExhaustive ? INFINITY : setup.start + options.budgetSeconds), deadline(end) {
    result.key = setup.key;
    result.defaultConfiguration = configurationOf(space, Choice(space.size()));
    result.best = {result.defaultConfiguration, options.objective, setup.key.sizes};
    result.best.launches = describeLaunches(setup.launchKeys);

    for (std::size_t launch : distinct) {
      result.best.candidatesLegal += static_cast<int>(space[launch].size());
      for (std::size_t c = 0; c < space[launch].size(); ++c)
        trialNamed.emplace(std::pair(launch, space[launch][c].configuration), Trial{launch, c});
    }
  }

  TuneResult run() {
    try {
      if (options.ignoresCache || !recall()) {
        establishBaseline();
        explore();
        holdFinals();
      }
    } catch (const Interruption &) {
      result.ending = isCancelled ? Ending::Cancelled : Ending::OutOfBudget;
      if (!baseline && !isCancelled)
        result.notes.emplace_back("the budget ran out before the default could be timed");
    }
    if (result.ending != Ending::CacheHit)
      save();
    result.elapsedSeconds = elapsed();
    return std::move(result);
  }

private:
  double elapsed() const { return setup.now() - setup.start; }
  bool isForEnergy() const { return options.objective == Objective::Energy; }

  /// Takes up what earlier runs left, and says whether that is answer enough.
  bool recall() {
    previous = cache.findTuned(setup.key, options.objective);
    if (previous &&
        !(previous->isMeasuredFor(setup.launchKeys) && isLegal(previous->configuration)))
      previous.reset();
    bool isHit = previous && previous->budgetSeconds > 0 &&
                 (previous->candidatesTried >= previous->candidatesLegal ||
                  (!options.isExhaustive && previous->budgetSeconds >= options.budgetSeconds));
    if (isHit) {
      result.ending = Ending::CacheHit;
      result.best = *previous;
      result.key.sizes = previous->sizes;
      result.isStored = true;
    }
    result.measurements =
        cache.findMeasurements(result.key, options.objective, setup.compilerBuild);
    saved = result.measurements.size();
    result.resumed = static_cast<int>(saved);
    for (const Measurement &measurement : result.measurements)
      count(measurement);
    return isHit;
  }

  /// One tuned at other sizes of the bucket may be legal here without being listed.
  bool isLegal(const std::string &configuration) {
    if (parseFields(configurationOf(space, nearestChoice(space, configuration))) ==
        parseFields(configuration))
      return true;
    backlog.submit(configuration);
    return await(configuration).binary != nullptr;
  }

  /// The first choice may itself be wrong or crash; then the second takes its place, and so on.
  void establishBaseline() {
    std::string firstFault;
    for (std::size_t attempt = 0; attempt < baselineAttempts; ++attempt) {
      baselineChoice.clear();
      for (const std::vector<compiler::Candidate> &candidates : space)
        baselineChoice.push_back(std::min(attempt, candidates.size() - 1));
      if (attempt > 0 && !std::ranges::count(baselineChoice, attempt))
        break;
      std::string fault = tryBaseline();
      if (baseline) {
        if (attempt > 0)
          result.notes.push_back(concat("the default configuration failed (", firstFault,
                                        "), so gains are over the next best guess"));
        return;
      }
      if (attempt == 0)
        firstFault = fault;
    }
    save();
    fail("cannot tune ", setup.key.kernel, ": its default configuration and the next best all fail",
         ", the first with: ", firstFault);
  }

  /// Returns why it failed, if it did.
  std::string tryBaseline() {
    std::string configuration = configurationOf(space, baselineChoice);
    Measurement measurement =
        space.size() == 1 ? blank({0, baselineChoice[0]}) : Measurement{-1, configuration};
    startStrategy();
    backlog.submit(configuration);
    feedQueue();
    if (!measurer) {
      measurer = &setup.startMeasurer();
      measurer->whileWaiting = [this] { poll(); };
    }
    Built built = await(configuration);
    compileSeconds = built.seconds;
    if (!attempt(built, measurement, [&] {
          // The first slice wakes the card.
          baselineSeconds =
              measurer->time({built.binary, built.binary}, 0.01, Objective::Time).back().seconds;
          shares = sharesOfPieces(*measurer, built.binary, baselineSeconds);
        })) {
      record(measurement);
      return measurement.message;
    }
    baseline = built.binary;
    result.defaultConfiguration = configuration;
    for (std::size_t launch : distinct) {
      measurement = blank({launch, baselineChoice[launch]});
      measurement.seconds = baselineSeconds;
      measurement.relative = 1;
      record(measurement);
    }
    if (!shares.empty()) {
      std::vector<std::pair<std::string, Trial>> begun = trials;
      startStrategy();
      for (const auto &[name, trial] : begun)
        strategy->suggest(trial);
    }
    adoptBestMeasured();
    return "";
  }

  void startStrategy() {
    backlog.dropWaiting();
    trials.clear();
    strategy.emplace(space, setup.firstAlike, baselineChoice, shares);
    for (const Measurement &earlier : result.measurements)
      if (auto named = trialNamed.find({earlier.launch, earlier.configuration});
          named != trialNamed.end())
        strategy->report(named->second, relativeOf(earlier));
    if (options.ignoresCache)
      return;
    for (const Tuned &neighbour : cache.findNearest(setup.key, neighbourLimit))
      for (std::size_t launch : distinct)
        strategy->suggest({launch, nearestCandidate(space[launch], neighbour.configuration)});
    for (std::size_t launch : distinct)
      for (const Tuned &neighbour : cache.findNearest(setup.launchKeys[launch], neighbourLimit)) {
        std::vector<Configuration> fields(space.size());
        fields[launch] = Configuration::parseOrEmpty(neighbour.configuration);
        strategy->suggest(
            {launch, nearestCandidate(space[launch], Configuration::join(fields).str())});
      }
  }

  void explore() {
    phase = Phase::Searching;
    try {
      for (feedQueue(); !trials.empty(); feedQueue()) {
        deadline = end - finalsSeconds() - finalsCompileSeconds();
        poll();
        auto ready = std::ranges::find_if(
            trials, [&](const auto &trial) { return backlog.isReady(trial.first); });
        if (ready == trials.end()) {
          backlog.collect(pollSeconds);
          continue;
        }
        screenTrial(ready->second, backlog.take(ready->first));
        trials.erase(ready);
        if (setup.now() > lastSave + saveSeconds)
          save();
      }
    } catch (const Interruption &) {
      if (isCancelled)
        throw;
      result.ending = Ending::OutOfBudget;
    }
  }

  /// Keeps every core busy, and no more than that: a later proposal is a better informed one.
  void feedQueue() {
    while (backlog.collect(0)) {
    }
    std::size_t width = setup.queue.width();
    while (backlog.underWay() <= width && trials.size() <= width + width / 2 + 1) {
      std::optional<Trial> trial = strategy->propose();
      if (!trial)
        break;
      trials.emplace_back(configurationOf(space, strategy->choiceOf(*trial)), *trial);
      backlog.submit(trials.back().first);
    }
  }

  void screenTrial(Trial trial, const Built &built) {
    Measurement measurement = blank(trial);
    attempt(built, measurement, [&] {
      Screening screening = screenBesideBaseline(built.binary, trial.launch);
      measurement.seconds = screening.seconds;
      measurement.relative = screening.relative;
      checked[built.configuration] = built.binary;
    });
    record(measurement);
    strategy->report(trial, relativeOf(measurement));
    adoptBestMeasured();
    std::vector<std::string> wanted = finalists();
    std::erase_if(checked,
                  [&](const auto &kept) { return !std::ranges::count(wanted, kept.first); });
  }

  /// A launch that is timed alone shows a gain that the other launches' noise would drown.
  Screening screenBesideBaseline(const Contender &candidate, std::size_t launch) {
    if (shares.empty())
      return screen(*measurer, candidate, baseline, strategy->bestMeasured().second);
    double share = strategy->shareOf(launch),
           best = 1 + (strategy->bestRelative(launch) - 1) / share;
    Screening alone = screen(*measurer, candidate->pieces[launch], baseline->pieces[launch], best);
    double relative = 1 + share * (alone.relative - 1);
    return {baselineSeconds * relative, relative};
  }

  /// Checks a kernel and then runs `action`. Notes a failure in `measurement`.
  bool attempt(const Built &built, Measurement &measurement, const std::function<void()> &action) {
    measurement.outcome = built.outcome;
    measurement.message = built.message;
    try {
      if (built.binary) {
        measurer->check(built.binary);
        action();
      }
    } catch (const Rejection &rejection) {
      if (baseline && baseline->includes(rejection.culprit))
        failUnsteadyBaseline(rejection);
      measurement.outcome = rejection.outcome;
      measurement.message = rejection.message;
    }
    return measurement.outcome == Outcome::Ok;
  }

  [[noreturn]] void failUnsteadyBaseline(const Rejection &rejection) {
    save();
    fail("cannot go on tuning ", setup.key.kernel, ": ", result.defaultConfiguration,
         " ran well at first, and then failed with: ", rejection.message);
  }

  double finalsSeconds() const {
    double budget = options.isExhaustive ? 15 : options.budgetSeconds;
    return isForEnergy() ? std::min(0.6 * budget, 15.0) : std::min(0.2 * budget, 4.0);
  }

  std::vector<std::string> finalists() const {
    std::size_t capacity = raceCapacity(finalsSeconds(), baselineSeconds, options.objective);
    std::vector<std::string> configurations;
    for (const Choice &choice :
         strategy->finalists(std::clamp<std::size_t>(capacity, 2, finalistLimit + 1) - 1))
      configurations.push_back(configurationOf(space, choice));
    return configurations;
  }

  /// Finalists from earlier runs, and those that join several launches' winners, are not built yet.
  double finalsCompileSeconds() const {
    double missing = std::ranges::count_if(
        finalists(), [&](const std::string &finalist) { return !checked.contains(finalist); });
    return std::min(1.3 * compileSeconds * std::ceil(missing / setup.queue.width()),
                    (end - setup.start) / 3);
  }

  std::vector<std::string> gatherFinalists() {
    backlog.dropWaiting();
    std::vector<std::string> wanted = finalists();
    for (const std::string &finalist : wanted)
      if (!checked.contains(finalist))
        backlog.submit(finalist);
    deadline = end - finalsSeconds() / 2;
    try {
      for (const std::string &finalist : wanted) {
        if (checked.contains(finalist))
          continue;
        Built built = await(finalist);
        Measurement measurement{-1, finalist};
        if (!attempt(built, measurement, [&] { checked[finalist] = built.binary; }))
          record(measurement);
      }
    } catch (const Interruption &) {
      // Without its favourite a race proves nothing, and the best so far stands.
      if (isCancelled || !checked.contains(wanted[0]))
        throw;
    }
    std::erase_if(wanted, [&](const std::string &finalist) { return !checked.contains(finalist); });
    return wanted;
  }

  void holdFinals() {
    phase = Phase::Finals;
    save();
    std::vector<std::string> names = gatherFinalists();
    names.push_back(result.defaultConfiguration);
    checked[names.back()] = baseline;
    deadline = end + (isForEnergy() ? graceSecondsForEnergy : graceSeconds);
    for (;;) {
      std::vector<Contender> contenders;
      for (const std::string &name : names)
        contenders.push_back(checked.at(name));
      try {
        // The worker may have to start anew, and only then is it known how much time is left.
        measurer->time({baseline}, 0, Objective::Time);
        double seconds = std::clamp(0.95 * (end - setup.now()), 0.0, finalsSeconds());
        return crown(names, race(*measurer, contenders, seconds, options.objective));
      } catch (const Rejection &rejection) {
        if (rejection.culprit == baseline)
          failUnsteadyBaseline(rejection);
        auto name =
            names.begin() + (std::ranges::find(contenders, rejection.culprit) - contenders.begin());
        record({-1, *name, rejection.outcome, rejection.message});
        names.erase(name);
      }
    }
  }

  /// The baseline comes last.
  void crown(const std::vector<std::string> &names, const std::vector<Timing> &timings) {
    auto cost = [&](const Timing &timing) {
      return isForEnergy() ? timing.joules : timing.seconds;
    };
    for (std::size_t i = 0; i < names.size(); ++i)
      record({-1, names[i], Outcome::Ok, "", timings[i].seconds, timings[i].joules,
              cost(timings[i]) / cost(timings.back())});
    auto winner = std::ranges::min_element(timings, {}, cost);
    Tuned &best = result.best;
    best.configuration = names[winner - timings.begin()];
    best.seconds = winner->seconds;
    best.joules = winner->joules;
    best.defaultSeconds = timings.back().seconds;
    best.defaultJoules = timings.back().joules;
    best.budgetSeconds = std::max(options.isExhaustive ? elapsed() : options.budgetSeconds,
                                  previous ? previous->budgetSeconds : 0);
    if (setup.isShared)
      shareWinners();
  }

  /// Files each launch's schedule where equal launches of other programs, and of other sizes that
  /// are cut into other launches, will find it. The times are the whole program's.
  void shareWinners() {
    Configuration winner(result.best.configuration);
    for (std::size_t launch : distinct) {
      // A default that met no rival must not replace the winner of another search.
      if (!strategy->hasRival(launch))
        continue;
      Tuned tuned = result.best;
      tuned.configuration = winner.ofLaunch(launch).str();
      tuned.launches.clear();
      tuned.sizes = setup.launchKeys[launch].sizes;
      cache.storeTuned(setup.launchKeys[launch], tuned);
    }
  }

  void adoptBestMeasured() {
    auto [choice, relative] = strategy->bestMeasured();
    std::string configuration = configurationOf(space, choice);
    if (disgraced.contains(configuration))
      std::tie(configuration, relative) = std::pair(result.defaultConfiguration, 1.0);
    result.best.configuration = configuration;
    result.best.defaultSeconds = baselineSeconds;
    result.best.seconds = baselineSeconds * relative;
  }

  Measurement blank(Trial trial) const {
    const compiler::Candidate &candidate = space[trial.launch][trial.candidate];
    return {.launch = static_cast<int>(trial.launch),
            .configuration = candidate.configuration,
            .predictedSeconds = candidate.predictedSeconds};
  }

  /// Nothing for a schedule that failed, even if only later, in the finals.
  std::optional<double> relativeOf(const Measurement &measurement) const {
    if (measurement.outcome != Outcome::Ok || !(measurement.relative > 0) ||
        disgraced.contains(measurement.configuration))
      return std::nullopt;
    return measurement.relative;
  }

  void record(Measurement measurement) {
    // Ctrl-C also reaches the assembler, and its death is no fault of the candidate.
    if (measurement.outcome != Outcome::Ok)
      stopIfCancelled();
    measurement.atSeconds = elapsed();
    count(measurement);
    result.measurements.push_back(std::move(measurement));
    if (baseline && disgraced.contains(result.best.configuration))
      adoptBestMeasured();
  }

  void count(const Measurement &measurement) {
    bool isNew = measurement.isFinalist() ||
                 seen.emplace(measurement.launch, measurement.configuration).second;
    result.failed += isNew && measurement.outcome != Outcome::Ok;
    if (measurement.isFinalist() && measurement.outcome != Outcome::Ok)
      disgraced.insert(measurement.configuration);
  }

  void save() {
    lastSave = setup.now();
    if (saved < result.measurements.size())
      cache.storeMeasurements(setup.key, options.objective, setup.compilerBuild,
                              {result.measurements.begin() + saved, result.measurements.end()});
    saved = result.measurements.size();

    Tuned &best = result.best;
    best.candidatesTried = std::min<int>(seen.size(), best.candidatesLegal);
    if (!baseline)
      return;
    if (best.budgetSeconds == 0) {
      // Until the race there is no figure for energy, and the one for time is rough.
      std::optional<Tuned> stored =
          options.ignoresCache ? cache.findTuned(setup.key, best.objective) : previous;
      if (isForEnergy() ||
          (stored && stored->isMeasuredFor(setup.launchKeys) && stored->budgetSeconds > 0 &&
           best.relative() > stored->relative() * clearGain))
        return;
    }
    result.isStored = cache.storeTuned(setup.key, best);
  }

  Built await(const std::string &configuration) {
    while (!backlog.isReady(configuration)) {
      poll();
      backlog.collect(pollSeconds);
    }
    return backlog.take(configuration);
  }

  void stopIfCancelled() {
    isCancelled = isCancelled || (options.isCancelled && options.isCancelled());
    if (isCancelled)
      throw Interruption();
  }

  void poll() {
    if (options.onProgress && setup.now() >= lastProgress + progressSeconds) {
      lastProgress = setup.now();
      const Tuned &best = result.best;
      auto tried = static_cast<int>(seen.size());
      double fraction =
          std::max(elapsed() / (end - setup.start), 1.0 * tried / best.candidatesLegal);
      options.onProgress({phase, elapsed(), std::min(fraction, 1.0), tried, result.failed,
                          best.candidatesLegal, baseline ? best.configuration : "", best.seconds,
                          best.defaultSeconds});
    }
    stopIfCancelled();
    if (setup.now() > deadline)
      throw Interruption();
  }

  const SearchSetup &setup;
  const Space &space;
  Cache &cache;
  const TuneOptions &options;
  /// The first of each set of like launches, which stands for them all.
  std::set<std::size_t> distinct;
  std::map<std::pair<int, std::string>, Trial> trialNamed;

  /// Of the budget, and of the step in hand.
  double end, deadline;
  double lastProgress = -INFINITY, lastSave = -INFINITY;
  Phase phase = Phase::Preparing;
  bool isCancelled = false;

  TuneResult result;
  std::optional<Tuned> previous;
  /// How many of the result's measurements are in the cache.
  std::size_t saved = 0;
  std::set<std::pair<int, std::string>> seen;
  /// Configurations that failed as finalists.
  std::set<std::string> disgraced;

  Measurer *measurer = nullptr;
  Choice baselineChoice;
  Contender baseline;
  double baselineSeconds = 0, compileSeconds = 0;
  /// Each launch's part of the baseline's time, if launches are timed alone.
  std::vector<double> shares;
  std::optional<Strategy> strategy;

  /// A trial's configuration goes through the backlog, and if it does well, into `checked`.
  std::vector<std::pair<std::string, Trial>> trials;
  Backlog backlog{setup.queue};
  std::map<std::string, Contender> checked;
};

} // namespace

TuneResult search(const SearchSetup &setup, Cache &cache, const TuneOptions &options) {
  if (!options.isExhaustive && !(options.budgetSeconds > 0 && options.budgetSeconds < 1e9))
    fail("the budget must be a positive number of seconds, not ", options.budgetSeconds);
  if (setup.space.empty())
    fail(setup.key.kernel, " launches nothing, so there is nothing to tune");
  for (std::size_t launch = 0; launch < setup.space.size(); ++launch)
    if (setup.space[launch].empty())
      fail("launch ", launch + 1, " of ", setup.key.kernel, " has no legal configuration");
  return Session(setup, cache, options).run();
}

} // namespace heddle::tuner
