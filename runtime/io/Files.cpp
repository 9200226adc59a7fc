#include "runtime/io/Files.h"

#include "runtime/plan/Message.h"

#include <algorithm>
#include <array>
#include <atomic>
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
namespace {

constexpr std::uint64_t chunkBytes = 1 << 20;

[[noreturn]] void failWithErrno(std::string_view verb, const std::string &path) {
  std::string cause = std::generic_category().message(errno);
  fail("cannot ", verb, " '", path, "': ", cause);
}

/// With its last slash, or empty.
std::string folderOf(const std::string &path) { return path.substr(0, path.rfind('/') + 1); }

/// Also to a file that is not there yet.
std::string followLinks(std::string path) {
  std::array<char, PATH_MAX> target{};
  for (int hops = 0; hops < 40; ++hops) {
    ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
    if (length <= 0)
      break;
    path = (target[0] == '/' ? "" : folderOf(path)) + std::string(target.data(), length);
  }
  return path;
}

bool writeAll(int descriptor, std::initializer_list<std::string_view> parts) {
  for (std::string_view rest : parts)
    while (!rest.empty()) {
      ssize_t written = ::write(descriptor, rest.data(), rest.size());
      if (written < 0 && errno != EINTR)
        return false;
      rest.remove_prefix(std::max<ssize_t>(written, 0));
    }
  return true;
}

/// Closes either way, and keeps the `errno` of the first failure.
bool closeAfter(bool succeeded, int descriptor) {
  int cause = errno;
  bool closed = ::close(descriptor) == 0;
  if (!succeeded)
    errno = cause;
  return succeeded && closed;
}

/// Returns the descriptor and the name.
std::pair<int, std::string> createBeside(const std::string &path) {
  static std::atomic<unsigned> counter;
  for (;;) {
    std::string name = concat(folderOf(path), ".heddle-", ::getpid(), "-", counter++, ".tmp");
    int descriptor = ::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor >= 0 || errno != EEXIST)
      return {descriptor, name};
  }
}

} // namespace

InputFile::InputFile(std::string path)
    : name(std::move(path)), descriptor(::open(name.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor < 0)
    failWithErrno("read", name);
}

InputFile::~InputFile() { ::close(descriptor); }

std::size_t InputFile::readSome(void *to, std::size_t count) {
  std::size_t done = 0;
  while (done < count) {
    ssize_t got = ::read(descriptor, static_cast<char *>(to) + done, count - done);
    if (got == 0)
      break;
    if (got < 0 && errno != EINTR)
      failWithErrno("read", name);
    done += std::max<ssize_t>(got, 0);
  }
  return done;
}

std::string InputFile::read(std::uint64_t count) {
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

bool InputFile::readInto(std::span<std::byte> bytes) {
  return readSome(bytes.data(), bytes.size()) == bytes.size();
}

bool InputFile::skip(std::uint64_t count) {
  if (auto left = remaining())
    return count <= *left && ::lseek(descriptor, static_cast<off_t>(count), SEEK_CUR) >= 0;
  for (std::uint64_t step = 0; count > 0; count -= step) {
    step = std::min(count, chunkBytes);
    if (read(step).size() < step)
      return false;
  }
  return true;
}

std::optional<std::uint64_t> InputFile::remaining() const {
  struct stat status{};
  if (::fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
    return std::nullopt;
  return std::max<off_t>(0, status.st_size - ::lseek(descriptor, 0, SEEK_CUR));
}

std::string readFile(const std::string &path, std::uint64_t limit) {
  InputFile file(path);
  if (file.remaining().value_or(0) <= limit)
    if (std::string bytes = file.read(limit); file.read(1).empty())
      return bytes;
  fail("'", path, "' is larger than the limit of ", limit, " bytes");
}

void writeFile(const std::string &path, std::initializer_list<std::string_view> parts) {
  struct stat old{};
  bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists ? ::access(path.c_str(), W_OK) != 0 : errno != ENOENT)
    failWithErrno("write", path);
  // A path such as /dev/stdout stands for an open file, which renaming would take from its holder.
  bool isOpenElsewhere = path.starts_with("/dev/std") || path.starts_with("/dev/fd/");
  if (exists && (!S_ISREG(old.st_mode) || isOpenElsewhere)) {
    int descriptor = ::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (descriptor < 0 || !closeAfter(writeAll(descriptor, parts), descriptor))
      failWithErrno("write", path);
    return;
  }

  std::string target = followLinks(path);
  auto [descriptor, temporary] = createBeside(target);
  if (descriptor < 0)
    failWithErrno("write", path);
  if (exists)
    ::fchmod(descriptor, old.st_mode & 0777);
  // The new bytes must be on the disk before the old ones are given up.
  bool written = writeAll(descriptor, parts) && (!exists || ::fsync(descriptor) == 0);
  if (closeAfter(written, descriptor) && ::rename(temporary.c_str(), target.c_str()) == 0)
    return;
  int cause = errno;
  ::unlink(temporary.c_str());
  errno = cause;
  failWithErrno("write", path);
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
  std::string folder = folderOf(path.data());
  folder.pop_back();
  return folder;
}

} // namespace heddle::runtime
