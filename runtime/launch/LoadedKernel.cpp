#include "runtime/launch/LoadedKernel.h"

#include "runtime/driver/L2Reservation.h"
#include "runtime/driver/MemoryPool.h"
#include "runtime/launch/LoadedVariant.h"
#include "runtime/plan/Message.h"

#include <deque>

namespace heddle::runtime {
namespace {

CUmodule loadModule(const Device &device, const plan::Plan &plan, const std::string &image) {
  const Driver &driver = device.driver();
  std::string log(4096, '\0');
  std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void *, 2> values = {log.data(), reinterpret_cast<void *>(log.size() - 1)};
  CUmodule module = nullptr;
  CUresult result = driver.cuModuleLoadDataEx(&module, image.c_str(), options.size(),
                                              options.data(), values.data());
  if (result == CUDA_SUCCESS)
    return module;

  const DeviceFacts &facts = device.facts();
  log.resize(log.find('\0'));
  try {
    failInDriver(driver, result,
                 concat("loading ", image.starts_with("\177ELF") ? "a cubin" : "PTX", " for ",
                        plan.arch, " on ", facts.name, " (sm_", facts.major, facts.minor,
                        ", with a driver for CUDA ", cudaVersionText(facts.driverVersion), ")"));
  } catch (const Error &fault) {
    bool mayBeOld = result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
                    (result == CUDA_ERROR_INVALID_IMAGE && facts.driverVersion < CUDA_VERSION);
    fail(fault.what(), log.empty() ? "" : "\n", log,
         mayBeOld ? "\nthe driver may be too old: one for CUDA " + cudaVersionText(CUDA_VERSION) +
                        " loads this code"
                  : "");
  }
}

/// What a call must match in any variant, as conditions.
std::vector<plan::Expr> conditionsOf(const plan::Bindings &fixed) {
  std::vector<plan::Expr> conditions;
  for (const auto &[name, value] : fixed)
    conditions.push_back(plan::equal(plan::Expr::variable(name), value));
  return conditions;
}

} // namespace

struct LoadedKernel::State {
  State(Device device, plan::Plan plan)
      : device(std::move(device)), plan(std::move(plan)), layout(this->plan.signature),
        tape(layout.makeTape()) {}

  std::vector<plan::Tape::Slot> addAll(const std::vector<plan::Expr> &conditions) {
    std::vector<plan::Tape::Slot> slots;
    for (const plan::Expr &condition : conditions)
      slots.push_back(tape.add(condition));
    return slots;
  }

  void checkLayout(const Call &call) const {
    if (call.slots().size() != layout.slotNames().size())
      fail("a call of '", call.layout().signature().name, "' was given to '", plan.signature.name,
           "'");
  }

  struct Conditions {
    std::vector<plan::Tape::Slot> guards, preferences;
    plan::Tape::Slot workspaceBytes;
  };

