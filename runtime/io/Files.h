#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

/// Reading and writing whole files. Faults are an `Error` that names the path and the cause.
namespace heddle::runtime {

/// A file or a pipe, read from its start.
class InputFile {
public:
  explicit InputFile(std::string path);
  InputFile(const InputFile &) = delete;
  InputFile &operator=(const InputFile &) = delete;
  ~InputFile();

  const std::string &path() const { return name; }

  /// Up to `count` bytes, and fewer only at the end. Memory grows with what is really there, so
  /// `count` may come from a header that lies.
  std::string read(std::uint64_t count);

  /// Both return whether there were that many bytes.
  bool readInto(std::span<std::byte> bytes);
  bool skip(std::uint64_t count);

  /// Unknown for a pipe.
  std::optional<std::uint64_t> remaining() const;

private:
  std::size_t readSome(void *to, std::size_t count);

  std::string name;
  int descriptor;
};

/// Refuses a file of more than `limit` bytes.
std::string readFile(const std::string &path, std::uint64_t limit = std::uint64_t{1} << 30);

/// Writes the parts one after another. A regular file is replaced whole or not at all, keeping its
/// permissions and any link to it; a device or a pipe is written in place.
void writeFile(const std::string &path, std::initializer_list<std::string_view> parts);
inline void writeFile(const std::string &path, std::string_view text) { writeFile(path, {text}); }

/// The folder of the library or program that holds this code.
std::string folderOfThisBinary();

} // namespace heddle::runtime
