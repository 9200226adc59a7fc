#pragma once

#include "heddle/heddle.h"
#include "runtime/launch/Call.h"

namespace heddle::api {

/// A caller's arguments, matched to a kernel's parameters.
struct Binding {
  /// Arguments without a name fill the parameters in order. `outputs` starts at the first output,
  /// and `inputs` may run on into the outputs, as the single list of C and Python does.
  /// The call is left for its user to finish.
  Binding(const runtime::CallLayout &layout, Arguments inputs, Arguments outputs);

  /// Throws `Error` for the first tensor that is missing.
  void requireTensors(bool outputsToo) const;

  /// Throws `Error` for the first tensor that is marked as host memory.
  void refuseHostMemory() const;

  /// Whether there are tensors, and all are marked as host memory.
  bool isOnHost() const;

  const std::vector<plan::Parameter> &parameters() const {
    return call.layout().signature().parameters;
  }

  runtime::Call call;
  /// For each parameter, what was given for it, or null.
  plan::InlineArray<const Argument *, 64> given;

  const TensorView *tensorOf(std::size_t parameter) const {
    return given[parameter] ? std::get_if<TensorView>(&given[parameter]->value) : nullptr;
  }

private:
  void bindAll(Arguments arguments, std::size_t next);
  void bindByName(const Argument &argument);
  void bind(std::size_t parameter, const Argument &argument);
};

} // namespace heddle::api
