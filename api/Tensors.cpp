// What the public interface offers for getting data to a kernel.

#include "heddle/heddle.h"

#include "api/jit/Platform.h"
#include "runtime/plan/Message.h"
#include "runtime/tensor/Sparse.h"
#include "runtime/tensor/TensorFile.h"

#include <dlpack/dlpack.h>

namespace heddle {
namespace {

// By number, since these came with later versions of DLPack than the oldest that we build with.
constexpr int dlpackBool = 6, dlpackE4M3 = 10, dlpackE5M2 = 12, dlpackManaged = 13;

DType typeOf(DLDataType type) {
  static constexpr std::pair<int, DType> codes[] = {
      {kDLFloat, DType::f64},   {kDLFloat, DType::f32},    {kDLFloat, DType::f16},
      {kDLBfloat, DType::bf16}, {dlpackE4M3, DType::e4m3}, {dlpackE5M2, DType::e5m2},
      {kDLInt, DType::i64},     {kDLInt, DType::i32},      {kDLInt, DType::i16},
      {kDLInt, DType::i8},      {kDLUInt, DType::u8},      {dlpackBool, DType::boolean}};
  for (auto [code, ours] : codes)
    if (type.code == code && type.bits == storageBits(ours) && type.lanes == 1)
      return ours;
  fail("Heddle has no type for DLPack's type code ", int{type.code}, " with ", int{type.bits},
       " bits and ", type.lanes, " lanes");
}

runtime::Device currentDevice(Device kind) {
  return runtime::Device::ofStream(api::driverOf(kind), nullptr);
}

} // namespace

TensorView TensorView::fromDLPack(const void *address) {
  if (!address)
    fail("the DLPack tensor is a null pointer");
  const DLTensor &tensor = *static_cast<const DLTensor *>(address);
  if (tensor.ndim < 0 || tensor.ndim > static_cast<int>(Dims::maxRank))
    fail("the DLPack tensor has ", tensor.ndim, " dimensions, and at most 8 are supported");
  int device = tensor.device.device_type;
  bool isHost = device == kDLCPU || device == kDLCUDAHost;
  if (!isHost && device != kDLCUDA && device != dlpackManaged)
    fail("the DLPack tensor is on a device of type ", device,
         ", which is neither CUDA nor the CPU");

  std::size_t rank = tensor.ndim;
  TensorView view(reinterpret_cast<unsigned long long>(tensor.data) + tensor.byte_offset,
                  typeOf(tensor.dtype), std::span(tensor.shape, rank),
                  std::span(tensor.strides, tensor.strides ? rank : 0));
  view.isHost = isHost;
  return view;
}

struct Buffer::State {
  runtime::Device device;
  runtime::DeviceBuffer memory;

  /// Kernels on any stream may be using the memory.
  void wait() const {
    runtime::Device::Scope scope(device);
    runtime::check(device.driver(), device.driver().cuCtxSynchronize(), "waiting for the device");
  }
};

Buffer::Buffer(std::size_t bytes, Device kind) {
  runtime::Device device = currentDevice(kind);
  state = std::make_shared<State>(State{device, runtime::DeviceBuffer(device, bytes)});
}

Buffer Buffer::compressible(std::size_t bytes, Device kind) {
  runtime::Device device = currentDevice(kind);
  return Buffer(
      std::make_shared<State>(State{device, runtime::DeviceBuffer::compressible(device, bytes)}));
}

bool Buffer::isCompressible() const { return state->memory.isCompressible(); }

void *Buffer::data() const { return reinterpret_cast<void *>(state->memory.address()); }

std::size_t Buffer::size() const { return state->memory.size(); }

void Buffer::write(const void *from, std::size_t bytes) {
  state->wait();
  state->memory.write({static_cast<const std::byte *>(from), bytes});
}

void Buffer::read(void *to, std::size_t bytes) const {
  state->wait();
  state->memory.read({static_cast<std::byte *>(to), bytes});
}

void Buffer::read(void *to, std::size_t bytes, std::size_t offset, const Event &after) const {
  after.wait();
  state->memory.read({static_cast<std::byte *>(to), bytes}, offset);
}

Array readTensor(const std::string &location, std::optional<DType> type) {
  runtime::HostTensor tensor = runtime::readTensor(location, type);
  if (type && *type != tensor.type())
    tensor = tensor.convertedTo(*type, location);
  return {tensor.type(), tensor.shape(), {tensor.bytes().begin(), tensor.bytes().end()}};
}

std::vector<std::byte> sparsify(const TensorView &dense, bool prune) {
  runtime::HostTensor copy = runtime::HostTensor::copyOf(dense);
  if (prune)
    runtime::pruneSparse(copy);
  runtime::HostTensor compressed = runtime::compressSparse(copy, "dense");
  return {compressed.bytes().begin(), compressed.bytes().end()};
}

} // namespace heddle
