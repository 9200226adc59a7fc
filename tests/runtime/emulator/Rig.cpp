#include "tests/runtime/emulator/Rig.h"

#include "compiler/assembler/Assembler.h"

namespace heddle::test {

std::string moduleWith(std::string_view body, std::string_view declarations,
                       std::string_view directives) {
  return concat(R"(.version 8.6
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 dynamic[];
)",
                declarations, R"(
.visible .entry test(.param .u64 .ptr .global .align 16 in, .param .u64 out,
                     .param .align 64 .b8 map[128]) )",
                directives, R"(
{
  .reg .pred %p<8>;
  .reg .b16 %h<8>;
  .reg .b32 %r<256>, %t, %b, %s;
  .reg .b64 %d<32>, %in, %out, %map;
  ld.param.u64 %in, [in];
  ld.param.u64 %out, [out];
  cvta.to.global.u64 %out, %out;
  mov.b64 %map, map;
  cvta.param.u64 %map, %map;
  mov.u32 %t, %tid.x;
  mov.u32 %b, %ctaid.x;
  mov.u32 %s, dynamic;
)",
                body, "\n  ret;\n}\n");
}

std::string list(std::string_view stem, int first, int count) {
  std::string text;
  for (int i = 0; i < count; ++i)
    text += concat(i ? ", " : "{", stem, first + i);
  return text + "}";
}

CUdeviceptr Rig::upload(const void *bytes, size_t size) {
  return buffers.emplace_back(device, std::span(static_cast<const std::byte *>(bytes), size))
      .address();
}

CUtensorMap Rig::tensorMap(CUdeviceptr base, const Box &box) {
  CUtensorMap map;
  std::vector<cuuint64_t> strides = box.strides;
  strides.push_back(0);
  check(driver.cuTensorMapEncodeTiled(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, box.sizes.size(), reinterpret_cast<void *>(base),
      box.sizes.data(), strides.data(), box.box.data(), box.steps.data(),
      CU_TENSOR_MAP_INTERLEAVE_NONE, box.swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

CUfunction Rig::load(const std::string &ptx) {
  static const std::optional<compiler::Assembler> assembler = compiler::Assembler::find();
  std::string cubin = assembles && assembler ? assembler->assemble(ptx, "sm_90a").cubin : "";
  CUmodule module = nullptr;
  check(driver.cuModuleLoadDataEx(
      &module, (driver.isEmulator || cubin.empty() ? ptx : cubin).c_str(), 0, nullptr, nullptr));
  modules.emplace_back(module, driver.cuModuleUnload);
  CUfunction kernel = nullptr;
  check(driver.cuModuleGetFunction(&kernel, module, "test"));
  return kernel;
}

void Rig::launch(CUfunction kernel, const Shape &shape, std::vector<void *> arguments,
                 CUstream stream) {
  check(driver.cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                  static_cast<int>(shape.sharedBytes)));
  std::array<CUlaunchAttribute, 2> attributes{
      {{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION},
       {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION}}};
  attributes[0].value.programmaticStreamSerializationAllowed = shape.mayStartEarly;
  attributes[1].value.clusterDim = {shape.cluster, 1, 1};
  CUlaunchConfig config{shape.blocks, 1, 1, shape.threads, 1, 1, shape.sharedBytes, stream};
  config.attrs = attributes.data();
  config.numAttrs = shape.cluster > 1 ? 2 : 1;
  check(driver.cuLaunchKernelEx(&config, kernel, arguments.data(), nullptr));
  if (!stream)
    check(driver.cuCtxSynchronize());
}

Words Rig::run(const std::string &ptx, const Shape &shape, const Words &in, size_t count,
               CUtensorMap map) {
  CUdeviceptr from = upload(in), to = upload(Words(count));
  launch(load(ptx), shape, {&from, &to, &map});
  return download<uint32_t>(to, count);
}

void OnEachDevice::SetUp() {
  runtime::setEmulatorSettings({});
  bool wantsGpu = GetParam() == "gpu";
  if (wantsGpu &&
      (!runtime::hasGpu() || runtime::Device(runtime::nvidiaDriver()).facts().arch != "sm_90a"))
    GTEST_SKIP() << "there is no sm_90 GPU";
  rig.emplace(wantsGpu ? runtime::nvidiaDriver() : runtime::emulatorDriver());
}

void OnEachDevice::forEachSeed(const std::function<void()> &test) {
  for (uint64_t seed = 0; seed < (rig->driver.isEmulator ? 3 : 1); ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    runtime::setEmulatorSettings({.seed = seed});
    rig->assembles = seed == 0;
    test();
  }
}

Words OnEachDevice::runOnRegisters(std::string_view body, unsigned threads, Words in, int results,
                                   const Words &image) {
  size_t inputs = in.size() / threads, imageBytes = image.size() * 4;
  std::string text;
  if (!image.empty())
    text = concat("mul.lo.u32 %r0, %t, 4;\nCOPY:\nsetp.ge.u32 %p0, %r0, ", imageBytes, R"(;
      @%p0 bra COPIED;
      cvt.u64.u32 %d0, %r0;
      add.u64 %d0, %d0, %in;
      ld.global.b32 %r1, [%d0+)",
                  in.size() * 4, R"(];
      add.u32 %r2, %r0, %s;
      st.shared.b32 [%r2], %r1;
      add.u32 %r0, %r0, )",
                  threads * 4, R"(;
      bra COPY;
    COPIED:
      fence.proxy.async;
      bar.sync 0;
)");
  text += concat("mad.wide.u32 %d0, %t, ", inputs * 4, ", %in;\n");
  for (size_t i = 0; i < inputs; ++i)
    text += concat("ld.global.b32 %r", i, ", [%d0+", i * 4, "];\n");
  text += concat(body, "\nmad.wide.u32 %d0, %t, ", results * 4, ", %out;\n");
  for (int i = 0; i < results; ++i)
    text += concat("st.global.b32 [%d0+", i * 4, "], %r", 64 + i, ";\n");
  in.insert(in.end(), image.begin(), image.end());
  return rig->run(moduleWith(text),
                  {.threads = threads, .sharedBytes = static_cast<unsigned>(imageBytes)}, in,
                  size_t{threads} * results);
}

} // namespace heddle::test
