#include "api/jit/Enqueue.h"

#include "runtime/plan/Message.h"

namespace heddle::api {
namespace {

/// Lends host memory to the emulator. A loan is known by its first address, so callers take turns.
class Loan {
public:
  explicit Loan(const runtime::Device &device) : scope(device), driver(device.driver()) {}
  Loan(const Loan &) = delete;
  ~Loan() {
    for (void *start : lent)
      driver.cuMemHostUnregister(start);
  }

  void add(Extent extent) {
    void *start = reinterpret_cast<void *>(extent.first);
    runtime::check(driver, driver.cuMemHostRegister(start, extent.end - extent.first, 0),
                   "lending host memory to the emulator");
    lent.push_back(start);
  }

private:
  static inline std::mutex mutex;
  std::lock_guard<std::mutex> turn{mutex};
  runtime::Device::Scope scope;
  const runtime::Driver &driver;
  std::vector<void *> lent;
};

void copyAliasedInputs(const runtime::Device &device, runtime::Call &call, const Aliasing &aliasing,
                       CUdeviceptr copies, CUstream stream) {
  runtime::Device::Scope scope(device);
  const runtime::Driver &driver = device.driver();
  for (std::size_t index = 0; index < call.layout().signature().parameters.size(); ++index)
    if (std::optional<std::uint64_t> offset = aliasing.copyOffsetOf(index)) {
      auto [first, end] = aliasing.extentOf(index);
      runtime::check(driver, driver.cuMemcpyDtoDAsync(copies + *offset, first, end - first, stream),
                     "copying an input that an output overwrites");
      call.setAddress(index, copies + *offset + (call.addressOf(index) - first));
    }
}

void launch(ContextState &context, const Selection &selection, runtime::Call &call,
            const Aliasing &aliasing, CUstream stream, CUdeviceptr workspace) {
  std::optional<runtime::StreamBuffer> allocated;
  if (std::size_t needed = aliasing.workspaceBytes(selection.choice.workspaceBytes)) {
    if (workspace)
      context.checkAddress(workspace, "workspace");
    else
      workspace = allocated.emplace(context.pool, needed, stream).address();
  }
  if (aliasing.copyBytes())
    copyAliasedInputs(context.device, call, aliasing,
                      workspace + Aliasing::copiesOffset(selection.choice.workspaceBytes), stream);
  selection.variant.code.launch(call, selection.choice, workspace, stream);
}

} // namespace

void enqueue(ContextState &context, const Selection &selection, Binding &binding,
             const Aliasing &aliasing, CUstream stream, Workspace workspace) {
  std::size_t needed = aliasing.workspaceBytes(selection.choice.workspaceBytes);
  auto address = reinterpret_cast<CUdeviceptr>(workspace.data);
  if (address && workspace.bytes < needed)
    fail("the workspace has ", workspace.bytes, " bytes, but this call needs ", needed);

  std::vector<Extent> onHost;
  for (std::size_t index = 0; index < binding.given.size(); ++index)
    if (!aliasing.extentOf(index).isEmpty() && binding.tensorOf(index)->isHost)
      onHost.push_back(aliasing.extentOf(index));
  if (onHost.empty()) {
    if (needed && address % plan::workspaceAlignment)
      fail("the workspace must be aligned to ", plan::workspaceAlignment, " bytes");
    return launch(context, selection, binding.call, aliasing, stream, address);
  }

  Loan loan(context.device);
  for (Extent extent : onHost)
    loan.add(extent);
  // The caller's workspace would be an array with no alignment to speak of.
  launch(context, selection, binding.call, aliasing, stream, 0);
  context.device.synchronize(stream);
}

} // namespace heddle::api
