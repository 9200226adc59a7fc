#include "tuner/measure/Snapshot.h"

#include "compiler/reference/Evaluator.h"
#include "runtime/driver/Device.h"
#include "runtime/plan/Message.h"

#include <sys/mman.h>
#include <unistd.h>

namespace heddle::tuner {
namespace {

constexpr std::int64_t pieceBytes = std::int64_t{32} << 20, pageBytes = 4096;

Placement placementOf(const plan::Parameter &tensor, const plan::Bindings &bindings) {
  runtime::Storage storage(tensor);
  runtime::Shape shape = reference::evaluateAll(tensor.shape, bindings), strides;
  Dims dense = storage.denseStrides(shape);
  for (std::size_t d = 0; d < shape.size(); ++d)
    strides.push_back(
        plan::strideOf(tensor.name, d).substitute(bindings).constant().value_or(dense[d]));
  std::int64_t address = plan::addressOf(tensor.name).substitute(bindings).constant().value_or(0);
  auto [first, last] = storage.byteRange(shape, strides);
  if (!tensor.isOutput && address == 0 && last > first)
    fail("tuning needs the input '", tensor.name, "'");
  return {.type = tensor.type,
          .isOutput = tensor.isOutput,
          .shape = shape,
          .strides = strides,
          .address = static_cast<std::uint64_t>(address),
          .first = first,
          .bytes = last - first};
}

Placement placementOf(const compiler::StoredValue &temporary, const plan::Bindings &bindings) {
  runtime::Shape shape = reference::evaluateAll(temporary.shape, bindings);
  runtime::Shape strides = reference::evaluateAll(temporary.strides, bindings);
  return {.type = temporary.type,
          .shape = shape,
          .strides = strides,
          .address = static_cast<std::uint64_t>(temporary.offset->evaluate(bindings)),
          .bytes = runtime::Storage(temporary.type).byteRange(shape, strides).second};
}

Number valueOf(const plan::Parameter &scalar, const plan::Bindings &bindings,
               const std::map<std::string, double> &reals) {
  if (auto real = reals.find(scalar.name); real != reals.end())
    return real->second;
  if (auto integer = bindings.find(scalar.name); integer != bindings.end())
    return integer->second;
  if (!scalar.defaultValue)
    fail("tuning needs a value for '", scalar.name, "'");
  return *scalar.defaultValue;
}

} // namespace

Snapshot::Snapshot(const plan::Signature &signature, const plan::Bindings &bindings,
                   const std::map<std::string, double> &reals,
                   std::span<const compiler::StoredValue> stored,
                   std::span<const plan::InPlace> inPlace) {
  for (const std::string &name : signature.sizes)
    call.values.emplace_back(name, plan::Expr::variable(name).evaluate(bindings));
  std::int64_t offset = 0;
  auto share = [&](Placement &tensor) {
    tensor.fileOffset = offset;
    offset += (tensor.bytes + pageBytes - 1) / pageBytes * pageBytes;
  };
  for (const compiler::StoredValue &value : stored) {
    call.results.push_back({value.offset ? placementOf(value, bindings) : Placement(),
                            value.firstLaunch, value.lastLaunch});
    for (std::size_t source : value.sources)
      call.results[source].isSource = true;
  }
  for (std::size_t position = 0; position < signature.parameters.size(); ++position) {
    const plan::Parameter &parameter = signature.parameters[position];
    if (parameter.isScalar()) {
      call.values.emplace_back(parameter.name, valueOf(parameter, bindings, reals));
      continue;
    }
    Placement &tensor = call.tensors.emplace_back(placementOf(parameter, bindings));
    tensor.parameter = position;
    if (auto pair = std::ranges::find(inPlace, parameter.name, &plan::InPlace::input);
        pair != inPlace.end())
      tensor.overwrittenBy = signature.find(pair->output) - signature.parameters.data();
    auto listed = std::ranges::find(stored, parameter.name, &compiler::StoredValue::name);
    if (!tensor.isOutput)
      share(tensor);
    else if (listed != stored.end())
      call.results[listed - stored.begin()].placement = tensor;
    else
      call.results.push_back({tensor, 0, SIZE_MAX});
  }
  for (Result &result : call.results)
    if (result.isSource)
      share(result.placement);

  size += offset;
  file = memfd_create("heddle-inputs", MFD_CLOEXEC);
  void *mapped = file >= 0 && ftruncate(file, static_cast<off_t>(size)) == 0
                     ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  if (mapped == MAP_FAILED) {
    std::string cause = std::strerror(errno);
    close(file);
    fail("cannot hold a copy of the inputs (", size, " bytes): ", cause);
  }
  data = static_cast<std::byte *>(mapped);
}

Snapshot::~Snapshot() {
  munmap(data, size);
  close(file);
}

void Snapshot::copyInputs(const runtime::Driver &driver,
                          const std::function<void()> &whileWaiting) {
  for (const Placement &tensor : call.tensors)
    for (std::int64_t done = 0; !tensor.isOutput && done < tensor.bytes; done += pieceBytes) {
      std::byte *piece = data + tensor.fileOffset + done;
      std::int64_t bytes = std::min(pieceBytes, tensor.bytes - done);
      // Much faster than a fault for each page, where the kernel offers it.
      madvise(piece, bytes, MADV_POPULATE_WRITE);
      runtime::check(driver,
                     driver.cuMemcpyDtoH(piece, tensor.address + tensor.first + done, bytes),
                     "copying an input");
      whileWaiting();
    }
}

} // namespace heddle::tuner
