#include "tuner/cache/Cache.h"

#include "runtime/plan/Message.h"
#include "tuner/Fields.h"
#include "tuner/cache/Exchange.h"
#include "tuner/cache/Kernels.h"
#include "tuner/cache/Schema.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <fstream>

namespace heddle::tuner {
namespace {

constexpr int patientMilliseconds = 20'000;
/// Once the cache has failed us, a launch does not wait long for it again.
constexpr int impatientMilliseconds = 200;
/// A hit is written down only this often, so that a warm start seldom writes.
constexpr std::int64_t useResolutionSeconds = 3600;

std::string environment(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

/// Absolute, so that it outlives a change of folder and SQLite never takes it for a URI.
std::string absolutePath(const std::string &path) {
  std::error_code error;
  return std::filesystem::absolute(path, error).string();
}

std::string defaultPath() {
  if (std::string path = environment("HEDDLE_CACHE"); !path.empty())
    return path;
  std::string folder = environment("XDG_CACHE_HOME");
  if (!folder.starts_with('/')) {
    if (environment("HOME").empty())
      return "";
    folder = environment("HOME") + "/.cache";
  }
  return folder + "/heddle/cache.sqlite";
}

/// Octaves between two lists of sizes, over those that both give.
double distanceBetween(const std::string &a, const std::string &b) {
  Fields others = parseFields(b);
  double distance = 0;
  for (const auto &[name, value] : parseFields(a)) {
    std::vector<double> ours = numbersOf(value), theirs = numbersOf(others[name]);
    if (!ours.empty() && !theirs.empty())
      distance += std::abs(std::log2((ours[0] + 1) / (theirs[0] + 1)));
  }
  return distance;
}

double volumeOf(const std::string &sizes) {
  double volume = 1;
  for (const auto &[name, value] : parseFields(sizes))
    for (double size : numbersOf(value))
      volume *= size;
  return volume;
}

bool isOnSameCard(const CaseKey &wanted, const CaseKey &stored) {
  return wanted.arch == stored.arch &&
         (wanted.card.empty() || (wanted.card == stored.card && wanted.smCount == stored.smCount));
}

bool matches(const CaseKey &wanted, const CaseKey &stored) {
  return isOnSameCard(wanted, stored) && wanted.flags == stored.flags &&
         wanted.layout == stored.layout && distanceBetween(wanted.bucket, stored.bucket) == 0;
}

/// Of the cases that a key with unknown sizes matches, the largest speaks for them all.
std::optional<Tuned> selectTuned(Database &database, const CaseKey &key,
                                 std::optional<Objective> objective) {
  auto rank = [](const Tuned &tuned) {
    return std::pair(tuned.objective == Objective::Time, volumeOf(tuned.sizes));
  };
  std::optional<Tuned> best;
  for (const CaseRow &row : selectCasesOf(database, key.program))
    if (matches(key, row.key))
      for (const auto &[tuned, created] : selectResults(database, row.id))
        if (tuned.objective == objective.value_or(tuned.objective) &&
            (!best || rank(tuned) > rank(*best)))
          best = tuned;
  return best;
}

std::vector<CaseRecord> readRecords(const std::string &file) {
  std::error_code ignored;
  if (std::filesystem::is_directory(file, ignored))
    fail("cannot import ", file, ": it is a folder");
  std::ifstream stream(file, std::ios::binary);
  if (!stream)
    fail("cannot import ", file, ": ", std::strerror(errno));
  if (stream.peek() != 'S') // A database starts with "SQLite", and JSON cannot.
    return parseExport(concat(stream.rdbuf()), file);
  stream.close();
  std::optional<Database> other = openToRead(absolutePath(file), patientMilliseconds);
  return other ? selectRecords(*other) : std::vector<CaseRecord>();
}

} // namespace

/// Each operation is one transaction on a connection of its own. That costs a fraction of a
/// millisecond, and leaves nothing to go stale across threads, a fork or a file that was replaced.
struct Cache::State {
  std::string path;
  Warn warn;
  std::int64_t kernelLimit;
  std::atomic<bool> hasFailed = false;

  /// With no cache yet, the result is a value-initialised one.
  template <typename Action>
  auto read(const Action &action, int busyMilliseconds = patientMilliseconds) {
    std::optional<Database> database = openToRead(path, busyMilliseconds);
    return database ? action(*database) : decltype(action(*database))();
  }

  template <typename Action>
  auto write(const Action &action, int busyMilliseconds = patientMilliseconds) {
    Database database = openToWrite(path, busyMilliseconds);
    auto result = action(database);
    database.run("COMMIT");
    return result;
  }

