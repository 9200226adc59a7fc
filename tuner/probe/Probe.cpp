#include "tuner/probe/Probe.h"

#include "runtime/plan/Message.h"
#include "tuner/probe/Groups.h"

#include <algorithm>

namespace heddle::probe {
namespace {

struct Recipe {
  std::string_view name;
  void (*plan)(Lab &);
  /// What it needs, if only Hopper has that.
  std::string_view needs;
};

// The tensor cores come last, since they leave the card hot.
constexpr Recipe recipes[] = {
    {"device", planDevice},
    {"memory", planMemory},
    {"transfers", planTransfers},
    {"copies", planCopies},
    {"cluster", planCluster, "distributed shared memory"},
    {"dpx", planDpx, "DPX"},
    {"reduction", planReduction},
    {"mma", planMma},
    {"wgmma", planWgmma, "wgmma"},
};

void requireKnown(const std::string &name) {
  std::string choices;
  for (const Recipe &recipe : recipes) {
    if (recipe.name == name)
      return;
    choices += concat(choices.empty() ? "" : ", ", recipe.name);
  }
  fail("there is no group named '", name, "': choose from ", choices);
}

} // namespace

Findings probe(const Settings &settings, const std::vector<std::string> &groups) {
  std::ranges::for_each(groups, requireKnown);
  if (settings.device.driver().isEmulator && settings.effort != Effort::Check)
    fail(
        "the emulator measures no time; with --check it runs the kernels and checks their results");
  Lab lab(settings);
  Findings findings;
  for (const Recipe &recipe : recipes) {
    if (!groups.empty() && !std::ranges::count(groups, recipe.name))
      continue;
    Group group{std::string(recipe.name)};
    if (!recipe.needs.empty() && settings.target.arch != "sm_90a") {
      group.lack =
          concat(recipe.needs, " needs sm_90a, and the code is for ", settings.target.arch);
    } else {
      if (settings.onGroup)
        settings.onGroup(group.name);
      lab.run(group, recipe.plan);
    }
    findings.groups.push_back(std::move(group));
  }
  findings.rates = lab.rates;
  return findings;
}

} // namespace heddle::probe
