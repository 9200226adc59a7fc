#include "tuner/cache/Tuned.h"

#include "runtime/plan/Message.h"

#include <algorithm>

namespace heddle::tuner {

using compiler::Configuration;

constexpr std::string_view beforeBucket = " @ ";

static std::vector<std::string> linesOf(const std::string &text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);)
    lines.push_back(line);
  return lines;
}

std::string describeLaunches(const std::vector<CaseKey> &keys) {
  std::string text;
  for (const CaseKey &key : keys)
    text += concat(key.program, beforeBucket, key.bucket, '\n');
  return text;
}

bool Tuned::isMeasuredFor(const std::vector<CaseKey> &keys) const {
  // Version 1 does not say, but a program's only launch is the whole program, then as now.
  if (launches.empty() && keys.size() == 1)
    return std::ranges::none_of(Configuration::parseOrEmpty(configuration).fields(),
                                &Configuration::Field::launch);
  return std::ranges::equal(linesOf(launches), keys,
                            [](const std::string &line, const CaseKey &key) {
                              return line.starts_with(concat(key.program, beforeBucket));
                            });
}

std::vector<Configuration> Tuned::fieldsFor(const std::vector<CaseKey> &keys) const {
  Configuration stored = Configuration::parseOrEmpty(configuration);
  std::vector<std::string> unclaimed = linesOf(launches), wanted = linesOf(describeLaunches(keys));
  if (isMeasuredFor(keys))
    unclaimed = wanted;
  std::vector<Configuration> fields;
  for (const std::string &launch : wanted) {
    auto equal = std::ranges::find(unclaimed, launch);
    fields.emplace_back();
    if (equal != unclaimed.end()) {
      fields.back() = stored.ofLaunch(equal - unclaimed.begin());
      equal->clear();
    }
  }
  return fields;
}

} // namespace heddle::tuner
