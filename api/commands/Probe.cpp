#include "tuner/probe/Probe.h"

#include "api/Json.h"
#include "api/commands/Commands.h"
#include "api/commands/Outputs.h"
#include "api/jit/Platform.h"
#include "runtime/plan/Message.h"
#include "tuner/cache/Cache.h"

#include <filesystem>

namespace heddle::commands {
namespace {

using api::Json;

constexpr int formatVersion = 1;

Json textOrNull(const std::string &text) { return text.empty() ? Json() : Json(text); }

Json jsonOf(const probe::Group &group) {
  Json::Members tables;
  for (const probe::Table &table : group.tables) {
    std::vector<Json> rows;
    for (const probe::Row &row : table.rows) {
      Json::Members cells;
      for (const probe::Cell &cell : row)
        cells.emplace_back(table.columns.at(cells.size()).key,
                           std::visit([](const auto &value) { return Json(value); }, cell));
      rows.push_back(Json::object(cells));
    }
    tables.emplace_back(table.key, Json::object({{"title", table.title},
                                                 {"method", table.method},
                                                 {"rows", Json::array(rows)}}));
  }
  return Json::object({{"lack", textOrNull(group.lack)},
                       {"failure", textOrNull(group.failure)},
                       {"notes", Json::arrayOf(group.notes)},
                       {"checked", group.checked},
                       {"tables", Json::object(tables)}});
}

runtime::Device deviceFor(const ProbeSettings &settings) {
  Device kind = settings.options.device;
  if (kind == Device::automatic && settings.onlyChecks && !hasGpu())
    kind = Device::emulator;
  try {
    return runtime::Device(api::driverOf(kind));
  } catch (const Error &fault) {
    fail("`heddle probe` measures on a GPU, and there is none: ", fault.what(),
         "\nWithout one, `heddle probe --check` runs its kernels on the emulator, untimed.");
  }
}

/// Says what it did, for the end of the report.
std::string storeRates(const ProbeSettings &settings, const runtime::Device &device,
                       const api::Platform &platform, const tuner::CardRates &rates,
                       bool &isStored) {
  std::string list;
  for (const auto &field : tuner::CardRates::fields)
    if (rates.*field.measured > 0)
      list += concat("  ", field.name, " = ", rates.*field.measured, "\n");
  if (list.empty())
    return "";
  tuner::Cache cache(settings.options.cache);
  // A short run, or older instructions, would misjudge the card.
  isStored = !settings.isQuick && platform.target.arch == device.facts().arch &&
             cache.storeRates(platform.card, device.facts().smCount, rates);
  return concat("\nRates for the cost model and `heddle bench`, ",
                isStored ? "stored in " + cache.path() : "not stored", "\n", list);
}

/// Kernels get their names as they are built, so any `.ptx` file that is there may be replaced.
void checkPtxFolder(const ProbeSettings &settings) {
  namespace fs = std::filesystem;
  const std::string &folder = settings.ptxFolder;
  std::error_code error;
  fs::create_directories(folder, error);
  fs::directory_iterator entries =
      error ? fs::directory_iterator() : fs::directory_iterator(folder, error);
  if (error)
    fail("cannot write PTX into '", folder, "': ", error.message());
  for (const fs::path &file : entries)
    if (file.extension() == ".ptx")
      outputsSparing(settings.options.cache).claim(file, runtime::FileKind::Ptx, "a kernel");
}

void writePtx(const ProbeSettings &settings, const std::string &entry, const std::string &ptx) {
  std::string path = concat(settings.ptxFolder, "/", entry, ".ptx");
  runtime::OutputFiles files = outputsSparing(settings.options.cache);
  files.claim(path, runtime::FileKind::Ptx, "a kernel");
  files.put(path, ptx);
  files.commit();
}

runtime::OutputFiles claimOutputs(const ProbeSettings &settings) {
  // This comes first, since the others may go into that folder.
  if (!settings.ptxFolder.empty())
    checkPtxFolder(settings);
  runtime::OutputFiles files = outputsSparing(settings.options.cache);
  if (!settings.jsonFile.empty())
    files.claim(settings.jsonFile, runtime::FileKind::ProbeResults, "the JSON");
  if (!settings.reportFile.empty())
    files.claim(settings.reportFile, runtime::FileKind::ProbeReport, "the report");
  return files;
}

} // namespace

Report probe(const ProbeSettings &settings) {
  runtime::OutputFiles files = claimOutputs(settings);
  runtime::Device device = deviceFor(settings);
  api::Platform platform = api::Platform::on(device, settings.options);
  probe::Effort effort = settings.onlyChecks ? probe::Effort::Check
                         : settings.isQuick  ? probe::Effort::Quick
                                             : probe::Effort::Full;
  probe::Settings how{device, platform.target, platform.findAssembler(), platform.cubinArch,
                      effort};
  how.onGroup = [&](const std::string &group) { settings.note("probing " + group); };
  if (!settings.ptxFolder.empty())
    how.onKernel = [&](const std::string &entry, const std::string &ptx) {
      writePtx(settings, entry, ptx);
    };
  auto [groups, rates] = probe::probe(how, settings.groups);

  const std::string &card = device.facts().name;
  bool isStored = false;
  Report report{concat(card, ", with code for ", platform.target.arch, "\n\n",
                       probe::textOf(groups),
                       storeRates(settings, device, platform, rates, isStored))};
  Json::Members named, measured;
  for (const probe::Group &group : groups) {
    named.emplace_back(group.name, jsonOf(group));
    if (!group.failure.empty() && report.failure.empty())
      report.failure = concat("the group ", group.name, " failed: ", group.failure);
  }
  for (const auto &field : tuner::CardRates::fields)
    if (rates.*field.measured > 0)
      measured.emplace_back(field.name, rates.*field.measured);
  constexpr const char *efforts[] = {"check", "quick", "full"};
  report.json = Json::object({{"format", "heddle-probe"},
                              {"version", formatVersion},
                              {"device", card},
                              {"arch", platform.target.arch},
                              {"effort", efforts[static_cast<int>(effort)]},
                              {"groups", Json::object(named)},
                              {"rates", Json::object(measured)},
                              {"stored", isStored}})
                    .str();

  if (!settings.jsonFile.empty())
    files.put(settings.jsonFile, report.json + "\n");
  if (!settings.reportFile.empty())
    files.put(settings.reportFile, probe::htmlOf(groups, card));
  try {
    files.commit();
  } catch (const Error &fault) {
    report.failure = fault.what();
  }
  return report;
}

} // namespace heddle::commands
