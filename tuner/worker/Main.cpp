// heddle-worker runs the tuner's candidates in a process and a context of their own, so that one
// that faults or hangs takes nothing else with it. Protocol.h lists what it can be asked.

#include "tuner/worker/Protocol.h"
#include "tuner/worker/Worker.h"

#include <csignal>

#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

int main() {
  using namespace heddle::tuner;
  if (struct stat socket{}; fstat(socketDescriptor, &socket) != 0 || !S_ISSOCK(socket.st_mode)) {
    std::fputs("heddle-worker is started by Heddle's tuner; see `heddle tune --help`\n", stderr);
    return 2;
  }
  // While it waits for a kernel that hangs, it would not see the socket close.
  prctl(PR_SET_PDEATHSIG, SIGKILL);

  // The context may be lost, and the driver frees everything anyway.
  serveRequests(socketDescriptor, inputsDescriptor, std::nullopt, [] { _exit(0); });
}
