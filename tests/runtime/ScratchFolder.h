#pragma once

#include <filesystem>
#include <string>

#include <unistd.h>

namespace heddle {

/// A folder for one test's files.
class ScratchFolder {
public:
  ScratchFolder() { std::filesystem::create_directory(folder); }
  ~ScratchFolder() { std::filesystem::remove_all(folder); }

  std::string operator/(std::string_view name) const { return folder / name; }
  auto fileCount() const { return std::distance(std::filesystem::directory_iterator(folder), {}); }

private:
  std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("heddle-test-" + std::to_string(::getpid()));
};

} // namespace heddle
