#include "compiler/assembler/Process.h"

#include "runtime/plan/Message.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace heddle::compiler {
namespace {

/// Returns 0 or an `errno`.
int spawn(std::vector<std::string> &command, int output, pid_t &child) {
  std::vector<char *> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string &word) { return word.data(); });

  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // In a group of its own, a Ctrl-C that the caller survives does not look like its failure, and
  // stopping a wrapper script stops what the script started.
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  int fault = ::posix_spawn(&child, arguments[0], &files, &attributes, arguments.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  return fault;
}

/// Reads to the end. Returns false if time runs out first.
bool collect(int input, std::optional<std::chrono::duration<double>> timeout, std::string &output) {
  constexpr std::size_t outputLimit = 1 << 20;
  auto start = std::chrono::steady_clock::now();
  for (std::array<char, 4096> chunk{};;) {
    double seconds = timeout ? (*timeout - (std::chrono::steady_clock::now() - start)).count() : 1;
    if (seconds <= 0)
      return false;
    pollfd waiting{input, POLLIN, 0};
    if (::poll(&waiting, 1, static_cast<int>(std::min(seconds, 1.0) * 1000) + 1) <= 0)
      continue;
    ssize_t count = ::read(input, chunk.data(), chunk.size());
    if (count == 0 || (count < 0 && errno != EINTR))
      return true;
    if (count > 0 && output.size() < outputLimit)
      output.append(chunk.data(), count);
  }
}

} // namespace

ProcessResult runProcess(std::vector<std::string> command,
                         std::optional<std::chrono::duration<double>> timeout) {
  std::array<int, 2> pipe = {-1, -1};
  pid_t child = 0;
  int fault = ::pipe2(pipe.data(), O_CLOEXEC) == 0 ? spawn(command, pipe[1], child) : errno;
  ::close(pipe[1]);
  ProcessResult result;
  result.timedOut = fault == 0 && !collect(pipe[0], timeout, result.output);
  ::close(pipe[0]);
  if (fault != 0)
    fail("cannot run '", command[0], "': ", std::generic_category().message(fault));

  if (result.timedOut)
    ::kill(-child, SIGKILL);
  // If the host program ignores SIGCHLD there is no status, and this reads as success.
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status))
    result.failure = concat("was killed by signal ", WTERMSIG(status));
  else if (WEXITSTATUS(status) != 0)
    result.failure = concat("exited with status ", WEXITSTATUS(status));
  return result;
}

} // namespace heddle::compiler
