// The edge of the process: whatever happens becomes a message and an exit status of 0, 1 or 2.

#include "tools/heddle/CommandLine.h"
#include "tools/heddle/Flags.h"

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <pthread.h>

namespace heddle::tool {
namespace {

enum Status : std::uint8_t { Success, Fault, WrongUsage };

/// The most deeply nested program must not depend on the user's `ulimit -s`.
constexpr std::size_t stackBytes = std::size_t{256} << 20;

Status complain(std::string_view message, Status status) {
  if (message.ends_with('\n'))
    message.remove_suffix(1);
  // An error in a program starts with its place, where editors look for it.
  bool hasPlace = message.substr(0, message.find('\n')).find(": error: ") != std::string_view::npos;
  std::fputs(hasPlace ? "" : "heddle: error: ", stderr);
  std::fwrite(message.data(), 1, message.size(), stderr);
  std::fputs(status == WrongUsage ? "\nRun with --help to see the usage.\n" : "\n", stderr);
  return status;
}

Status deliver(const Outcome &outcome) {
  const std::string &output = outcome.output;
  bool isWritten = std::fwrite(output.data(), 1, output.size(), stdout) == output.size() &&
                   std::fflush(stdout) == 0;
  // A reader such as `head` may leave once it has enough.
  if (!isWritten && errno != EPIPE)
    return complain(std::string("cannot write the output: ") + std::strerror(errno), Fault);
  return outcome.failure.empty() ? Success : complain(outcome.failure, Fault);
}

struct Process {
  int argc;
  char **argv;
  Status status = Fault;
};

void *runProcess(void *argument) {
  Process &process = *static_cast<Process *>(argument);
  try {
    process.status = deliver(execute(process.argc, process.argv));
  } catch (const UsageError &fault) {
    process.status = complain(fault.what(), WrongUsage);
  } catch (const std::bad_alloc &) {
    complain("out of memory", Fault);
  } catch (const std::length_error &) {
    complain("out of memory", Fault);
  } catch (const std::exception &fault) {
    complain(fault.what(), Fault);
  }
  return nullptr;
}

} // namespace
} // namespace heddle::tool

int main(int argc, char **argv) {
  using namespace heddle::tool;
  // A closed pipe and a file past its size limit become failed writes.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  Process process{argc, argv};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stackBytes);
  pthread_t thread{};
  if (pthread_create(&thread, &attributes, runProcess, &process) == 0)
    pthread_join(thread, nullptr);
  else
    runProcess(&process);
  pthread_attr_destroy(&attributes);
  return process.status;
}
