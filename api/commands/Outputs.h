#pragma once

#include "runtime/io/OutputFiles.h"
#include "tuner/cache/Cache.h"

namespace heddle::commands {

/// Room for a command's outputs, none of which may go to its cache or to its program's source.
inline runtime::OutputFiles outputsSparing(const std::string &cache,
                                           const std::string &source = "") {
  runtime::OutputFiles files;
  // By its path, since the cache may be made only while the command runs.
  if (std::string path = tuner::Cache(cache).path(); !path.empty()) {
    files.spare(path, "the cache");
    files.spare(path + "-journal", "the cache's journal");
  }
  if (!source.empty())
    files.spare(source, "the program's source");
  return files;
}

} // namespace heddle::commands
