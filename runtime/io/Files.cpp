#include "runtime/io/Files.h"

#include "runtime/io/NewFile.h"
#include "runtime/plan/Message.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <system_error>
#include <utility>

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace heddle::runtime {

constexpr std::uint64_t chunkBytes = 1 << 20;

void failWithErrno(std::string_view verb, const std::string &path) {
  std::string cause = std::generic_category().message(errno);
  fail("cannot ", verb, " '", path, "': ", cause);
}

std::string ByteSource::read(std::uint64_t count) {
  std::string bytes;
  while (bytes.size() < count) {
    std::size_t had = bytes.size();
    std::size_t wanted = std::min(count - had, std::max(remaining().value_or(0) + 1, chunkBytes));
    bytes.resize(had + wanted);
    bytes.resize(had + readSome(bytes.data() + had, wanted));
    if (bytes.size() < had + wanted)
      break;
  }
  return bytes;
}

bool ByteSource::readInto(std::span<std::byte> bytes) {
  return readSome(bytes.data(), bytes.size()) == bytes.size();
}

InputFile::InputFile(std::string path)
    : name(std::move(path)), file(::open(name.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (file < 0)
    failWithErrno("read", name);
}

InputFile::~InputFile() { ::close(file); }

std::size_t InputFile::readSome(void *to, std::size_t count) {
  std::size_t done = 0;
  while (done < count) {
    ssize_t got = ::read(file, static_cast<char *>(to) + done, count - done);
    if (got == 0)
      break;
    if (got < 0 && errno != EINTR)
      failWithErrno("read", name);
    done += std::max<ssize_t>(got, 0);
  }
  return done;
}

bool InputFile::skip(std::uint64_t count) {
  if (auto left = remaining())
    return count <= *left && ::lseek(file, static_cast<off_t>(count), SEEK_CUR) >= 0;
  for (std::uint64_t step = 0; count > 0; count -= step) {
    step = std::min(count, chunkBytes);
    if (read(step).size() < step)
      return false;
  }
  return true;
}

void InputFile::seek(std::uint64_t position) {
  if (::lseek(file, static_cast<off_t>(position), SEEK_SET) < 0)
    failWithErrno("read", name);
}

std::optional<std::uint64_t> InputFile::remaining() const {
  struct stat status{};
  if (::fstat(file, &status) != 0 || !S_ISREG(status.st_mode))
    return std::nullopt;
  return std::max<off_t>(0, status.st_size - ::lseek(file, 0, SEEK_CUR));
}

std::string readFile(const std::string &path, std::uint64_t limit) {
  InputFile file(path);
  if (file.remaining().value_or(0) <= limit)
    if (std::string bytes = file.read(limit); file.read(1).empty())
      return bytes;
  fail("'", path, "' is larger than the limit of ", limit, " bytes");
}

void writeFile(const std::string &path, std::string_view text) {
  NewFile file{Destination(path)};
  file.write(text);
  file.flush();
  file.publish();
}

std::string folderOfThisBinary() {
  Dl_info info{};
  ::dladdr(reinterpret_cast<void *>(&folderOfThisBinary), &info);
  // For a program, as opposed to a library, the loader knows only the name that it was called by.
  bool isLibrary =
      info.dli_fname && std::string_view(info.dli_fname).find(".so") != std::string::npos;
  std::array<char, PATH_MAX> path{};
  if (!::realpath(isLibrary ? info.dli_fname : "/proc/self/exe", path.data()))
    return ".";
  std::string_view binary = path.data();
  return std::string(binary.substr(0, binary.rfind('/')));
}

} // namespace heddle::runtime
