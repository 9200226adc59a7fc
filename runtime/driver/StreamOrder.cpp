#include "runtime/driver/StreamOrder.h"

#include "runtime/driver/Capture.h"

namespace heddle::runtime {

void orderStreams(const Driver &driver, CUstream waiter, CUstream awaited) {
  Device device = Device::ofStream(driver, awaited);
  Device::Scope scope(device);
  if (isCapturing(driver, waiter) != isCapturing(driver, awaited))
    return;
  constexpr std::string_view doing = "making one stream wait for another";
  CUevent event = nullptr;
  check(driver, driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), doing);
  std::unique_ptr<CUevent_st, decltype(driver.cuEventDestroy)> owner(event, driver.cuEventDestroy);
  check(driver, driver.cuEventRecord(event, awaited), doing);
  check(driver, driver.cuStreamWaitEvent(waiter, event, 0), doing);
}

void awaitStream(const Driver &driver, CUstream stream) {
  Device device = Device::ofStream(driver, stream);
  Device::Scope scope(device);
  RelaxedCapture relaxed(driver);
  if (!isCapturing(driver, stream))
    device.synchronize(stream);
}

} // namespace heddle::runtime
