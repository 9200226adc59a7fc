#pragma once

#include "tuner/cache/Cache.h"
#include "tuner/cache/Database.h"

/// Cases, results and measurements as rows. Times of day are seconds since 1970.
namespace heddle::tuner {

struct CaseRow {
  std::int64_t id;
  CaseKey key;
};

struct ResultRow {
  Tuned tuned;
  std::int64_t created;
};

struct MeasurementRow {
  Objective objective;
  std::string sizes, compiler;
  Measurement measurement;
  std::int64_t created;
};

std::vector<CaseRow> selectCases(Database &database);
std::vector<CaseRow> selectCasesOf(Database &database, const std::string &program);
/// Time before energy.
std::vector<ResultRow> selectResults(Database &database, std::int64_t caseId);
std::vector<MeasurementRow> selectMeasurements(Database &database, std::int64_t caseId);

/// Returns the case's id, whether or not it is new.
std::int64_t insertCase(Database &database, const CaseKey &key);
void replaceResult(Database &database, std::int64_t caseId, const ResultRow &row);
/// Returns false if the row was there already.
bool insertMeasurement(Database &database, std::int64_t caseId, const MeasurementRow &row);

} // namespace heddle::tuner
