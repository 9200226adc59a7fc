#pragma once

#include "api/jit/Dispatcher.h"

namespace heddle::api {

/// The code's own workspace, and after it the copies of inputs that an output overwrites.
std::size_t workspaceBytesFor(const runtime::Choice &choice, const Aliasing &aliasing);

/// Puts a call on the stream: the copies, then the launches. With no `workspace.data`, what is
/// needed is allocated in stream order. A call on host memory is also waited for.
void enqueue(ContextState &context, const Selection &selection, Binding &binding,
             const Aliasing &aliasing, CUstream stream, Workspace workspace);

} // namespace heddle::api
