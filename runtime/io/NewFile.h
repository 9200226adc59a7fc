#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>

namespace heddle::runtime {

/// A name in a folder, by the folder's inode and device. It is the same through every link and
/// spelling, and for a file that is not there yet.
using Place = std::tuple<std::uint64_t, std::uint64_t, std::string>;
Place placeOf(const std::string &path);

/// Where writing to a path leads.
struct Destination {
  /// Throws `Error` if nothing can be written there.
  explicit Destination(std::string given);

  /// As it was given, and after its links.
  std::string path, target;
  /// A device, a pipe, or an open file such as /dev/stdout. It is appended to, not replaced.
  bool isStream = false;
};

/// The next contents of a file, which replace the old ones whole or not at all, keeping their
/// permissions and any symbolic link to them. A file has one `NewFile` at a time, over all
/// processes: the others wait, so the old contents hold still while they are merged into the new.
class NewFile {
public:
  explicit NewFile(Destination where);
  NewFile(const NewFile &) = delete;
  NewFile &operator=(const NewFile &) = delete;
  ~NewFile();

  const Destination destination;

  int descriptor() const { return file; }
  void write(std::string_view bytes);

  /// Does what may still fail for lack of space, so that several files can then be published.
  void flush();
  void publish();

private:
  /// Empty for a stream, and once published.
  std::string draft;
  int file = -1;
};

} // namespace heddle::runtime
