#pragma once

#include "tuner/cache/Tables.h"

/// Results and measurements on their way from one cache to another.
namespace heddle::tuner {

struct CaseRecord {
  CaseKey key;
  std::vector<ResultRow> results;
  std::vector<MeasurementRow> measurements;
};

std::vector<CaseRecord> selectRecords(Database &database);

/// Adds the measurements that are new, and keeps the better result of each case.
CacheCounts mergeRecords(Database &database, const std::vector<CaseRecord> &records);

std::string formatExport(const std::vector<CaseRecord> &records);

/// Throws `Error`, naming `file`, on anything but a whole and sound export.
std::vector<CaseRecord> parseExport(std::string_view text, std::string_view file);

} // namespace heddle::tuner
