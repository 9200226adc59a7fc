#include "runtime/io/NewFile.h"

#include "runtime/io/Files.h"
#include "runtime/plan/Message.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <utility>

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

namespace heddle::runtime {
namespace {

/// With its last slash.
std::string folderOf(const std::string &path) {
  std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

std::string nameOf(const std::string &path) { return path.substr(path.rfind('/') + 1); }

/// A link in /proc, where /dev/stdout leads, stands for an open file, which renaming would take
/// from its holder.
bool isInProc(const std::string &path) {
  struct statfs system{};
  return ::statfs(folderOf(path).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/// Also to a file that is not there yet.
std::string followLinks(std::string path) {
  std::array<char, PATH_MAX> target{};
  for (int hops = 0; hops < 40 && !isInProc(path); ++hops) {
    ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
    if (length <= 0)
      break;
    path = (target[0] == '/' ? "" : folderOf(path)) + std::string(target.data(), length);
  }
  return path;
}

bool isNamed(int descriptor, const std::string &path) {
  struct stat opened{}, named{};
  return ::fstat(descriptor, &opened) == 0 && ::lstat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

bool lock(int descriptor) {
  while (::flock(descriptor, LOCK_EX) != 0)
    if (errno != EINTR)
      return false;
  return true;
}

/// Waits until another writer's draft is gone, and removes one that a killed writer left.
void awaitDraft(const std::string &draft) {
  int descriptor = ::open(draft.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0 && errno == ENOENT)
    return;
  bool isGone = descriptor >= 0 && lock(descriptor) &&
                (!isNamed(descriptor, draft) || ::unlink(draft.c_str()) == 0);
  int cause = errno;
  ::close(descriptor);
  errno = cause;
  if (!isGone)
    failWithErrno("wait for the writer of", draft);
}

/// The draft is its own lock, so there is no lock file to leave behind.
int createDraft(const std::string &draft) {
  for (;;) {
    int descriptor = ::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0) {
      if (errno != EEXIST)
        return -1;
      awaitDraft(draft);
      continue;
    }
    // On a file system without locks it is ours all the same, and a second writer is refused.
    lock(descriptor);
    // Until then it looked abandoned.
    if (isNamed(descriptor, draft))
      return descriptor;
    ::close(descriptor);
  }
}

} // namespace

Place placeOf(const std::string &path) {
  std::string target = followLinks(path);
  struct stat folder{};
  if (::stat(folderOf(target).c_str(), &folder) != 0)
    return {0, 0, target};
  return {folder.st_ino, folder.st_dev, nameOf(target)};
}

Destination::Destination(std::string given) : path(std::move(given)), target(followLinks(path)) {
  struct stat old{};
  bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists ? ::access(path.c_str(), W_OK) != 0 : errno != ENOENT)
    failWithErrno("write", path);
  if (S_ISDIR(old.st_mode) || S_ISBLK(old.st_mode))
    fail("cannot write '", path, "': it is a ", S_ISDIR(old.st_mode) ? "folder" : "disk");
  isStream = exists && (!S_ISREG(old.st_mode) || isInProc(target));
  if (!isStream && ::access(folderOf(target).c_str(), W_OK | X_OK) != 0)
    failWithErrno("write", path);
}

NewFile::NewFile(Destination where) : destination(std::move(where)) {
  const std::string &target = destination.target;
  if (destination.isStream) {
    file = ::open(target.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  } else {
    std::size_t hash = std::hash<std::string>()(nameOf(target));
    draft = concat(folderOf(target), ".heddle-", std::hex, hash, ".tmp");
    file = createDraft(draft);
  }
  if (file < 0)
    failWithErrno("write", destination.path);
  if (struct stat old{}; !draft.empty() && ::stat(target.c_str(), &old) == 0) {
    // Only root may give a file away, but any member may keep its group.
    std::ignore = ::fchown(file, ::geteuid() == 0 ? old.st_uid : -1, old.st_gid);
    ::fchmod(file, old.st_mode & 0777);
  }
}

NewFile::~NewFile() {
  if (!draft.empty())
    ::unlink(draft.c_str());
  ::close(file);
}

void NewFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t written = ::write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR)
      failWithErrno("write", destination.path);
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

void NewFile::flush() {
  // The new bytes must be on the disk before the old ones are given up.
  bool replaces = !draft.empty() && ::access(destination.target.c_str(), F_OK) == 0;
  // A network file system reports faults on closing. Closing a copy keeps the lock.
  if ((replaces && ::fsync(file) != 0) || ::close(::fcntl(file, F_DUPFD_CLOEXEC, 0)) != 0)
    failWithErrno("write", destination.path);
}

void NewFile::publish() {
  if (!draft.empty() && ::rename(draft.c_str(), destination.target.c_str()) != 0)
    failWithErrno("write", destination.path);
  draft.clear();
}

} // namespace heddle::runtime
