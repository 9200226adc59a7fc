// Decodes a JPEG with nvJPEG, then resizes and normalises it with Heddle. Both work on one stream,
// so the pixels never leave the GPU and the host waits only once.
//
//     heddle-sample-jpeg samples/resize_normalise.hd photo.jpg planes.f32

#include <heddle/heddle.h>

#include <cuda_runtime_api.h>
#include <nvjpeg.h>

#include <cstdio>
#include <fstream>
#include <sstream>

namespace {

using heddle::DType;

constexpr int side = 224;

void check(cudaError_t result) {
  if (result != cudaSuccess)
    throw heddle::Error(std::string("CUDA: ") + cudaGetErrorString(result));
}

void check(nvjpegStatus_t status, const std::string &doing) {
  if (status != NVJPEG_STATUS_SUCCESS)
    throw heddle::Error("nvJPEG cannot " + doing + " (status " + std::to_string(status) + ")");
}

std::string contentsOf(const std::string &path) {
  std::ostringstream contents;
  if (!(contents << std::ifstream(path, std::ios::binary).rdbuf()))
    throw heddle::Error("cannot read " + path + ", or it is empty");
  return contents.str();
}

void run(const std::string &source, const std::string &input, const std::string &output) {
  auto resize = heddle::Kernel::fromFile(source);
  std::string jpeg = contentsOf(input);
  const auto *bytes = reinterpret_cast<const unsigned char *>(jpeg.data());

  cudaStream_t stream = nullptr;
  nvjpegHandle_t decoder = nullptr;
  nvjpegJpegState_t state = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(nvjpegCreateSimple(&decoder), "start");
  check(nvjpegJpegStateCreate(decoder, &state), "start");

  int components = 0, widths[NVJPEG_MAX_COMPONENT], heights[NVJPEG_MAX_COMPONENT];
  nvjpegChromaSubsampling_t subsampling{};
  check(nvjpegGetImageInfo(decoder, bytes, jpeg.size(), &components, &subsampling, widths, heights),
        "read " + input + " as a JPEG");
  std::int64_t width = widths[0], height = heights[0];

  // The averages and the deviations of ImageNet's red, green and blue.
  heddle::Buffer average(std::vector{0.485f, 0.456f, 0.406f});
  heddle::Buffer deviation(std::vector{0.229f, 0.224f, 0.225f});
  heddle::Buffer pixels(3 * width * height), planes(sizeof(float) * 3 * side * side);

  nvjpegImage_t decoded{{static_cast<unsigned char *>(pixels.data())}, {}};
  decoded.pitch[0] = 3 * width;
  check(nvjpegDecode(decoder, state, bytes, jpeg.size(), NVJPEG_OUTPUT_RGBI, &decoded, stream),
        "decode " + input);
  resize({heddle::TensorView{pixels.data(), DType::u8, {height, width, 3}},
          heddle::TensorView{average.data(), DType::f32, {3}},
          heddle::TensorView{deviation.data(), DType::f32, {3}}},
         {heddle::TensorView{planes.data(), DType::f32, {3, side, side}}}, stream);
  check(cudaStreamSynchronize(stream));

  nvjpegJpegStateDestroy(state);
  nvjpegDestroy(decoder);
  cudaStreamDestroy(stream);

  std::vector<char> result = planes.read<char>();
  if (!std::ofstream(output, std::ios::binary).write(result.data(), result.size()).flush())
    throw heddle::Error("cannot write " + output);
  std::printf("%d x %d pixels became f32[3, %d, %d] in %s\n", widths[0], heights[0], side, side,
              output.c_str());
}

} // namespace

int main(int argc, char **argv) {
  if (argc != 4) {
    std::fprintf(stderr, "usage: heddle-sample-jpeg resize_normalise.hd IN.jpg OUT.f32\n");
    return 2;
  }
  try {
    run(argv[1], argv[2], argv[3]);
  } catch (const heddle::Error &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
