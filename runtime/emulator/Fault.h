#pragma once

#include "runtime/plan/Message.h"

#include <cstdint>
#include <cuda.h>

namespace heddle::emulator {

/// A refused driver call or a fault in a kernel, with the result that the driver call returns.
struct Fault : Error {
  Fault(CUresult result, const std::string &message) : Error(message), result(result) {}
  CUresult result;
};

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(CUresult result, Parts... parts) {
  throw Fault(result, concat(parts...));
}

/// A way in which a kernel can go wrong. The name opens the message.
struct FaultKind {
  const char *name;
  CUresult result;
};

inline constexpr FaultKind outOfRange{"out-of-range access", CUDA_ERROR_ILLEGAL_ADDRESS};
inline constexpr FaultKind misaligned{"misaligned access", CUDA_ERROR_MISALIGNED_ADDRESS};
inline constexpr FaultKind exitedBlock{"access to an exited block", CUDA_ERROR_LAUNCH_FAILED};
inline constexpr FaultKind unwritten{"read of unwritten shared memory", CUDA_ERROR_LAUNCH_FAILED};
inline constexpr FaultKind race{"shared-memory race", CUDA_ERROR_LAUNCH_FAILED};
inline constexpr FaultKind bufferInFlight{"buffer in flight", CUDA_ERROR_LAUNCH_FAILED};
inline constexpr FaultKind registerInFlight{"register in flight", CUDA_ERROR_LAUNCH_FAILED};
inline constexpr FaultKind missingProxyFence{"missing proxy fence", CUDA_ERROR_LAUNCH_FAILED};
inline constexpr FaultKind missingGridWait{"missing griddepcontrol.wait", CUDA_ERROR_LAUNCH_FAILED};
inline constexpr FaultKind misusedBarrier{"misused barrier", CUDA_ERROR_LAUNCH_FAILED};
inline constexpr FaultKind illegalUse{"illegal instruction", CUDA_ERROR_ILLEGAL_INSTRUCTION};
inline constexpr FaultKind trapped{"trap", CUDA_ERROR_LAUNCH_FAILED};
inline constexpr FaultKind deadlock{"deadlock", CUDA_ERROR_LAUNCH_TIMEOUT};
inline constexpr FaultKind endlessLoop{"endless loop", CUDA_ERROR_LAUNCH_TIMEOUT};

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fault(const FaultKind &kind, Parts... parts) {
  refuse(kind.result, kind.name, ": ", parts...);
}

/// Prints as a hexadecimal number.
struct Hex {
  uint64_t value;
  friend std::ostream &operator<<(std::ostream &out, Hex hex) {
    return out << "0x" << std::hex << hex.value << std::dec;
  }
};

} // namespace heddle::emulator
