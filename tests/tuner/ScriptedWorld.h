#pragma once

#include "runtime/plan/Message.h"
#include "tuner/Fields.h"
#include "tuner/search/Search.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace heddle::tuner {

/// A compiler, a card and a clock that follow a script, so that a search of ten seconds takes a few
/// milliseconds and always goes the same way. Its times are made up: they test logic, not speed.
///
/// The card is noisy, and slows by 15% as it heats. The model that ranks the 360 schedules is blind
/// to `cluster` and `group`, and likes the wrong tile.
class ScriptedWorld : public CompileQueue, public Measurer {
public:
  explicit ScriptedWorld(int launches = 1, unsigned seed = 1) : random(seed) {
    for (int launch = 0; launch < launches; ++launch) {
      std::string p = launches > 1 ? concat(launch + 1, '.') : "";
      std::vector<compiler::Candidate> &list = space.emplace_back();
      for (int width : {64, 128, 160, 192, 224, 256})
        for (int stages : {2, 3, 4, 5, 6})
          for (const char *cluster : {"1x1", "1x2", "2x1"})
            for (int group : {1, 4, 8, 16})
              list.push_back({concat(p, "tile=128x", width, ' ', p, "stages=", stages, ' ', p,
                                     "cluster=", cluster, ' ', p, "group=", group),
                              17e-6 * (1 + 0.2 * std::log2(256.0 / width) + 0.2 / stages)});
      std::ranges::sort(list, {}, [](const compiler::Candidate &each) {
        return std::tie(each.predictedSeconds, each.configuration);
      });
    }
  }

  static constexpr const char *fastest = "tile=128x192 stages=4 cluster=2x1 group=8";

  /// On a rested card.
  double trueSeconds(const std::string &configuration) const {
    Fields fields = parseFields(configuration);
    double seconds = 0;
    for (std::size_t launch = 0; launch < space.size(); ++launch) {
      std::string p = space.size() > 1 ? concat(launch + 1, '.') : "";
      if (!fields.contains(p + "tile"))
        continue;
      auto octaves = [&](const char *key, double from) {
        return std::abs(std::log2(numbersOf(fields.at(p + key)).back() / from));
      };
      seconds += 17e-6 * (1 + 0.25 * octaves("tile", 192) + 0.12 * octaves("stages", 4)) *
                 (1 + 0.03 * octaves("group", 8)) * (fields.at(p + "cluster") == "2x1" ? 1 : 1.06);
    }
    return seconds;
  }

  SearchSetup setup(const std::string &sizes = "M=1024") {
    SearchSetup setup{
        .key = {"program", sizes, "dense", "", "sm_90a", "Scripted card", 132, "f", sizes},
        .compilerBuild = "build",
        .space = space,
        .queue = *this,
        .startMeasurer = [this]() -> Measurer & { return *this; },
        .now = [this] { return clock; }};
    for (std::size_t launch = 0; launch < space.size(); ++launch) {
      setup.firstAlike.push_back(launch % period);
      setup.launchKeys.push_back(setup.key);
      setup.launchKeys.back().program = concat("launch ", launch % period);
    }
    return setup;
  }

  std::size_t width() const override { return cores; }
  void submit(const std::string &configuration) override {
    auto core = std::ranges::min_element(freeAt.begin(), freeAt.begin() + cores);
    *core = std::max(*core, clock) + compileSeconds;
    compiling.emplace(*core, configuration);
    submitted.push_back(configuration);
  }
  std::optional<Built> next(double seconds) override {
    if (compiling.empty() || compiling.begin()->first > clock + seconds) {
      rest(seconds);
      return std::nullopt;
    }
    auto done = compiling.extract(compiling.begin());
    rest(std::max(done.key() - clock, 0.0));
    if (fateOf(done.mapped()) == Outcome::CompileError)
      return Built{done.mapped(), Outcome::CompileError, "it does not fit"};
    auto binary = std::make_shared<Binary>(Binary{.configuration = done.mapped()});
    for (std::size_t launch = 0; space.size() > 1 && launch < space.size(); ++launch) {
      std::vector<compiler::Configuration> alone(space.size());
      alone[launch] = compiler::Configuration(done.mapped()).ofLaunch(launch);
      binary->pieces.push_back(std::make_shared<Binary>(
          Binary{.configuration = compiler::Configuration::join(alone).str(),
                 .launch = static_cast<int>(launch)}));
    }
    return Built{done.mapped(), Outcome::Ok, "", binary, compileSeconds};
  }
  std::vector<std::string> dropWaiting() override { return {}; }

  void check(const Contender &contender) override {
    Outcome fate = fateOf(contender->configuration);
    for (int step = 0; step < (fate == Outcome::Hang ? 50 : 0); ++step) {
      rest(0.02);
      whileWaiting();
    }
    rest(0.015);
    if (fate != Outcome::Ok)
      throw Rejection{contender, fate, "as <scripted>"};
    checked.push_back(contender->configuration);
  }

  std::vector<Cost> time(const std::vector<Contender> &order, double sliceSeconds,
                         Objective objective) override {
    std::vector<Cost> costs;
    for (const Contender &contender : order) {
      const std::string &configuration = contender->configuration;
      if (order.size() > 4 && configuration == failsInFinals)
        throw Rejection{contender, Outcome::Fault, "now and then"};
      clock += sliceSeconds * (objective == Objective::Energy ? energyOverhead : 1);
      timedSeconds[configuration] += sliceSeconds;
      heat = 1 - (1 - heat) * std::exp(-sliceSeconds / 0.3);
      double seconds = trueSeconds(configuration) * (1 + 0.15 * heat) *
                       (1 + noise * std::normal_distribution()(random));
      if (contender->launch >= 0 && piecesIdleAlone)
        seconds = 1e-6;
      double watts = configuration.find("group=4") != std::string::npos ? 600 : 700;
      costs.push_back({seconds, objective == Objective::Energy ? watts * seconds : 0});
      whileWaiting();
    }
    return costs;
  }

  Space space;
  double clock = 0, compileSeconds = 0.5, noise = 0.01;
  double energyOverhead = 1.1;
  std::size_t cores = 8;
  /// Launches that are this far apart are alike.
  std::size_t period = SIZE_MAX;
  std::function<Outcome(const std::string &)> fateOf = [](auto &) { return Outcome::Ok; };
  std::string failsInFinals;
  bool piecesIdleAlone = false;

  std::vector<std::string> submitted, checked;
  std::map<std::string, double> timedSeconds;

private:
  void rest(double seconds) {
    clock += seconds;
    heat *= std::exp(-seconds / 0.3);
  }

  std::mt19937 random;
  double heat = 0;
  std::vector<double> freeAt = std::vector<double>(64);
  std::multimap<double, std::string> compiling;
};

} // namespace heddle::tuner
