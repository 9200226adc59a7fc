#include "tuner/cache/Tables.h"

namespace heddle::tuner {
namespace {

const std::string caseQuery =
    "SELECT cases.id, text, bucket, layout, flags, arch, card, sm_count, kernel"
    " FROM cases JOIN programs ON programs.id = program_id ";

std::vector<CaseRow> readCases(Rows rows) {
  std::vector<CaseRow> cases;
  while (rows.next())
    cases.push_back({rows.integer(0),
                     {rows.text(1), rows.text(2), rows.text(3), rows.text(4), rows.text(5),
                      rows.text(6), static_cast<int>(rows.integer(7)), rows.text(8)}});
  return cases;
}

Objective objectiveNamed(std::string_view name) {
  return name == nameOf(Objective::Energy) ? Objective::Energy : Objective::Time;
}

} // namespace

std::vector<CaseRow> selectCases(Database &database) {
  return readCases(database.query(caseQuery + "ORDER BY kernel, cases.id"));
}

std::vector<CaseRow> selectCasesOf(Database &database, const std::string &program) {
  return readCases(database.query(caseQuery + "WHERE text = ? ORDER BY cases.id", program));
}

std::vector<ResultRow> selectResults(Database &database, std::int64_t caseId) {
  Rows rows = database.query(
      "SELECT configuration, objective, sizes, seconds, default_seconds, joules, default_joules,"
      " tried, legal, budget_seconds, created, launches FROM results WHERE case_id = ?"
      " ORDER BY objective DESC",
      caseId);
  std::vector<ResultRow> results;
  while (rows.next())
    results.push_back({{rows.text(0), objectiveNamed(rows.text(1)), rows.text(2), rows.real(3),
                        rows.real(4), rows.real(5), rows.real(6), static_cast<int>(rows.integer(7)),
                        static_cast<int>(rows.integer(8)), rows.real(9), rows.text(11)},
                       rows.integer(10)});
  return results;
}

std::vector<MeasurementRow> selectMeasurements(Database &database, std::int64_t caseId) {
  Rows rows = database.query(
      "SELECT objective, sizes, compiler, launch, configuration, outcome, message, seconds, joules,"
      " relative, predicted_seconds, at_seconds, created FROM measurements WHERE case_id = ?"
      " ORDER BY id",
      caseId);
  std::vector<MeasurementRow> measurements;
  while (rows.next())
    measurements.push_back(
        {objectiveNamed(rows.text(0)),
         rows.text(1),
         rows.text(2),
         {static_cast<int>(rows.integer(3)), rows.text(4),
          parseOutcome(rows.text(5)).value_or(Outcome::Fault), rows.text(6), rows.real(7),
          rows.real(8), rows.real(9), rows.real(10), rows.real(11)},
         rows.integer(12)});
  return measurements;
}

std::int64_t insertCase(Database &database, const CaseKey &key) {
  database.change("INSERT OR IGNORE INTO programs (text) VALUES (?)", key.program);
  std::int64_t program = database.integer("SELECT id FROM programs WHERE text = ?", key.program);
  return database.integer(
      "INSERT INTO cases (program_id, bucket, layout, flags, arch, card, sm_count, kernel)"
      " VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET kernel = excluded.kernel"
      " RETURNING id",
      program, key.bucket, key.layout, key.flags, key.arch, key.card, key.smCount, key.kernel);
}

void replaceResult(Database &database, std::int64_t caseId, const ResultRow &row) {
  const Tuned &tuned = row.tuned;
  database.change("REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", caseId,
                  nameOf(tuned.objective), tuned.configuration, tuned.sizes, tuned.seconds,
                  tuned.defaultSeconds, tuned.joules, tuned.defaultJoules, tuned.candidatesTried,
                  tuned.candidatesLegal, tuned.budgetSeconds, row.created, tuned.launches);
}

bool insertMeasurement(Database &database, std::int64_t caseId, const MeasurementRow &row) {
  const Measurement &m = row.measurement;
  return database.change(
             "INSERT OR IGNORE INTO measurements VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?,"
             " ?, ?)",
             caseId, nameOf(row.objective), row.sizes, row.compiler, m.launch, m.configuration,
             nameOf(m.outcome), m.message, m.seconds, m.joules, m.relative, m.predictedSeconds,
             m.atSeconds, row.created) > 0;
}

} // namespace heddle::tuner