  template <typename Action>
  auto tryRead(const Action &action) {
    return orWarn([&](int busyMilliseconds) { return read(action, busyMilliseconds); });
  }

  template <typename Action>
  auto tryWrite(const Action &action) {
    return orWarn([&](int busyMilliseconds) { return write(action, busyMilliseconds); });
  }

  template <typename Attempt>
  auto orWarn(const Attempt &attempt) -> decltype(attempt(0)) {
    try {
      return attempt(hasFailed ? impatientMilliseconds : patientMilliseconds);
    } catch (const std::exception &error) {
      if (!hasFailed.exchange(true))
        warn(concat("nothing will be cached: ", error.what()));
      return {};
    }
  }

  /// Removes rows, then the cases and programs that they leave empty, and shrinks the file.
  template <typename Action>
  CacheCounts remove(const Action &action) {
    if (!openToRead(path, patientMilliseconds))
      return {};
    Database database = openToWrite(path, patientMilliseconds);
    CacheCounts counts = action(database);
    database.run("DELETE FROM cases WHERE id NOT IN"
                 " (SELECT case_id FROM results UNION SELECT case_id FROM measurements);"
                 "DELETE FROM programs WHERE id NOT IN (SELECT program_id FROM cases);"
                 "COMMIT; VACUUM");
    return counts;
  }
};

Cache::Cache(std::string path, Warn warn, std::int64_t kernelLimit) {
  if (!warn)
    warn = [](const std::string &message) {
      std::fprintf(stderr, "heddle: warning: %s\n", message.c_str());
    };
  if (path.empty())
    path = defaultPath();
  bool isOff = path == ":none:";
  state.reset(new State{path.empty() || isOff ? "" : absolutePath(path),
                        isOff ? [](const std::string &) {} : std::move(warn), kernelLimit});
}

Cache::~Cache() = default;

const std::string &Cache::path() const { return state->path; }

std::optional<Tuned> Cache::findTuned(const CaseKey &key) {
  return state->tryRead([&](Database &database) { return selectTuned(database, key, {}); });
}

std::optional<Tuned> Cache::findTuned(const CaseKey &key, Objective objective) {
  return state->tryRead([&](Database &database) { return selectTuned(database, key, objective); });
}

std::vector<Tuned> Cache::findNearest(const CaseKey &key, std::size_t limit) {
  return state->tryRead([&](Database &database) {
    std::multimap<double, Tuned> byDistance;
    for (const CaseRow &row : selectCasesOf(database, key.program)) {
      if (row.key.arch != key.arch)
        continue;
      // Any other difference counts as much as two octaves of one size.
      int differences = !isOnSameCard(key, row.key) + (row.key.layout != key.layout) +
                        (row.key.flags != key.flags);
      for (const auto &[tuned, created] : selectResults(database, row.id))
        byDistance.emplace(distanceBetween(key.sizes, tuned.sizes) + 2 * differences, tuned);
    }
    std::vector<Tuned> nearest;
    for (const auto &[distance, tuned] : byDistance)
      if (nearest.size() < limit)
        nearest.push_back(tuned);
    return nearest;
  });
}

bool Cache::hasTunedLaunches() {
  return state->tryRead([](Database &database) {
    return database.integer("SELECT 1 FROM programs WHERE text GLOB ?", concat(launchMark, '*')) >
           0;
  });
}

bool Cache::storeTuned(const CaseKey &key, const Tuned &tuned) {
  return state->tryWrite([&](Database &database) {
    replaceResult(database, insertCase(database, key), {tuned, std::time(nullptr)});
    return true;
  });
}

std::vector<Measurement> Cache::findMeasurements(const CaseKey &key, Objective objective,
                                                 std::string_view compilerBuild) {
  return state->tryRead([&](Database &database) {
    std::vector<Measurement> found;
    for (const CaseRow &stored : selectCasesOf(database, key.program))
      if (matches(key, stored.key))
        for (MeasurementRow &row : selectMeasurements(database, stored.id))
          if (row.objective == objective && row.sizes == key.sizes && row.compiler == compilerBuild)
            found.push_back(std::move(row.measurement));
    return found;
  });
}

void Cache::storeMeasurements(const CaseKey &key, Objective objective,
                              std::string_view compilerBuild,
                              const std::vector<Measurement> &measurements) {
  state->tryWrite([&](Database &database) {
    std::int64_t id = insertCase(database, key);
    for (const Measurement &measurement : measurements)
      insertMeasurement(
          database, id,
          {objective, key.sizes, std::string(compilerBuild), measurement, std::time(nullptr)});
    return true;
  });
}

std::optional<Binary> Cache::findKernel(const compiler::Request &request,
                                        const Toolchain &toolchain) {
  std::optional<KernelRow> row = state->tryRead(
      [&](Database &database) { return selectKernel(database, request, toolchain); });
  if (!row)
    return std::nullopt;
  if (std::int64_t now = std::time(nullptr); now - row->lastUsed > useResolutionSeconds) {
    auto touch = [&](Database &database) {
      return database.change("UPDATE kernels SET last_used = ? WHERE id = ?", now, row->id);
    };
    try {
      state->write(touch, impatientMilliseconds);
    } catch (const Error &) { // NOLINT(bugprone-empty-catch): a busy or read-only cache still hits.
    }
  }
  return std::move(row->binary);
}

void Cache::storeKernel(const compiler::Request &request, const Toolchain &toolchain,
                        const Binary &binary) {
  state->tryWrite([&](Database &database) {
    insertKernel(database, request, toolchain, binary, std::time(nullptr));
    return evictKernels(database, state->kernelLimit);
  });
}

CardRates Cache::findRates(const std::string &card, int smCount) {
  return state->tryRead([&](Database &database) {
    CardRates rates;
    for (const CardRates::Field &field : CardRates::fields) {
      Rows rows =
          database.query("SELECT value FROM rates WHERE card = ? AND sm_count = ? AND name = ?",
                         card, smCount, std::string_view(field.name));
      if (rows.next() && std::isfinite(rows.real(0)))
        rates.*field.measured = rows.real(0);
    }
    return rates;
  });
}

bool Cache::storeRates(const std::string &card, int smCount, const CardRates &rates) {
  return state->tryWrite([&](Database &database) {
    for (const CardRates::Field &field : CardRates::fields)
      if (rates.*field.measured > 0)
        database.change("REPLACE INTO rates VALUES (?, ?, ?, ?, ?)", card, smCount,
                        std::string_view(field.name), rates.*field.measured, std::time(nullptr));
    return true;
  });
}

CacheListing Cache::list() {
  return state->read([](Database &database) {
    CacheListing listing{.kernels = database.integer("SELECT count(*) FROM kernels"),
                         .kernelBytes = database.integer("SELECT sum(bytes) FROM kernels")};
    for (const CaseRow &row : selectCases(database)) {
      if (row.key.program.starts_with(launchMark)) {
        ++listing.launches;
        continue;
      }
      CacheEntry &entry = listing.entries.emplace_back(CacheEntry{row.key});
      for (const ResultRow &result : selectResults(database, row.id))
        entry.results.push_back(result.tuned);
      entry.measurements =
          database.integer("SELECT count(*) FROM measurements WHERE case_id = ?", row.id);
    }
    return listing;
  });
}

std::string Cache::exportJson() { return formatExport(state->read(selectRecords)); }

CacheCounts Cache::importFile(const std::string &file) {
  std::vector<CaseRecord> records = readRecords(file);
  return state->write([&](Database &database) { return mergeRecords(database, records); });
}

CacheCounts Cache::prune(const PruneOptions &options) {
  if (!(options.olderThanDays.value_or(0) >= 0) || options.kernelBytes.value_or(0) < 0)
    fail("an age or a size to prune to cannot be negative");
  return state->remove([&](Database &database) {
    CacheCounts counts;
    if (options.olderThanDays) {
      double cutoff = static_cast<double>(std::time(nullptr)) - *options.olderThanDays * 86400;
      database.change("DELETE FROM rates WHERE created <= ?", cutoff);
      counts.results = database.change("DELETE FROM results WHERE created <= ?", cutoff);
      counts.measurements = database.change("DELETE FROM measurements WHERE created <= ?", cutoff);
      counts.kernels = database.change("DELETE FROM kernels WHERE last_used <= ?", cutoff);
    }
    if (options.keepOnly)
      counts.kernels += database.change("DELETE FROM kernels WHERE compiler != ? OR assembler != ?",
                                        options.keepOnly->compiler, options.keepOnly->assembler);
    counts.kernels += evictKernels(database, options.kernelBytes.value_or(state->kernelLimit));
    return counts;
  });
}

CacheCounts Cache::clear() {
  try {
    return state->remove([](Database &database) {
      // Deleting would not notice a lost column.
      selectRecords(database);
      database.run("DELETE FROM rates");
      return CacheCounts{database.change("DELETE FROM results"),
                         database.change("DELETE FROM measurements"),
                         database.change("DELETE FROM kernels")};
    });
  } catch (const DamagedDatabase &) {
    if (!isMarkedAsCache(state->path))
      throw;
    Database(state->path, /*mayCreate=*/false, patientMilliseconds).reset();
    state->warn(concat(state->path, " was damaged, so it was emptied without counting its rows"));
    return {};
  }
}

} // namespace heddle::tuner
