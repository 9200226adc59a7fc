#include "tuner/Recall.h"

namespace heddle::tuner {

using compiler::Configuration;

std::optional<Recalled> recall(const compiler::PlannedProgram &program,
                               const compiler::Request &request, std::string_view card,
                               const std::optional<Tuned> &own, Cache &cache) {
  Configuration pinned(request.configuration);
  bool mayShare = pinned.empty() && cache.hasTunedLaunches();
  if (!own && !mayShare)
    return std::nullopt;

  std::vector<CaseKey> launches = launchCasesOf(caseOf(request, card), program.fingerprints());
  std::vector<Configuration> fields = own.value_or(Tuned()).fieldsFor(launches);
  bool hasOwn = false;
  for (std::size_t launch = 0; launch < launches.size(); ++launch) {
    auto serves = [&] {
      return !fields[launch].empty() && program.accepts(launch, fields[launch]);
    };
    if (serves()) {
      hasOwn = true;
      continue;
    }
    std::optional<Tuned> shared = mayShare ? cache.findTuned(launches[launch]) : std::nullopt;
    fields[launch] = Configuration::parseOrEmpty(shared.value_or(Tuned()).configuration);
    if (!serves())
      fields[launch] = {};
  }
  Configuration known = Configuration::join(fields);
  if (known.empty())
    return std::nullopt;
  if (own && known == Configuration::parseOrEmpty(own->configuration))
    return Recalled{own->configuration, "tuned"};
  known.append(pinned);
  return Recalled{known.str(), hasOwn ? "tuned" : "shared"};
}

} // namespace heddle::tuner
