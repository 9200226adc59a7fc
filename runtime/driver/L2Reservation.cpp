#include "runtime/driver/L2Reservation.h"

#include "runtime/driver/Capture.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace heddle::runtime {
namespace {

constexpr CUlimit limit = CU_LIMIT_PERSISTING_L2_CACHE_SIZE;

struct Account {
  std::size_t original = 0, reserved = 0;
};

struct Ledger {
  std::mutex mutex;
  std::map<std::pair<const Driver *, CUdevice>, Account> accounts;
};

Ledger &ledger() {
  // Never destroyed, since a static kernel may end after it.
  static auto *instance = new Ledger;
  return *instance;
}

} // namespace

L2Reservation::L2Reservation(Device owner, std::size_t bytes) : device(std::move(owner)) {
  const Driver &driver = device.driver();
  largestLimit = device.attribute(CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE);
  bytes = std::min(bytes, largestLimit);
  if (bytes == 0)
    return;
  largestWindow = device.attribute(CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE);
  Device::Scope scope(device);
  std::lock_guard lock(ledger().mutex);
  Account &account = ledger().accounts[{&driver, device.handle()}];
  if (account.reserved == 0)
    check(driver, driver.cuCtxGetLimit(&account.original, limit), "asking for the persisting L2");
  CUresult result = driver.cuCtxSetLimit(
      limit, std::max(std::min(account.reserved + bytes, largestLimit), account.original));
  // Under MPS the limit belongs to the server.
  if (result == CUDA_ERROR_UNSUPPORTED_LIMIT || result == CUDA_ERROR_NOT_SUPPORTED)
    return;
  check(driver, result, "setting a part of the L2 aside");
  account.reserved += granted = bytes;
}

L2Reservation::~L2Reservation() {
  if (granted == 0)
    return;
  const Driver &driver = device.driver();
  std::lock_guard lock(ledger().mutex);
  Account &account = ledger().accounts[{&driver, device.handle()}];
  account.reserved -= granted;
  RelaxedCapture relaxed(driver);
  device.release([&] {
    // This makes all lines ordinary again, so not while another kernel has some.
    if (account.reserved == 0)
      driver.cuCtxResetPersistingL2Cache();
    driver.cuCtxSetLimit(limit,
                         std::max(std::min(account.reserved, largestLimit), account.original));
  });
}

CUaccessPolicyWindow L2Reservation::windowOver(CUdeviceptr address, std::size_t bytes) const {
  bytes = std::min(bytes, largestWindow);
  if (granted == 0 || bytes == 0)
    return {};
  return {.base_ptr = reinterpret_cast<void *>(address),
          .num_bytes = bytes,
          .hitRatio = std::min(static_cast<float>(granted) / static_cast<float>(bytes), 1.0F),
          .hitProp = CU_ACCESS_PROPERTY_PERSISTING,
          .missProp = CU_ACCESS_PROPERTY_STREAMING};
}

} // namespace heddle::runtime
