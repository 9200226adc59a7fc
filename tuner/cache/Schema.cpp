#include "tuner/cache/Schema.h"

#include "runtime/plan/Message.h"

#include <array>
#include <filesystem>
#include <fstream>

#include <endian.h>

namespace heddle::tuner {
namespace {

namespace fs = std::filesystem;

/// "Hedl", in the header of every cache file.
constexpr int applicationId = 0x4865646c;

constexpr const char *tables = R"sql(
CREATE TABLE programs (
  id INTEGER PRIMARY KEY,
  text TEXT NOT NULL UNIQUE);

CREATE TABLE cases (
  id INTEGER PRIMARY KEY,
  program_id INTEGER NOT NULL REFERENCES programs,
  bucket TEXT NOT NULL, layout TEXT NOT NULL, flags TEXT NOT NULL,
  arch TEXT NOT NULL, card TEXT NOT NULL, sm_count INTEGER NOT NULL,
  kernel TEXT NOT NULL,
  UNIQUE (program_id, bucket, layout, flags, arch, card, sm_count));

CREATE TABLE results (
  case_id INTEGER NOT NULL REFERENCES cases,
  objective TEXT NOT NULL, configuration TEXT NOT NULL, sizes TEXT NOT NULL,
  seconds REAL NOT NULL, default_seconds REAL NOT NULL,
  joules REAL NOT NULL, default_joules REAL NOT NULL,
  tried INTEGER NOT NULL, legal INTEGER NOT NULL, budget_seconds REAL NOT NULL,
  created INTEGER NOT NULL, launches TEXT NOT NULL DEFAULT '',
  PRIMARY KEY (case_id, objective));

CREATE TABLE measurements (
  id INTEGER PRIMARY KEY,
  case_id INTEGER NOT NULL REFERENCES cases,
  objective TEXT NOT NULL, sizes TEXT NOT NULL, compiler TEXT NOT NULL,
  launch INTEGER NOT NULL, configuration TEXT NOT NULL,
  outcome TEXT NOT NULL, message TEXT NOT NULL,
  seconds REAL NOT NULL, joules REAL NOT NULL, relative REAL NOT NULL,
  predicted_seconds REAL NOT NULL, at_seconds REAL NOT NULL,
  created INTEGER NOT NULL,
  UNIQUE (case_id, objective, sizes, compiler, created, at_seconds, launch, configuration));

CREATE TABLE kernels (
  id INTEGER PRIMARY KEY,
  key_hash INTEGER NOT NULL, checksum INTEGER NOT NULL,
  bytes INTEGER NOT NULL, last_used INTEGER NOT NULL,
  compiler TEXT NOT NULL, assembler TEXT NOT NULL,
  key TEXT NOT NULL, configuration TEXT NOT NULL, plan TEXT NOT NULL, image BLOB NOT NULL);
CREATE INDEX kernels_by_key ON kernels (key_hash);

CREATE TABLE rates (
  card TEXT NOT NULL, sm_count INTEGER NOT NULL, name TEXT NOT NULL, value REAL NOT NULL,
  created INTEGER NOT NULL,
  PRIMARY KEY (card, sm_count, name));
)sql";

[[noreturn]] void refuseStranger(const std::string &path) {
  fail(path, " is not a Heddle cache, and was left untouched");
}

bool fileExists(const std::string &path) {
  if (path.empty())
    fail("there is no place for a cache: set HEDDLE_CACHE, XDG_CACHE_HOME or HOME");
  std::error_code error;
  if (!fs::exists(path, error))
    return false;
  // SQLite takes a file of one byte for an empty database.
  if (!fs::is_regular_file(path, error) || fs::file_size(path, error) == 1)
    refuseStranger(path);
  return true;
}

/// 0 if the file has no tables yet.
std::int64_t versionOf(Database &database, const std::string &path) {
  std::int64_t id = database.integer("PRAGMA application_id");
  std::int64_t version = database.integer("PRAGMA user_version");
  if (id == 0 && version == 0 && database.integer("SELECT count(*) FROM sqlite_master") == 0)
    return 0;
  if (id != applicationId || version < 1)
    refuseStranger(path);
  if (version > schemaVersion)
    fail(path, " was written by a newer Heddle (schema ", version, ", this one reads ",
         schemaVersion, "), and was left untouched");
  return version;
}

} // namespace

std::optional<Database> openToRead(const std::string &path, int busyMilliseconds) {
  if (!fileExists(path))
    return std::nullopt;
  Database database(path, false, busyMilliseconds);
  database.run("BEGIN");
  std::int64_t version = versionOf(database, path);
  if (version == 0)
    return std::nullopt;
  // The file may be read-only, so a view in memory stands in for the migration.
  if (version == 1)
    database.run("PRAGMA temp_store = MEMORY;"
                 "CREATE TEMP VIEW results AS SELECT *, '' AS launches FROM main.results");
  return database;
}

Database openToWrite(const std::string &path, int busyMilliseconds) {
  if (!fileExists(path)) {
    std::error_code error;
    fs::create_directories(fs::path(path).parent_path(), error);
    if (error)
      fail(path, ": cannot create its folder: ", error.message());
  }
  Database database(path, true, busyMilliseconds);
  // Two readers that both went on to write would deadlock, so writers queue up from the start.
  database.run("BEGIN IMMEDIATE");
  std::int64_t version = versionOf(database, path);
  if (version == 0)
    database.run(concat(tables, "PRAGMA application_id = ", std::to_string(applicationId)));
  if (version == 1)
    database.run("ALTER TABLE results ADD COLUMN launches TEXT NOT NULL DEFAULT ''");
  if (version != schemaVersion)
    database.run(concat("PRAGMA user_version = ", schemaVersion));
  return database;
}

bool isMarkedAsCache(const std::string &path) {
  // The header's big-endian words at bytes 60 and 68.
  constexpr int versionWord = 15, idWord = 17;
  std::array<std::uint32_t, idWord + 1> words{};
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char *>(words.data()), sizeof words);
  return be32toh(words[idWord]) == applicationId && be32toh(words[versionWord]) <= schemaVersion;
}

} // namespace heddle::tuner
