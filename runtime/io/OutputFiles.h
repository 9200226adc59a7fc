#pragma once

#include "runtime/io/FileKind.h"
#include "runtime/io/NewFile.h"

#include <functional>
#include <utility>
#include <vector>

namespace heddle::runtime {

/// The files that a command writes for its user, under one rule: an output may replace an empty
/// file or one of its own kind, and nothing else. A command claims its paths before it starts
/// work, puts the contents as they come, and commits them together.
class OutputFiles {
public:
  using Writer = std::function<void(NewFile &)>;

  /// No output may go to this path, whatever it holds. `role` is as in "the program's source".
  void spare(std::string path, std::string role);

  /// Throws `Error` if the rule forbids it, the path cannot be written, or it is claimed already.
  /// `role` is as in "the manifest".
  void claim(const std::string &path, FileKind kind, std::string role);

  void put(const std::string &path, std::string contents);
  /// `writer` runs during `commit`, when no other process can change the old file.
  void put(const std::string &path, Writer writer);

  /// Writes all that was put. No file is replaced until every one is written in full.
  void commit();

private:
  struct Claim {
    Destination destination;
    Place place;
    FileKind kind;
    std::string role;
    Writer writer;

    void checkKind() const;
  };

  std::vector<std::pair<std::string, std::string>> spared;
  std::vector<Claim> claims;
};

} // namespace heddle::runtime
