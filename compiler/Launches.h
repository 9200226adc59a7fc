#pragma once

#include "compiler/Compiler.h"

namespace heddle::compiler {

inline std::vector<Fingerprint> fingerprintLaunches(const Request &request) {
  return PlannedProgram(request).fingerprints();
}
inline Compiled compileLaunch(const Request &request, std::size_t launch) {
  return PlannedProgram(request).compileLaunch(launch, Configuration(request.configuration));
}
inline std::vector<StoredValue> listStoredValues(const Request &request) {
  return PlannedProgram(request).storedValues();
}

} // namespace heddle::compiler
