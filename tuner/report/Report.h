#pragma once

#include "tuner/Tuning.h"

namespace heddle::tuner {

/// One self-contained HTML page with, for each search, its course over time, each field's effect
/// and a roofline.
std::string htmlReport(const std::vector<TuneResult> &results);

/// A search as a small text file that tests replay (`heddle tune --exhaustive --record FILE`).
std::string recordingOf(const TuneResult &result);

} // namespace heddle::tuner
