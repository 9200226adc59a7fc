#pragma once

#include "api/commands/Commands.h"
#include "api/jit/Dispatcher.h"
#include "runtime/tensor/HostTensor.h"

namespace heddle::commands {

/// A job's kernel, with its sizes, scalars and files bound to it.
class Case {
public:
  explicit Case(const Job &job) : Case(job, api::readProgram(job.file, job.options.kernel)) {}
  Case(const Job &job, frontend::Program program);

  const Job &job;
  const frontend::Program program;
  const runtime::CallLayout layout;
  runtime::Call call;
  /// For each parameter that is an input and has values so far: dense, in its declared type.
  std::vector<std::optional<runtime::HostTensor>> inputs;
  /// In the order of the inputs.
  std::vector<plan::InPlace> inPlace;

  /// The job's options, with the sizes and integer scalars known so far compiled in.
  Options options() const;

  /// Finishes the call, and makes random values for the inputs that have no file.
  void complete();

private:
  void readInput(const std::string &name, const std::string &file);
  void findInPlace();

  plan::Bindings fixed;
};

/// The position of a tensor that the user named with `--in` or `--out`.
std::size_t findTensor(const plan::Signature &signature, const std::string &name, bool isOutput);

/// A NaN in every floating-point type, so that an element which a kernel misses stands out.
constexpr std::uint8_t poison = 0xff;

/// A completed case on a device: its inputs copied there, and room for its outputs.
class DeviceCase {
public:
  DeviceCase(const Case &source, Device kind);

  const runtime::Device device;
  const std::shared_ptr<Kernel::State> kernel;
  /// One for each parameter. The sizes are compiled in.
  std::vector<Argument> arguments;

  /// Both only enqueue.
  void run() const;
  /// One that overwrites an input gets that input's values instead.
  void poisonOutputs();
  /// Waits for the device.
  runtime::HostTensor readOutput(std::size_t parameter) const;
  const runtime::DeviceBuffer &bufferOf(std::size_t parameter) const { return buffers[parameter]; }

private:
  const Case &source;
  std::vector<runtime::DeviceBuffer> buffers;
};

} // namespace heddle::commands
