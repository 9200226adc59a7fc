#pragma once

#include "runtime/io/Files.h"
#include "runtime/io/NewFile.h"

#include <memory>

struct archive;
struct archive_entry;

/// The little of libarchive that `.npz` needs. A fault in an archive's content is a `BadFile`.
namespace heddle::runtime {

/// Reads the members of a zip archive in turn. Its bytes are those of the current member.
class ZipReader : public ByteSource {
public:
  /// `start` is what has been read of `file`. A pipe is read whole, since the directory comes last.
  ZipReader(InputFile &file, std::string_view start);

  /// Moves to the next member, if there is one.
  bool next();
  /// Moves to before the first.
  void rewind();

  const std::string &name() const { return memberName; }
  bool isDeflated() const { return memberIsDeflated; }
  std::optional<std::uint64_t> remaining() const override { return bytesLeft; }

private:
  friend class ZipWriter;
  std::size_t readSome(void *to, std::size_t count) override;
  std::string storedName() const;
  [[noreturn]] void refuse() const;

  InputFile &file;
  std::string piped;
  std::uint64_t archiveBytes = 0, bytesLeft = 0;
  bool isEmpty;
  std::unique_ptr<archive, int (*)(archive *)> handle;
  archive_entry *member = nullptr;
  std::string memberName;
  bool memberIsDeflated = false;
};

class ZipWriter {
public:
  explicit ZipWriter(NewFile &file);

  void add(const std::string &name, std::initializer_list<std::string_view> parts, bool deflates);
  /// Adds the reader's current member as it is.
  void copy(ZipReader &reader);
  void finish();

private:
  void begin(archive_entry *member, bool deflates);
  void write(std::string_view bytes);
  void check(std::int64_t status) const;

  std::string path;
  std::unique_ptr<archive, int (*)(archive *)> handle;
};

} // namespace heddle::runtime
