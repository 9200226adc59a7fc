#pragma once

#include "runtime/driver/Driver.h"

/// Ordering a stream's work with that of libraries which use other streams. Work that is being
/// captured has not run, so nothing outside the capture can wait for it, nor it for anything there.
namespace heddle::runtime {

/// Makes later work on `waiter` wait for the work so far on `awaited`, unless just one is captured.
void orderStreams(const Driver &driver, CUstream waiter, CUstream awaited);

/// Makes this thread wait for the stream, unless it is being captured.
void awaitStream(const Driver &driver, CUstream stream);

} // namespace heddle::runtime
