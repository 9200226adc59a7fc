#include "tuner/cache/Exchange.h"

#include "runtime/plan/Message.h"

#include <nlohmann/json.hpp>

namespace heddle::tuner {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view formatName = "heddle-cache";
constexpr int formatVersion = 2;

// Each record's fields are listed once, and walked by a `Writer` or a `Reader`.

void walk(auto &field, ResultRow &row) {
  field("objective", row.tuned.objective);
  field("configuration", row.tuned.configuration);
  field("sizes", row.tuned.sizes);
  field("seconds", row.tuned.seconds);
  field("default_seconds", row.tuned.defaultSeconds);
  field("joules", row.tuned.joules);
  field("default_joules", row.tuned.defaultJoules);
  field("tried", row.tuned.candidatesTried);
  field("legal", row.tuned.candidatesLegal);
  field("budget_seconds", row.tuned.budgetSeconds);
  field("created", row.created);
  if (field.version > 1)
    field("launches", row.tuned.launches);
}

void walk(auto &field, MeasurementRow &row) {
  field("objective", row.objective);
  field("sizes", row.sizes);
  field("compiler", row.compiler);
  field("launch", row.measurement.launch);
  field("configuration", row.measurement.configuration);
  field("outcome", row.measurement.outcome);
  field("message", row.measurement.message);
  field("seconds", row.measurement.seconds);
  field("joules", row.measurement.joules);
  field("relative", row.measurement.relative);
  field("predicted_seconds", row.measurement.predictedSeconds);
  field("at_seconds", row.measurement.atSeconds);
  field("created", row.created);
}

void walk(auto &field, CaseRecord &record) {
  field("kernel", record.key.kernel);
  field("program", record.key.program);
  field("bucket", record.key.bucket);
  field("layout", record.key.layout);
  field("flags", record.key.flags);
  field("arch", record.key.arch);
  field("card", record.key.card);
  field("sm_count", record.key.smCount);
  field("results", record.results);
  field("measurements", record.measurements);
}

struct Writer {
  int version = formatVersion;
  Json object = Json::object();

  void operator()(const char *name, const auto &value) { object[name] = value; }
  void operator()(const char *name, Objective value) { object[name] = nameOf(value); }
  void operator()(const char *name, Outcome value) { object[name] = nameOf(value); }
  template <typename Record>
  void operator()(const char *name, const std::vector<Record> &records) {
    Json &list = object[name] = Json::array();
    for (Record record : records) {
      Writer writer;
      walk(writer, record);
      list.push_back(std::move(writer.object));
    }
  }
};

struct Reader {
  const Json &object;
  int version = 0;

  const Json &get(const char *name, bool (Json::*isRightKind)() const noexcept) const {
    if (!object.is_object() || !object.contains(name) || !(object[name].*isRightKind)())
      fail("the field \"", name, "\" is missing or of the wrong type");
    return object[name];
  }
  static void require(bool holds, const char *name) {
    if (!holds)
      fail("the field \"", name, "\" has an impossible value");
  }

  void operator()(const char *name, std::string &value) const {
    get(name, &Json::is_string).get_to(value);
  }
  void operator()(const char *name, double &value) const {
    require(get(name, &Json::is_number).get_to(value) >= 0, name);
  }
  template <std::integral Integer>
  void operator()(const char *name, Integer &value) const {
    auto wide = get(name, &Json::is_number_integer).get<std::int64_t>();
    require(wide >= -1 && std::in_range<Integer>(wide), name);
    value = static_cast<Integer>(wide);
  }
  void operator()(const char *name, Objective &value) const {
    auto text = get(name, &Json::is_string).get<std::string>();
    value = text == nameOf(Objective::Energy) ? Objective::Energy : Objective::Time;
    require(text == nameOf(value), name);
  }
  void operator()(const char *name, Outcome &value) const {
    std::optional<Outcome> outcome = parseOutcome(get(name, &Json::is_string).get<std::string>());
    require(outcome.has_value(), name);
    value = *outcome;
  }
  template <typename Record>
  void operator()(const char *name, std::vector<Record> &records) const {
    for (const Json &element : get(name, &Json::is_array)) {
      Reader reader{element, version};
      walk(reader, records.emplace_back());
    }
  }
};

bool isMeasured(const Tuned &tuned) {
  return tuned.seconds > 0 && tuned.defaultSeconds > 0 &&
         (tuned.objective == Objective::Time || (tuned.joules > 0 && tuned.defaultJoules > 0));
}

/// Costs at different sizes of one bucket cannot be compared, but gains over the default can.
bool isBetter(const Tuned &a, const Tuned &b) {
  if (a.sizes != b.sizes)
    return a.relative() < b.relative();
  return a.objective == Objective::Energy ? a.joules < b.joules : a.seconds < b.seconds;
}

std::vector<CaseRecord> readRecords(std::string_view text) {
  auto limitDepth = [](int depth, Json::parse_event_t, Json &) {
    if (depth > 16)
      fail("it is nested too deeply");
    return true;
  };
  Json document = Json::parse(text, limitDepth, false);
  if (document.is_discarded())
    fail("it is neither a cache nor whole JSON");
  Reader reader{document};
  std::string format;
  reader("format", format);
  Reader::require(format == formatName, "format");
  reader("version", reader.version);
  if (reader.version > formatVersion)
    fail("it was written by a newer Heddle (version ", reader.version, ", this one reads ",
         formatVersion, ")");
  std::vector<CaseRecord> records;
  reader("cases", records);
  for (const CaseRecord &record : records)
    for (const ResultRow &result : record.results)
      if (!isMeasured(result.tuned))
        fail("a result for ", record.key.kernel, " has a time or an energy of 0");
  return records;
}

} // namespace

std::vector<CaseRecord> selectRecords(Database &database) {
  std::vector<CaseRecord> records;
  for (CaseRow &row : selectCases(database))
    records.push_back({std::move(row.key), selectResults(database, row.id),
                       selectMeasurements(database, row.id)});
  return records;
}

CacheCounts mergeRecords(Database &database, const std::vector<CaseRecord> &records) {
  CacheCounts counts;
  for (const CaseRecord &record : records) {
    std::int64_t id = insertCase(database, record.key);
    for (const MeasurementRow &row : record.measurements)
      counts.measurements += insertMeasurement(database, id, row);
    for (const ResultRow &theirs : record.results) {
      auto standsAgainst = [&](const ResultRow &ours) {
        return ours.tuned.objective == theirs.tuned.objective &&
               !isBetter(theirs.tuned, ours.tuned);
      };
      if (std::ranges::none_of(selectResults(database, id), standsAgainst)) {
        replaceResult(database, id, theirs);
        ++counts.results;
      }
    }
  }
  return counts;
}

std::string formatExport(const std::vector<CaseRecord> &records) {
  Writer writer;
  writer("format", formatName);
  writer("version", formatVersion);
  writer("cases", records);
  return writer.object.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::vector<CaseRecord> parseExport(std::string_view text, std::string_view file) {
  try {
    return readRecords(text);
  } catch (const Error &error) {
    fail("cannot import ", file, ": ", error.what());
  }
}

} // namespace heddle::tuner
