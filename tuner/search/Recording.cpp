#include "tuner/search/Recording.h"

#include "runtime/plan/Message.h"
#include "tuner/report/Report.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

namespace heddle::tuner {
namespace {

constexpr std::string_view firstLine = "heddle-recording 1";
constexpr int randomOrders = 200;

std::vector<Trial> allButDefaults(const Recording &recording) {
  std::vector<Trial> trials;
  for (std::size_t launch = 0; launch < recording.space.size(); ++launch)
    for (std::size_t candidate = 1; candidate < recording.space[launch].size(); ++candidate)
      trials.push_back({launch, candidate});
  return trials;
}

/// The whole program's relative time with the best of each launch, whose savings add up.
double timeAfter(const Recording &recording, const std::vector<Trial> &trials) {
  std::vector<double> best(recording.space.size(), 1);
  for (auto [launch, candidate] : trials)
    best[launch] = std::min(best[launch], recording.relatives[launch][candidate].value_or(1));
  double time = 1;
  for (double relative : best)
    time -= 1 - relative;
  return time;
}

double scoreOf(const Recording &recording, const std::vector<Trial> &trials) {
  return timeAfter(recording, allButDefaults(recording)) / timeAfter(recording, trials);
}

} // namespace

std::string recordingOf(const TuneResult &result) {
  std::map<std::pair<int, std::string>, Measurement> latest;
  for (const Measurement &measurement : result.measurements)
    if (!measurement.isFinalist())
      latest[{measurement.launch, measurement.configuration}] = measurement;
  if (static_cast<int>(latest.size()) < result.best.candidatesLegal)
    fail("only a whole search can be recorded, and this one measured ", latest.size(), " of ",
         result.best.candidatesLegal, " configurations; use --exhaustive");

  std::vector<Measurement> lines;
  lines.reserve(latest.size());
  for (const auto &[name, measurement] : latest)
    lines.push_back(measurement);
  std::ranges::sort(lines, {}, [](const Measurement &line) {
    return std::tuple(line.launch, line.relative != 1, line.predictedSeconds, line.configuration);
  });
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.precision(4);
  text << firstLine << "\nabout " << result.key.kernel << ' ' << result.key.sizes << " on "
       << result.key.card << '\n';
  // Of like launches only the first is measured, and a recording's numbers have no gaps.
  std::set<int> launches;
  for (const Measurement &line : lines) {
    launches.insert(line.launch);
    text << launches.size() - 1 << ' ' << line.predictedSeconds * 1e6 << ' ';
    (line.outcome == Outcome::Ok ? text << line.relative : text << '-')
        << ' ' << line.configuration << '\n';
  }
  return text.str();
}

Recording parseRecording(std::string_view text) {
  std::istringstream lines{std::string(text)};
  Recording recording;
  std::string line;
  if (!std::getline(lines, line) || line != firstLine || !(lines >> line >> std::ws) ||
      line != "about" || !std::getline(lines, recording.about))
    fail("a recording starts with the lines `", firstLine, "` and `about ...`");
  for (int number = 3; std::getline(lines, line); ++number) {
    std::istringstream words(line);
    std::size_t launch = 0;
    double microseconds = 0, relative = 0;
    std::string measured, configuration;
    words >> launch >> microseconds >> measured;
    std::istringstream(measured) >> relative;
    if (!words || launch > recording.space.size() || (measured != "-" && !(relative > 0)))
      fail("line ", number, " of the recording is damaged");
    std::getline(words >> std::ws, configuration);
    recording.space.resize(std::max(recording.space.size(), launch + 1));
    recording.relatives.resize(recording.space.size());
    recording.space[launch].push_back({configuration, microseconds / 1e6});
    recording.relatives[launch].push_back(relative > 0 ? std::optional(relative) : std::nullopt);
  }
  return recording;
}

double replayStrategy(const Recording &recording, std::size_t trials, std::size_t width) {
  std::vector<std::size_t> allDistinct(recording.space.size());
  std::iota(allDistinct.begin(), allDistinct.end(), 0);
  Strategy strategy(recording.space, allDistinct, Choice(recording.space.size()));
  std::vector<Trial> proposed;
  while (proposed.size() < trials) {
    if (proposed.size() >= width) {
      Trial oldest = proposed[proposed.size() - width];
      strategy.report(oldest, recording.relatives[oldest.launch][oldest.candidate]);
    }
    std::optional<Trial> trial = strategy.propose();
    if (!trial)
      break;
    proposed.push_back(*trial);
  }
  return scoreOf(recording, proposed);
}

double replayRandom(const Recording &recording, std::size_t trials) {
  std::vector<Trial> all = allButDefaults(recording);
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): a replay must repeat.
  double logs = 0;
  for (int order = 0; order < randomOrders; ++order) {
    std::vector<Trial> drawn;
    std::sample(all.begin(), all.end(), std::back_inserter(drawn), trials, random);
    logs += std::log(scoreOf(recording, drawn));
  }
  return std::exp(logs / randomOrders);
}

} // namespace heddle::tuner
