#include "tuner/cache/Database.h"

#include "runtime/plan/Message.h"

#include <sqlite3.h>

namespace heddle::tuner {
namespace {

void check(sqlite3 *connection, int status) {
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE)
    return;
  std::string path = sqlite3_db_filename(connection, "main");
  std::string fault = concat(path, ": ", sqlite3_errmsg(connection));
  // Our statements are sound, so a plain error means a missing table or column.
  if (status == SQLITE_CORRUPT || status == SQLITE_ERROR)
    throw DamagedDatabase(
        concat(fault, "; to start afresh, run `heddle cache clear` on it, or remove the file"));
  if (status == SQLITE_NOTADB)
    throw DamagedDatabase(concat(fault, "; if it was a cache, remove the file"));
  fail(fault);
}

/// SQLite takes a null pointer for NULL, even with a length of 0.
const char *dataOf(std::string_view bytes) { return bytes.empty() ? "" : bytes.data(); }

} // namespace

Rows::Rows(sqlite3 *connection, const std::string &sql)
    : connection(connection), statement(nullptr, sqlite3_finalize) {
  sqlite3_stmt *prepared = nullptr;
  check(connection, sqlite3_prepare_v2(connection, sql.c_str(), -1, &prepared, nullptr));
  statement.reset(prepared);
}

void Rows::bind(int position, std::string_view value) {
  check(connection, sqlite3_bind_text64(statement.get(), position, dataOf(value), value.size(),
                                        SQLITE_TRANSIENT, SQLITE_UTF8));
}

void Rows::bind(int position, Blob value) {
  check(connection, sqlite3_bind_blob64(statement.get(), position, dataOf(value.bytes),
                                        value.bytes.size(), SQLITE_TRANSIENT));
}

void Rows::bindInteger(int position, std::int64_t value) {
  check(connection, sqlite3_bind_int64(statement.get(), position, value));
}

void Rows::bind(int position, double value) {
  check(connection, sqlite3_bind_double(statement.get(), position, value));
}

bool Rows::next() {
  int status = sqlite3_step(statement.get());
  check(connection, status);
  return status == SQLITE_ROW;
}

std::int64_t Rows::integer(int column) const {
  return sqlite3_column_int64(statement.get(), column);
}

double Rows::real(int column) const { return sqlite3_column_double(statement.get(), column); }

std::string Rows::text(int column) const {
  const auto *bytes = static_cast<const char *>(sqlite3_column_blob(statement.get(), column));
  return bytes ? std::string(bytes, sqlite3_column_bytes(statement.get(), column)) : "";
}

Database::Database(const std::string &path, bool mayCreate, int busyMilliseconds)
    : connection(nullptr, sqlite3_close_v2) {
  // A file that may not be written is opened for reading all the same.
  int flags = SQLITE_OPEN_READWRITE | (mayCreate ? SQLITE_OPEN_CREATE : 0);
  sqlite3 *opened = nullptr;
  int status = sqlite3_open_v2(path.c_str(), &opened, flags, nullptr);
  connection.reset(opened);
  if (status != SQLITE_OK)
    fail(path, ": ", sqlite3_errstr(status));
  sqlite3_busy_timeout(opened, busyMilliseconds);
  // The file may be anyone's: run none of its triggers or views.
  sqlite3_db_config(opened, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, nullptr);
  sqlite3_db_config(opened, SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
}

void Database::run(const std::string &sql) {
  check(connection.get(), sqlite3_exec(connection.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Database::reset() {
  sqlite3_db_config(connection.get(), SQLITE_DBCONFIG_RESET_DATABASE, 1, nullptr);
  run("VACUUM");
  sqlite3_db_config(connection.get(), SQLITE_DBCONFIG_RESET_DATABASE, 0, nullptr);
}

std::int64_t Database::changes() const { return sqlite3_changes(connection.get()); }

} // namespace heddle::tuner
