// The host's time for a warm call of a product, and for a bare driver launch of an empty kernel.
// Prints one line of JSON for each round.

#include <heddle/heddle.h>

#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>

namespace {

constexpr int size = 256, rounds = 9;
/// Few enough that the launch queue never fills, so the GPU's speed does not show.
constexpr int callsInBatch = 200;

constexpr const char *emptyKernel = ".version 7.0\n.target sm_80\n.address_size 64\n"
                                    ".visible .entry nothing(.param .u64 pointer) { ret; }\n";

void check(CUresult result) {
  if (result != CUDA_SUCCESS)
    throw heddle::Error("the driver returned error " + std::to_string(result));
}

template <typename Function>
Function *driverFunction(const char *name) {
  static void *library = dlopen("libcuda.so.1", RTLD_NOW);
  void *function = library ? dlsym(library, name) : nullptr;
  if (!function)
    throw heddle::Error(std::string("there is no NVIDIA driver with ") + name);
  return reinterpret_cast<Function *>(function);
}
#define DRIVER(name) driverFunction<decltype(name)>(#name)

double secondsForCall(CUstream stream, const auto &call) {
  auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < callsInBatch; ++i)
    call();
  std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  check(DRIVER(cuStreamSynchronize)(stream));
  return taken.count() / callsInBatch;
}

void measure(const char *sample, const char *cache) {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  check(DRIVER(cuInit)(0));
  check(DRIVER(cuDevicePrimaryCtxRetain)(&context, 0));
  check(DRIVER(cuCtxSetCurrent)(context));
  check(DRIVER(cuStreamCreate)(&stream, CU_STREAM_DEFAULT));
  check(DRIVER(cuModuleLoadData)(&module, emptyKernel));
  check(DRIVER(cuModuleGetFunction)(&function, module, "nothing"));

  constexpr std::uint16_t one = 0x3f80, sumOfOnes = 0x4380; // 1 and 256 as bf16.
  heddle::Buffer ones(std::vector(size * size, one));
  heddle::Buffer result(ones.size());
  heddle::TensorView x{ones.data(), heddle::DType::bf16, {size, size}};
  heddle::TensorView y{result.data(), heddle::DType::bf16, {size, size}};
  auto matmul = heddle::Kernel::fromFile(sample, {.cache = cache});

  auto ours = [&] { matmul({x, x}, {y}, stream); };
  auto bare = [&, launch = DRIVER(cuLaunchKernel)] {
    void *arguments[] = {static_cast<void *>(&y.data)};
    check(launch(function, 1, 1, 1, 32, 1, 1, 0, stream, arguments, nullptr));
  };
  secondsForCall(stream, ours);
  secondsForCall(stream, bare);
  if (result.read<std::uint16_t>() != std::vector(size * size, sumOfOnes))
    throw heddle::Error("wrong result");

  for (int round = 0; round < rounds; ++round) {
    double driver = secondsForCall(stream, bare), heddle = secondsForCall(stream, ours);
    heddle += secondsForCall(stream, ours);
    driver += secondsForCall(stream, bare);
    std::printf("{\"heddle\": %g, \"driver\": %g}\n", heddle / 2, driver / 2);
  }
}

} // namespace

int main(int argc, char **argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: heddle-host-time samples/matmul.hd CACHE\n");
    return 2;
  }
  try {
    measure(argv[1], argv[2]);
  } catch (const heddle::Error &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
