#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

/// Reading and writing whole files. Faults are an `Error` that names the path and the cause.
namespace heddle::runtime {

/// Bytes that are read in order.
class ByteSource {
public:
  ByteSource() = default;
  ByteSource(const ByteSource &) = delete;
  ByteSource &operator=(const ByteSource &) = delete;
  virtual ~ByteSource() = default;

  /// Up to `count` bytes, and fewer only at the end. Memory grows with what is really there, so
  /// `count` may come from a header that lies.
  std::string read(std::uint64_t count);

  /// Returns whether there were that many bytes.
  bool readInto(std::span<std::byte> bytes);

  /// The most that can be left. Unknown for a pipe.
  virtual std::optional<std::uint64_t> remaining() const = 0;

private:
  /// Reads fewer than `count` only at the end.
  virtual std::size_t readSome(void *to, std::size_t count) = 0;
};

/// A file or a pipe, read from its start.
class InputFile : public ByteSource {
public:
  explicit InputFile(std::string path);
  ~InputFile() override;

  int descriptor() const { return file; }
  std::optional<std::uint64_t> remaining() const override;

  /// Returns whether there were that many bytes.
  bool skip(std::uint64_t count);
  /// Not for a pipe.
  void seek(std::uint64_t position);

private:
  std::size_t readSome(void *to, std::size_t count) override;

  std::string name;
  int file;
};

/// Refuses a file of more than `limit` bytes.
std::string readFile(const std::string &path, std::uint64_t limit = std::uint64_t{1} << 30);

/// Replaces whatever is there, as a `NewFile` does. A path that a user gave goes to `OutputFiles`.
void writeFile(const std::string &path, std::string_view text);

/// Throws "cannot VERB 'PATH': " and the meaning of `errno`.
[[noreturn]] void failWithErrno(std::string_view verb, const std::string &path);

/// The folder of the library or program that holds this code.
std::string folderOfThisBinary();

} // namespace heddle::runtime
