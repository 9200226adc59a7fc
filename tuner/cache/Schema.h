#pragma once

#include "tuner/cache/Database.h"

#include <optional>

/// The cache's tables, and the checks that keep us out of any file that is not a cache we know.
/// Opening returns a connection inside a transaction.
namespace heddle::tuner {

constexpr int schemaVersion = 2;

/// Writes nothing, and returns nothing if there is no cache yet.
std::optional<Database> openToRead(const std::string &path, int busyMilliseconds);

/// Creates the folder, the file and the tables, or migrates them, as needed. The caller commits.
Database openToWrite(const std::string &path, int busyMilliseconds);

/// Whether the file's header, read without SQLite, is that of a cache that this release knows.
bool isMarkedAsCache(const std::string &path);

} // namespace heddle::tuner
