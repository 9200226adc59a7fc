#pragma once

#include "heddle/error.h"

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>

struct sqlite3;
struct sqlite3_stmt;

/// The little of SQLite that the cache needs. Values are always bound, never spliced into the SQL,
/// and every fault is an `Error` that names the file.
namespace heddle::tuner {

/// The file is no sound database, or its tables are not as the schema has them.
class DamagedDatabase : public Error {
public:
  using Error::Error;
};

struct Blob {
  std::string_view bytes;
};

class Rows {
public:
  /// Moves to the next row, if there is one.
  bool next();
  std::int64_t integer(int column) const;
  double real(int column) const;
  /// Of a text or a blob.
  std::string text(int column) const;

private:
  friend class Database;
  Rows(sqlite3 *connection, const std::string &sql);
  void bind(int position, std::string_view value);
  void bind(int position, Blob value);
  void bindInteger(int position, std::int64_t value);
  void bind(int position, std::integral auto value) { bindInteger(position, value); }
  void bind(int position, double value);

  sqlite3 *connection;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt *)> statement;
};

/// One connection. A transaction still open when it closes is rolled back.
class Database {
public:
  Database(const std::string &path, bool mayCreate, int busyMilliseconds);

  template <typename... Values>
  Rows query(const std::string &sql, const Values &...values) {
    Rows rows(connection.get(), sql);
    [[maybe_unused]] int position = 0;
    (rows.bind(++position, values), ...);
    return rows;
  }

  /// The first column of the first row, or 0 if there is none.
  template <typename... Values>
  std::int64_t integer(const std::string &sql, const Values &...values) {
    Rows rows = query(sql, values...);
    return rows.next() ? rows.integer(0) : 0;
  }

  /// Returns how many rows changed.
  template <typename... Values>
  std::int64_t change(const std::string &sql, const Values &...values) {
    query(sql, values...).next();
    return changes();
  }

  /// Runs any number of statements.
  void run(const std::string &sql);

  /// Makes the file an empty database, however damaged it is. Other connections stay safe.
  void reset();

private:
  std::int64_t changes() const;

  std::unique_ptr<sqlite3, int (*)(sqlite3 *)> connection;
};

} // namespace heddle::tuner
