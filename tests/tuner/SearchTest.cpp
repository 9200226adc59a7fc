#include "runtime/io/Files.h"
#include "tests/tuner/Scratch.h"
#include "tests/tuner/ScriptedWorld.h"
#include "tuner/measure/Race.h"
#include "tuner/report/Report.h"
#include "tuner/search/Recording.h"

#include <atomic>

namespace heddle::tuner {
namespace {

using Ending = TuneResult::Ending;

bool mentions(const std::string &text, const char *part) { return has(text, part); }

class SearchTest : public testing::Test {
protected:
  TuneResult run(ScriptedWorld &in, const TuneOptions &options = {}) {
    return search(in.setup(), cache, options);
  }
  std::string stored() { return cache.findTuned(world.setup().key).value().configuration; }
  double lossOf(const std::string &configuration) const {
    return world.trueSeconds(configuration) / world.trueSeconds(ScriptedWorld::fastest);
  }

  Scratch scratch;
  Cache cache{scratch / "cache.sqlite"};
  ScriptedWorld world;
};

TEST_F(SearchTest, FindsTheBestWithinItsBudgetAndThenHitsTheCache) {
  std::vector<Progress> progress;
  TuneResult first =
      run(world, {.onProgress = [&](const Progress &now) { progress.push_back(now); }});
  EXPECT_EQ(first.ending, Ending::OutOfBudget);
  EXPECT_EQ(first.best.configuration, ScriptedWorld::fastest);
  EXPECT_EQ(stored(), ScriptedWorld::fastest);
  EXPECT_NEAR(first.best.relative(), 1 / lossOf(first.defaultConfiguration), 0.015);
  EXPECT_LT(first.best.candidatesTried, first.best.candidatesLegal / 2);
  EXPECT_NEAR(world.clock, 9.75, 0.25);
  EXPECT_TRUE(std::ranges::is_sorted(progress, {}, &Progress::fraction));
  EXPECT_EQ(progress.back().phase, Progress::Phase::Finals);

  ScriptedWorld later;
  TuneResult second = run(later);
  EXPECT_EQ(second.ending, Ending::CacheHit);
  EXPECT_EQ(second.best.seconds, first.best.seconds);
  EXPECT_EQ(second.measurements.size(), first.measurements.size());
  EXPECT_TRUE(later.submitted.empty());
  EXPECT_EQ(run(later, {.budgetSeconds = 2, .ignoresCache = true}).resumed, 0);
}

TEST_F(SearchTest, FiveSearchesOfAShortKernelAgree) {
  for (unsigned seed = 0; seed < 5; ++seed) {
    ScriptedWorld noisy(1, seed);
    noisy.noise = 0.03;
    cache.clear();
    EXPECT_LT(lossOf(run(noisy).best.configuration), 1.031) << "seed " << seed;
  }
}

TEST_F(SearchTest, ABudgetCtrlCAndAKillAllLeaveTheBestSoFarToResumeFrom) {
  struct Killed {};
  enum Stop : std::uint8_t { Budget, CtrlC, Kill };
  for (Stop stop : {Budget, CtrlC, Kill}) {
    cache.clear();
    ScriptedWorld first, second;
    TuneOptions options{.budgetSeconds = stop == Budget ? 5.0 : 10.0, .isCancelled = [&] {
                          if (stop == Kill && first.clock > 4.9)
                            throw Killed();
                          return stop == CtrlC && first.clock > 4.9;
                        }};
    try {
      EXPECT_EQ(run(first, options).ending,
                stop == CtrlC ? Ending::Cancelled : Ending::OutOfBudget);
    } catch (const Killed &) {
      EXPECT_EQ(stop, Kill);
    }
    EXPECT_LE(first.clock, 5);
    EXPECT_LT(lossOf(stored()), 1.1);

    TuneResult resumed = run(second);
    EXPECT_EQ(resumed.ending, Ending::OutOfBudget);
    EXPECT_GT(resumed.resumed, 30);
    EXPECT_EQ(resumed.best.configuration, ScriptedWorld::fastest);
    std::map<std::string, int> screenings;
    for (const Measurement &measurement : resumed.measurements)
      if (!measurement.isFinalist() && measurement.configuration != resumed.defaultConfiguration)
        EXPECT_EQ(++screenings[measurement.configuration], 1);
  }
}

TEST_F(SearchTest, ABudgetTooShortForTheDefaultSaysSo) {
  TuneResult result = run(world, {.budgetSeconds = 0.1});
  EXPECT_LT(world.clock, 0.15);
  EXPECT_FALSE(result.isStored);
  EXPECT_TRUE(has(result.notes.at(0), "budget ran out"));
  EXPECT_TRUE(has(htmlReport({result}), "budget ran out"));
  EXPECT_TRUE(has(errorOf([&] { run(world, {.budgetSeconds = NAN}); }), "positive"));
}

TEST_F(SearchTest, FailuresAreRecordedAndNeverWin) {
  world.fateOf = [](const std::string &configuration) {
    if (configuration == ScriptedWorld::fastest)
      return Outcome::Wrong;
    if (configuration == "tile=128x64 stages=2 cluster=1x1 group=1")
      return Outcome::Hang;
    if (mentions(configuration, "x160 stages=2"))
      return Outcome::Fault;
    return mentions(configuration, "x224 stages=6") ? Outcome::CompileError : Outcome::Ok;
  };
  TuneResult result = run(world, {.isExhaustive = true});
  EXPECT_EQ(result.ending, Ending::Exhausted);
  EXPECT_EQ(result.best.candidatesTried, 360);
  EXPECT_EQ(result.failed, 26);
  EXPECT_NE(stored(), ScriptedWorld::fastest);
  EXPECT_LT(lossOf(stored()), 1.04);
  for (const Measurement &row : cache.findMeasurements(result.key, Objective::Time, "build"))
    EXPECT_EQ(row.outcome, world.fateOf(row.configuration));
  EXPECT_EQ(run(world, {.budgetSeconds = 1000}).ending, Ending::CacheHit);
  // A slow candidate gets a glance, and a promising one a look.
  EXPECT_LT(world.timedSeconds["tile=128x64 stages=2 cluster=1x2 group=1"], 0.001);
}

TEST_F(SearchTest, AWrongFirstChoiceIsReplaced) {
  std::string first = world.space[0][0].configuration;
  world.fateOf = [&](const std::string &c) { return c == first ? Outcome::Wrong : Outcome::Ok; };
  TuneResult result = run(world);
  EXPECT_EQ(result.defaultConfiguration, world.space[0][1].configuration);
  EXPECT_EQ(stored(), ScriptedWorld::fastest);
  EXPECT_TRUE(has(result.notes.at(0), "default configuration failed"));

  cache.clear();
  world.fateOf = [](auto &) { return Outcome::Wrong; };
  EXPECT_TRUE(has(errorOf([&] { run(world); }), "all fail, the first with: as <scripted>"));
  EXPECT_FALSE(cache.findTuned(result.key));
}

TEST_F(SearchTest, AFinalistThatFailsIsDroppedForGood) {
  world.failsInFinals = ScriptedWorld::fastest;
  EXPECT_EQ(run(world).failed, 1);
  EXPECT_NE(stored(), ScriptedWorld::fastest);
  ScriptedWorld later;
  EXPECT_NE(run(later, {.budgetSeconds = 11}).best.configuration, ScriptedWorld::fastest);
}

TEST_F(SearchTest, AHangAtTheEndDoesNotOverrunTheBudget) {
  world.fateOf = [&](auto &) { return world.clock > 3.8 ? Outcome::Hang : Outcome::Ok; };
  EXPECT_GT(run(world, {.budgetSeconds = 5}).best.budgetSeconds, 0);
  EXPECT_LE(world.clock, 5);
}

TEST_F(SearchTest, AStoredConfigurationThatIsNoLongerLegalIsIgnored) {
  cache.storeTuned(world.setup().key,
                   {"tile=7x7 gone=1", Objective::Time, "M=1024", 1, 9, 0, 0, 9, 9, 99});
  world.fateOf = [](auto &c) { return mentions(c, "gone") ? Outcome::CompileError : Outcome::Ok; };
  EXPECT_EQ(run(world).ending, Ending::OutOfBudget);
  EXPECT_EQ(stored(), ScriptedWorld::fastest);
}

TEST_F(SearchTest, TheWinnerOfTheNearestSizeIsTriedFirst) {
  run(world);
  ScriptedWorld larger;
  TuneResult result = search(larger.setup("M=2048"), cache, {.budgetSeconds = 1});
  EXPECT_EQ(larger.submitted.at(1), ScriptedWorld::fastest);
  EXPECT_EQ(result.best.configuration, ScriptedWorld::fastest);
}

TEST_F(SearchTest, EachLaunchIsTunedByItselfAndTheWinnersJoined) {
  ScriptedWorld three(3);
  TuneResult result = run(three);
  EXPECT_EQ(result.best.candidatesLegal, 3 * 360);
  EXPECT_LT(three.trueSeconds(result.best.configuration), 3 * 17e-6 * 1.03);
  EXPECT_EQ(std::ranges::count(three.checked, result.best.configuration), 1);
  EXPECT_LE(three.clock, 10);

  Recording recording = parseRecording(recordingOf(run(three, {.isExhaustive = true})));
  EXPECT_EQ(configurationOf(recording.space, Choice(3)), result.defaultConfiguration);
}

TEST_F(SearchTest, LikeLaunchesShareOneSearch) {
  ScriptedWorld deep(24);
  deep.period = 2;
  TuneResult result = run(deep);
  EXPECT_EQ(result.best.candidatesLegal, 2 * 360);
  double seconds = deep.trueSeconds(result.best.configuration);
  EXPECT_LT(seconds, 24 * 17e-6 * 1.03);
  EXPECT_NEAR(result.best.relative(), seconds / deep.trueSeconds(result.defaultConfiguration),
              0.015);
}

TEST_F(SearchTest, ARecordingHasOneOfLikeLaunches) {
  ScriptedWorld three(3);
  SearchSetup setup = three.setup();
  setup.firstAlike = {0, 0, 2};
  Recording recording = parseRecording(recordingOf(search(setup, cache, {.isExhaustive = true})));
  ASSERT_EQ(recording.space.size(), 2u);
  EXPECT_EQ(recording.space[1].at(0).configuration, three.space[2][0].configuration);
}

TEST_F(SearchTest, ALaunchThatWasNotSearchedKeepsTheWinnerOfAnotherProgram) {
  run(world);
  ScriptedWorld hurried;
  hurried.fateOf = [&](const std::string &configuration) {
    return configuration == hurried.space[0][0].configuration ? Outcome::Ok : Outcome::CompileError;
  };
  SearchSetup setup = hurried.setup();
  setup.key.program = "another program";
  EXPECT_GT(search(setup, cache, {.budgetSeconds = 2}).best.budgetSeconds, 0);
  EXPECT_EQ(cache.findTuned(setup.launchKeys[0]).value().configuration, ScriptedWorld::fastest);
}

TEST_F(SearchTest, LaunchesThatDoNothingAloneAreTimedInTheirProgram) {
  ScriptedWorld three(3);
  three.noise = 0.003;
  three.piecesIdleAlone = true;
  EXPECT_LT(three.trueSeconds(run(three).best.configuration), 3 * 17e-6 * 1.03);
}

TEST_F(SearchTest, ALaunchsWinnerIsTriedFirstInOtherPrograms) {
  CaseKey shared = world.setup().launchKeys[0], other = shared;
  other.program = "another launch";
  run(world);
  EXPECT_EQ(cache.findTuned(shared).value().configuration, ScriptedWorld::fastest);

  ScriptedWorld two(2);
  SearchSetup second = two.setup();
  second.key.program = "another program";
  second.launchKeys = {other, shared};
  std::string best = search(second, cache, {.budgetSeconds = 2}).best.configuration;
  EXPECT_EQ(compiler::Configuration(two.submitted.at(1)).ofLaunch(1).str(), ScriptedWorld::fastest);
  EXPECT_EQ(cache.findTuned(other).value().configuration,
            compiler::Configuration(best).ofLaunch(0).str());
}

TEST_F(SearchTest, ARaceForEnergyEndsThoughItsReadingsAreSlow) {
  for (double budget : {4, 6, 8, 10, 15}) {
    ScriptedWorld slow;
    slow.energyOverhead = 1.35;
    TuneResult result = run(slow, {.budgetSeconds = budget, .objective = Objective::Energy});
    EXPECT_TRUE(result.isStored) << budget;
    EXPECT_GT(result.best.joules, 0) << budget;
    EXPECT_LE(slow.clock, budget + 2);
  }
}

TEST_F(SearchTest, EnergyHasAWinnerOfItsOwn) {
  TuneResult result = run(world, {.budgetSeconds = 30, .objective = Objective::Energy});
  EXPECT_TRUE(has(result.best.configuration, "group=4"));
  EXPECT_NEAR(result.best.joules / result.best.seconds, 600, 10);
  EXPECT_LE(world.clock, 30);
  EXPECT_FALSE(cache.findTuned(result.key, Objective::Time));
  EXPECT_EQ(stored(), result.best.configuration);
}

TEST_F(SearchTest, TheFirstToRunOnARestedCardGainsNothing) {
  world.noise = 0;
  auto make = [] {
    return std::make_shared<Binary>(Binary{.configuration = ScriptedWorld::fastest});
  };
  EXPECT_NEAR(screen(world, make(), make(), 1).relative, 1, 0.001);
  std::vector<Timing> timings = race(world, {make(), make(), make()}, 0.5, Objective::Time);
  EXPECT_NEAR(timings[0].seconds / timings[2].seconds, 1, 0.001);
}

TEST(Screening, OneDisturbedSliceOfTheBaselineMakesNoWinner) {
  struct Disturbed : Measurer {
    void check(const Contender &) override {}
    std::vector<Cost> time(const std::vector<Contender> &order, double, Objective) override {
      std::vector<Cost> costs(order.size(), Cost{1e-5});
      if (++calls == 2)
        costs[0].seconds *= 3;
      return costs;
    }
    int calls = 0;
  } measurer;
  EXPECT_EQ(screen(measurer, nullptr, nullptr, 1).relative, 1);
}

TEST_F(SearchTest, TheReportIsOnePageInWhichTextStaysText) {
  world.fateOf = [](auto &c) {
    return mentions(c, "x224 stages=5") ? Outcome::Wrong : Outcome::Ok;
  };
  TuneResult result = run(world);
  result.key.card = "Scripted <script>'card'";
  result.operations = 1e10, result.bytes = 2e7, result.peakOperations = 1e15,
  result.peakBytes = 3e12;
  std::string page = htmlReport({result});
  for (const char *part : {"The search", "Finals", "Each field's effect", "Roofline", "Failures",
                           "of the compute ceiling", "&#60;script&#62;", ScriptedWorld::fastest})
    EXPECT_TRUE(has(page, part));
  for (const char *part : {"<script", "http", "src=", "nan", "inf"})
    EXPECT_FALSE(has(page, part));
}

TEST_F(SearchTest, ARecordingReplaysAndLearningBeatsBothChanceAndTheModel) {
  EXPECT_TRUE(has(errorOf([&] { recordingOf(run(world, {.budgetSeconds = 2})); }), "--exhaustive"));
  TuneResult result = run(world, {.isExhaustive = true});
  Recording recording = parseRecording(recordingOf(result));
  ASSERT_EQ(recording.space.at(0).size(), 360u);
  EXPECT_EQ(recording.space[0][0].configuration, result.defaultConfiguration);
  EXPECT_EQ(replayStrategy(recording, 360, 8), 1);
  EXPECT_GT(replayStrategy(recording, 40, 8), replayRandom(recording, 40));
  EXPECT_GT(replayStrategy(recording, 40, 8), 0.97);
  for (std::size_t rank = 0; rank <= 40; ++rank)
    EXPECT_GT(lossOf(recording.space[0][rank].configuration), 1.05);
  EXPECT_TRUE(
      has(errorOf([] { parseRecording("heddle-recording 1\nabout x\n5 1 1 a"); }), "line 3"));
}

/// These are searches on real cards. The trials are few enough for the order to matter.
TEST(Recordings, TheStrategyBeatsRandomSearch) {
  double ours = 0, chance = 0, count = 0;
  for (const auto &file : std::filesystem::directory_iterator("tests/tuner/recordings")) {
    if (file.path().extension() != ".txt")
      continue;
    Recording recording = parseRecording(runtime::readFile(file.path()));
    std::size_t trials = std::min<std::size_t>(recording.space[0].size() / 4, 40);
    double strategy = replayStrategy(recording, trials, std::min<std::size_t>(trials / 2, 16));
    double random = replayRandom(recording, trials);
    std::printf("%.3f of the best in %zu trials, against %.3f at random: %s\n", strategy, trials,
                random, recording.about.c_str());
    ours += std::log(strategy), chance += std::log(random), ++count;
  }
  ASSERT_GT(count, 0);
  EXPECT_GE(ours, chance);
  EXPECT_GE(std::exp(ours / count), 0.97);
}

TEST(CompileQueue, ACompileThatFailsOrNeverEndsCostsOneCandidate) {
  auto isReleased = std::make_shared<std::atomic<bool>>(false);
  std::unique_ptr<CompileQueue> queue = makeThreadedQueue(
      [isReleased](const std::string &configuration) {
        if (configuration == "endless")
          isReleased->wait(false);
        if (configuration == "bad")
          fail("no good");
        return Binary{.configuration = configuration};
      },
      1, 0.3);
  std::map<std::string, Outcome> expected{{"1", Outcome::Ok},
                                          {"bad", Outcome::CompileError},
                                          {"endless", Outcome::CompileTimeout},
                                          {"later", Outcome::Ok}};
  std::map<std::string, Outcome> outcomes;
  for (const auto &[configuration, outcome] : expected)
    queue->submit(configuration);
  for (int wait = 0; wait < 3000 && outcomes.size() < expected.size(); ++wait)
    if (std::optional<Built> built = queue->next(0.02))
      outcomes[built->configuration] = built->outcome;
  EXPECT_EQ(outcomes, expected);
  queue.reset();
  *isReleased = true;
  isReleased->notify_all();
}

} // namespace
} // namespace heddle::tuner
