// A libcuda.so.1 that is the emulator with a made-up clock, so that whole searches can be tested
// without a GPU. A launch takes 100 us, and 1 us more for each of a block's threads.

#include "runtime/emulator/Emulator.h"
#include "tests/tools/AssemblingEmulator.h"
#include "tests/tools/ExportDriver.h"

#include <map>

namespace {

using heddle::runtime::Driver;
using heddle::runtime::emulatorDriver;

double milliseconds = 0, captureStart = 0;
std::map<CUevent, double> marks;
std::map<CUgraphExec, double> graphs;

Driver standIn() {
  Driver driver = assemblingEmulator();
  driver.cuLaunchKernelEx = [](const CUlaunchConfig *launch, CUfunction function, void **arguments,
                               void **extra) {
    milliseconds += 0.1 + 0.001 * launch->blockDimX;
    return emulatorDriver().cuLaunchKernelEx(launch, function, arguments, extra);
  };
  driver.cuStreamBeginCapture = [](CUstream stream, CUstreamCaptureMode mode) {
    captureStart = milliseconds;
    return emulatorDriver().cuStreamBeginCapture(stream, mode);
  };
  driver.cuGraphInstantiateWithFlags = [](CUgraphExec *replay, CUgraph graph,
                                          unsigned long long flags) {
    CUresult result = emulatorDriver().cuGraphInstantiateWithFlags(replay, graph, flags);
    graphs[*replay] = milliseconds - captureStart;
    return result;
  };
  // The tuner replays graphs only to time them.
  driver.cuGraphLaunch = [](CUgraphExec replay, CUstream) {
    milliseconds += graphs.at(replay);
    return CUDA_SUCCESS;
  };
  driver.cuEventRecord = [](CUevent event, CUstream stream) {
    marks[event] = milliseconds;
    return emulatorDriver().cuEventRecord(event, stream);
  };
  driver.cuEventElapsedTime = [](float *elapsed, CUevent from, CUevent to) {
    *elapsed = static_cast<float>(marks.at(to) - marks.at(from));
    return CUDA_SUCCESS;
  };
  return driver;
}

} // namespace

HEDDLE_DRIVER_FUNCTIONS(EXPORT_FROM_STAND_IN)
