#pragma once

#include "runtime/driver/Device.h"

#include <functional>

namespace heddle::runtime {

/// An executable graph of what `work` puts on a stream. As in PyTorch, the graph that it was made
/// from is destroyed at once.
class Graph {
public:
  Graph(const Driver &driver, CUstream stream, const std::function<void()> &work)
      : driver(driver), stream(stream) {
    CUgraph captured = nullptr;
    check(driver, driver.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), "capturing");
    work();
    check(driver, driver.cuStreamEndCapture(stream, &captured), "ending the capture");
    check(driver, driver.cuGraphInstantiateWithFlags(&executable, captured, 0), "instantiating");
    driver.cuGraphDestroy(captured);
  }
  Graph(const Graph &) = delete;
  Graph &operator=(const Graph &) = delete;
  ~Graph() { driver.cuGraphExecDestroy(executable); }

  /// Waits for it, too.
  void replay() const {
    check(driver, driver.cuGraphLaunch(executable, stream), "replaying the graph");
    check(driver, driver.cuStreamSynchronize(stream), "the graph");
  }

private:
  const Driver &driver;
  CUstream stream;
  CUgraphExec executable = nullptr;
};

} // namespace heddle::runtime
