#pragma once

#include "runtime/driver/Device.h"

#include <functional>

namespace heddle::runtime {

/// Whether work on the stream goes into a graph. A capture that is spoilt still counts.
bool isCapturing(const Driver &driver, CUstream stream);

/// While any thread captures a graph, the driver refuses calls that might wait for the device,
/// unless this thread says that it knows what it is doing.
class RelaxedCapture {
public:
  explicit RelaxedCapture(const Driver &driver) : driver(driver) { exchange(); }
  RelaxedCapture(const RelaxedCapture &) = delete;
  RelaxedCapture &operator=(const RelaxedCapture &) = delete;
  ~RelaxedCapture() { exchange(); }

private:
  void exchange() { driver.cuThreadExchangeStreamCaptureMode(&mode); }

  const Driver &driver;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Code or memory that lives as long as its owner, and as every graph that has captured a use of
/// it.
///
/// A graph holds the bare address of its code, and would run whatever is loaded there next. So each
/// is given a CUDA user object, which its clones and executables inherit, and whose destructor
/// counts it off. That destructor may not call the driver, so a resource that has outlived its
/// owner is freed when any other is next made or ended.
class GraphResource {
public:
  /// `free` runs in the device's context, unless that is gone.
  GraphResource(Device device, std::function<void()> free);
  GraphResource(const GraphResource &) = delete;
  GraphResource &operator=(const GraphResource &) = delete;
  ~GraphResource();

  /// Comes before each use, with the context current. It allocates only under capture.
  void useOn(CUstream stream) const;

private:
  struct State;
  /// Takes over `ended`, if there is one, and frees all that no graph holds any more.
  static void collect(std::unique_ptr<State> ended);

  std::unique_ptr<State> state;
};

} // namespace heddle::runtime
