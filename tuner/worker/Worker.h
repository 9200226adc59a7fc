#pragma once

#include "runtime/driver/Device.h"

#include <optional>

namespace heddle::tuner {

/// Answers what Protocol.h lists, until the socket closes or a request fails. Without `device`, it
/// opens the one that it is asked to. `atEnd` is called before anything is freed.
void serveRequests(int socket, int inputs, std::optional<runtime::Device> device,
                   void (*atEnd)() = nullptr);

} // namespace heddle::tuner
