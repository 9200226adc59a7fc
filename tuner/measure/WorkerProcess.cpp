#include "tuner/measure/WorkerProcess.h"

#include "runtime/io/Files.h"
#include "runtime/plan/Message.h"
#include "tuner/Clock.h"
#include "tuner/worker/Worker.h"

#include <array>
#include <csignal>

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace heddle::tuner {
namespace {

constexpr int pollMilliseconds = 20;

int waitFor(int process) {
  int status = 0;
  while (waitpid(process, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

std::array<int, 2> openSockets() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot start a worker: ", std::strerror(errno));
  return ends;
}

} // namespace

std::string findWorker() {
  std::string folder = runtime::folderOfThisBinary();
  for (const char *place : {"/", "/../bin/", "/../../bin/", "/../libexec/heddle/"})
    if (std::string path = folder + place + "heddle-worker"; access(path.c_str(), X_OK) == 0)
      return path;
  fail("tuning needs the program heddle-worker, which is neither in ", folder, " nor in ", folder,
       "/../bin");
}

WorkerProcess::WorkerProcess(const std::string &program, int inputs) {
  std::array ends = openSockets();
  // Out of the way of the numbers that they are about to get.
  int theirSocket = fcntl(ends[1], F_DUPFD_CLOEXEC, inputsDescriptor + 1);
  int theirInputs = fcntl(inputs, F_DUPFD_CLOEXEC, inputsDescriptor + 1);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirSocket, socketDescriptor);
  posix_spawn_file_actions_adddup2(&actions, theirInputs, inputsDescriptor);
  // In a group of its own, it is not ended by a Ctrl-C that is meant for the search.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  char *arguments[] = {const_cast<char *>(program.c_str()), nullptr};
  int error = posix_spawn(&process, program.c_str(), &actions, &attributes, arguments, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);

  for (int descriptor : {ends[1], theirSocket, theirInputs})
    close(descriptor);
  socket = ends[0];
  if (error != 0) {
    close(socket);
    fail("cannot start ", program, ": ", std::strerror(error));
  }
}

WorkerProcess::WorkerProcess(const runtime::Device &device, int inputs) {
  std::array ends = openSockets();
  socket = ends[0];
  thread = std::thread([=, theirs = ends[1]] {
    serveRequests(theirs, inputs, device);
    close(theirs);
  });
}

WorkerProcess::~WorkerProcess() {
  close(socket);
  if (thread.joinable())
    hangs ? thread.detach() : thread.join();
  if (process != 0) {
    kill(process, SIGKILL);
    waitFor(process);
  }
}

void WorkerProcess::send(const Packet &request) {
  // If the worker has gone, `receive` finds out why.
  request.send(socket);
  ++unanswered;
}

Packet WorkerProcess::receive(double timeoutSeconds, const std::function<void()> &whileWaiting) {
  double deadline = steadySeconds() + timeoutSeconds;
  for (pollfd reply{socket, POLLIN}; poll(&reply, 1, pollMilliseconds) <= 0; whileWaiting())
    if (steadySeconds() > deadline) {
      hangs = true;
      throw WorkerLost{Outcome::Hang,
                       concat("no end after ", static_cast<int>(timeoutSeconds * 10) / 10.0, " s")};
    }

  std::optional<Packet> reply = Packet::receive(socket);
  if (!reply)
    throw WorkerLost{Outcome::Fault, describeEnd()};
  --unanswered;
  auto status = reply->take<Status>();
  if (status == Status::KernelFault)
    throw WorkerLost{Outcome::Fault, reply->take<std::string>()};
  if (status != Status::Done)
    fail("heddle-worker: ", reply->take<std::string>());
  return std::move(*reply);
}

std::string WorkerProcess::describeEnd() {
  if (process == 0)
    return "the worker's thread has ended";
  int status = waitFor(std::exchange(process, 0));
  return WIFSIGNALED(status) ? concat("heddle-worker was ended by signal ", WTERMSIG(status))
                             : concat("heddle-worker exited with status ", WEXITSTATUS(status));
}

} // namespace heddle::tuner