  Device device;
  plan::Plan plan;
  CallLayout layout;
  std::optional<L2Reservation> reservation;
  /// Ends before the reservation, since unloading waits for the launches that make lines persist.
  std::optional<GraphResource> code;
  std::size_t persisting = 0;
  /// Computes all that `choose` needs.
  plan::Tape tape;
  std::vector<plan::Tape::Slot> fixed;
  std::vector<Conditions> conditions;
  std::deque<LoadedVariant> variants;
};

LoadedKernel::LoadedKernel(Device device, plan::Plan plan, const std::string &image,
                           LoadOptions options)
    : state(std::make_unique<State>(std::move(device), std::move(plan))) {
  plan::checkWellFormed(state->plan);
  Device::Scope scope(state->device);
  RelaxedCapture relaxed(state->device.driver());
  CUmodule module = loadModule(state->device, state->plan, image);
  state->code.emplace(state->device,
                      [unload = state->device.driver().cuModuleUnload, module] { unload(module); });
  if (options.persisting) {
    state->persisting = *options.persisting;
    state->reservation.emplace(state->device, options.persistingBytes);
  }
  state->fixed = state->addAll(conditionsOf(state->plan.fixed));
  for (const plan::Variant &variant : state->plan.variants) {
    state->conditions.push_back({state->addAll(variant.guards), state->addAll(variant.preferences),
                                 state->tape.add(variant.workspaceBytes)});
    state->variants.emplace_back(state->device, module, state->layout, variant, options);
  }
}

LoadedKernel::LoadedKernel(LoadedKernel &&other) noexcept = default;
LoadedKernel &LoadedKernel::operator=(LoadedKernel &&other) noexcept = default;
LoadedKernel::~LoadedKernel() = default;

const Device &LoadedKernel::device() const { return state->device; }
const plan::Plan &LoadedKernel::plan() const { return state->plan; }
const CallLayout &LoadedKernel::layout() const { return state->layout; }

std::optional<Choice> LoadedKernel::choose(const Call &call) const {
  state->checkLayout(call);
  plan::Tape::Values values(state->tape.slotCount());
  *std::ranges::copy(call.slots(), values.begin()).out = 0;
  state->tape.run(values);
  auto allHold = [&](const std::vector<plan::Tape::Slot> &slots) {
    return std::ranges::all_of(slots, [&](plan::Tape::Slot slot) { return values[slot] != 0; });
  };
  if (allHold(state->fixed))
    for (std::size_t i = 0; i < state->conditions.size(); ++i)
      if (const State::Conditions &variant = state->conditions[i]; allHold(variant.guards))
        return Choice{i, allHold(variant.preferences),
                      plan::narrow(values[variant.workspaceBytes])};
  return std::nullopt;
}

void LoadedKernel::launch(const Call &call, const Choice &choice, CUdeviceptr workspace,
                          CUstream stream) const {
  state->checkLayout(call);
  if (choice.workspaceBytes <= 0)
    workspace = 0;
  else if (workspace == 0 || workspace % plan::workspaceAlignment != 0)
    fail("'", state->plan.signature.name, "' needs a workspace of ", choice.workspaceBytes,
         " bytes, aligned to ", plan::workspaceAlignment);
  Device::Scope scope(state->device);
  state->code->useOn(stream);
  CUaccessPolicyWindow window{};
  if (state->reservation) {
    std::size_t tensor = state->persisting;
    auto [first, end] = Storage(state->plan.signature.parameters.at(tensor))
                            .byteRange(call.shapeOf(tensor), call.stridesOf(tensor));
    window = state->reservation->windowOver(call.addressOf(tensor) + first, end - first);
  }
  state->variants.at(choice.variant).launch(call, workspace, {stream, window});
}

void LoadedKernel::run(const Call &call, CUstream stream) const {
  std::optional<Choice> choice = choose(call);
  if (!choice)
    fail(whyNot(call));
  MemoryPool pool(state->device);
  StreamBuffer workspace(pool, choice->workspaceBytes, stream);
  launch(call, *choice, workspace.address(), stream);
}

std::string LoadedKernel::whyNot(const Call &call) const {
  plan::Bindings values = {{plan::workspaceAddress().str(), 0}};
  for (std::size_t slot = 0; slot < call.slots().size(); ++slot)
    values[call.layout().slotNames()[slot]] = call.slots()[slot];
  // The last variant asks for the least.
  std::vector<plan::Expr> conditions = conditionsOf(state->plan.fixed);
  if (!state->plan.variants.empty())
    std::ranges::copy(state->plan.variants.back().guards, std::back_inserter(conditions));

  std::string message = concat("'", state->plan.signature.name, "' was not compiled for this call");
  for (const plan::Expr &condition : conditions)
    if (condition.evaluate(values) == 0) {
      message += concat(": its code needs ", condition);
      for (const std::string &name : condition.variables())
        message += concat(", and ", name, " is ", values[name]);
      break;
    }
  return message;
}

std::optional<int> LoadedKernel::residentClusters(std::size_t variant, std::size_t launch) const {
  return state->variants.at(variant).residentClusters(launch);
}

} // namespace heddle::runtime
