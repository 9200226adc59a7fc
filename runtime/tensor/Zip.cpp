#include "runtime/tensor/Zip.h"

#include "runtime/tensor/FileFormats.h"

#include <archive.h>
#include <archive_entry.h>

#include <array>
#include <cerrno>
#include <clocale>
#include <cstring>

#include <unistd.h>

// Debian's static bzip2 cannot go into a shared library, and the shared one has another name on
// other systems. NumPy never uses it, so these tell libarchive that it is not there.
// NOLINTBEGIN(readability-identifier-naming)
constexpr int bzipConfigError = -9;
extern "C" int BZ2_bzDecompressInit(void *, int, int) { return bzipConfigError; }
extern "C" int BZ2_bzDecompress(void *) { return bzipConfigError; }
extern "C" int BZ2_bzDecompressEnd(void *) { return bzipConfigError; }
// NOLINTEND(readability-identifier-naming)

namespace heddle::runtime {
namespace {

constexpr std::size_t blockBytes = 1 << 20;
/// The most bytes that one deflated byte can stand for.
constexpr std::uint64_t deflateRatioLimit = 1032;

/// libarchive converts names to and from the thread's locale, and ours are always UTF-8.
class Utf8Scope {
public:
  Utf8Scope() {
    static const locale_t utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    previous = ::uselocale(utf8);
  }
  ~Utf8Scope() { ::uselocale(previous); }

private:
  locale_t previous;
};

std::string faultOf(archive *handle) {
  const char *text = archive_error_string(handle);
  std::string_view fault = text ? text : "unknown fault";
  return excerpt(fault.substr(0, fault.find('\n')));
}

/// Freeing an open archive would first finish it, padding the current member to its full size.
int abandon(archive *handle) {
  archive_write_fail(handle);
  return archive_write_free(handle);
}

} // namespace

ZipReader::ZipReader(InputFile &file, std::string_view start)
    : file(file), isEmpty(start.starts_with(emptyZipMagic)), handle(nullptr, archive_read_free) {
  if (!file.remaining())
    piped = std::string(start) + file.read(UINT64_MAX);
  archiveBytes = piped.empty() ? start.size() + *file.remaining() : piped.size();
  rewind();
}

void ZipReader::rewind() {
  // libarchive does not recognise an archive without members.
  if (isEmpty)
    return;
  Utf8Scope scope;
  if (piped.empty())
    file.seek(0);
  handle.reset(archive_read_new());
  archive_read_support_format_zip_seekable(handle.get());
  int status = piped.empty() ? archive_read_open_fd(handle.get(), file.descriptor(), 64 << 10)
                             : archive_read_open_memory(handle.get(), piped.data(), piped.size());
  if (status != ARCHIVE_OK)
    throw BadFile("it is a zip archive that is cut short or has lost its directory");
}

bool ZipReader::next() {
  Utf8Scope scope;
  int status = isEmpty ? ARCHIVE_EOF : archive_read_next_header(handle.get(), &member);
  if (status == ARCHIVE_EOF)
    return false;
  if (status != ARCHIVE_OK)
    refuse();
  if (!archive_entry_pathname_w(member) || !archive_entry_pathname(member))
    throw BadFile("it is a zip archive with a name that is not UTF-8");
  memberName = archive_entry_pathname(member);
  // libarchive turns backslashes into slashes and composes accents, which would rename an array.
  if (std::ranges::any_of(memberName, [](unsigned char c) { return c == '/' || c > '~'; })) {
    memberName = storedName();
    archive_entry_copy_pathname(member, memberName.c_str());
  }

  // As in "ZIP 2.0 (deflation)".
  std::string_view method = archive_format_name(handle.get());
  memberIsDeflated = method.ends_with("(deflation)");
  if (archive_entry_is_encrypted(member))
    throw BadFile("its member '", excerpt(memberName), "' is encrypted");
  if (!memberIsDeflated && !method.ends_with("(uncompressed)"))
    throw BadFile("its member '", excerpt(memberName), "' is compressed as ", method,
                  "; save it with numpy.savez or numpy.savez_compressed");
  bytesLeft = std::min<std::uint64_t>(archive_entry_size(member),
                                      archiveBytes * (memberIsDeflated ? deflateRatioLimit : 1));
  return true;
}

/// From the header that libarchive has just passed: 30 bytes that end in two lengths, then a name
/// and extra fields of those lengths.
std::string ZipReader::storedName() const {
  constexpr std::size_t fixedBytes = 30;
  std::array<std::uint16_t, 2> lengths{};
  std::uint64_t end = std::min<std::uint64_t>(archive_filter_bytes(handle.get(), 0), archiveBytes);
  std::string before(std::min<std::uint64_t>(end, fixedBytes + 2 * UINT16_MAX), '\0');
  if (!piped.empty())
    piped.copy(before.data(), before.size(), end - before.size());
  else if (::pread(file.descriptor(), before.data(), before.size(), end - before.size()) < 0)
    throw BadFile("its member '", excerpt(memberName), "' cannot be read");
  for (std::size_t size = fixedBytes; size <= before.size(); ++size) {
    std::string_view header = std::string_view(before).substr(before.size() - size);
    std::memcpy(lengths.data(), &header[fixedBytes - sizeof lengths], sizeof lengths);
    if (header.starts_with(zipMagic) && fixedBytes + lengths[0] + lengths[1] == size)
      return std::string(header.substr(fixedBytes, lengths[0]));
  }
  throw BadFile("its member '", excerpt(memberName), "' is no plain file");
}

std::size_t ZipReader::readSome(void *to, std::size_t count) {
  la_ssize_t got = archive_read_data(handle.get(), to, count);
  if (got < 0)
    refuse();
  bytesLeft -= std::min<std::uint64_t>(got, bytesLeft);
  return got;
}

void ZipReader::refuse() const {
  throw BadFile("it is a damaged zip archive: ", faultOf(handle.get()));
}

ZipWriter::ZipWriter(NewFile &file)
    : path(file.destination.path), handle(archive_write_new(), abandon) {
  Utf8Scope scope;
  check(archive_write_set_format_zip(handle.get()));
  // No blocks, as for a tape, and so no padding.
  check(archive_write_set_bytes_per_block(handle.get(), 0));
  check(archive_write_open_fd(handle.get(), file.descriptor()));
}

void ZipWriter::add(const std::string &name, std::initializer_list<std::string_view> parts,
                    bool deflates) {
  std::unique_ptr<archive_entry, void (*)(archive_entry *)> member(archive_entry_new(),
                                                                   archive_entry_free);
  std::size_t size = 0;
  for (std::string_view part : parts)
    size += part.size();
  archive_entry_copy_pathname(member.get(), name.c_str());
  archive_entry_set_mode(member.get(), AE_IFREG | 0644);
  archive_entry_set_size(member.get(), static_cast<la_int64_t>(size));
  begin(member.get(), deflates);
  for (std::string_view part : parts)
    write(part);
}

void ZipWriter::copy(ZipReader &reader) {
  begin(reader.member, reader.isDeflated());
  for (std::string block; !(block = reader.read(blockBytes)).empty();)
    write(block);
}

void ZipWriter::finish() { check(archive_write_close(handle.get())); }

void ZipWriter::begin(archive_entry *member, bool deflates) {
  Utf8Scope scope;
  check(deflates ? archive_write_zip_set_compression_deflate(handle.get())
                 : archive_write_zip_set_compression_store(handle.get()));
  check(archive_write_header(handle.get(), member));
}

void ZipWriter::write(std::string_view bytes) {
  // One call takes no more than an `int` can count.
  for (std::size_t at = 0; at < bytes.size(); at += blockBytes) {
    std::string_view block = bytes.substr(at, blockBytes);
    check(archive_write_data(handle.get(), block.data(), block.size()));
  }
}

void ZipWriter::check(std::int64_t status) const {
  if (status >= 0)
    return;
  if (errno = archive_errno(handle.get()); errno > 0)
    failWithErrno("write", path);
  fail("cannot write '", path, "': ", faultOf(handle.get()));
}

} // namespace heddle::runtime
