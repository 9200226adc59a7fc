#pragma once

#include "api/jit/Dispatcher.h"

namespace heddle::api {

/// Puts a call on the stream: the copies, then the launches. With no `workspace.data`, what is
/// needed is allocated in stream order. A call on host memory is also waited for.
void enqueue(ContextState &context, const Selection &selection, Binding &binding,
             const Aliasing &aliasing, CUstream stream, Workspace workspace);

} // namespace heddle::api
