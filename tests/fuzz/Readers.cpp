#include "tests/fuzz/Readers.h"

#include "compiler/frontend/Frontend.h"
#include "compiler/gradient/Gradient.h"
#include "compiler/mapping/Schedule.h"
#include "runtime/io/Files.h"
#include "runtime/tensor/TensorFile.h"
#include "runtime/tensor/Zip.h"
#include "tests/runtime/ScratchFolder.h"
#include "tuner/Fields.h"
#include "tuner/cache/Exchange.h"

#include <fstream>
#include <stdexcept>

namespace heddle::fuzz {
namespace {

using Seeds = std::vector<std::string>;

std::string scratchFile(std::string_view name) {
  static ScratchFolder folder;
  return folder / name;
}

Seeds samplePrograms() {
  Seeds seeds;
  for (const auto &file : std::filesystem::recursive_directory_iterator("samples"))
    if (file.path().extension() == ".hd")
      seeds.push_back(runtime::readFile(file.path()));
  return seeds;
}

void readProgram(std::string_view text) {
  for (const frontend::Program &program : frontend::parsePrograms(text, "samples/input.hd")) {
    frontend::normalForm(program);
    try {
      gradient::derive(program, {});
    } catch (const Error &) { // NOLINT(bugprone-empty-catch): not every program has a gradient.
    }
  }
}

Seeds tensorFiles(std::string_view name) {
  std::string path = scratchFile(name);
  Seeds seeds;
  auto keep = [&](const auto &put) {
    runtime::TensorOutputs files;
    files.claim("x", path);
    put(files);
    files.commit();
    seeds.push_back(runtime::readFile(path));
    std::filesystem::remove(path);
  };
  for (DType type : {DType::f32, DType::bf16, DType::i64, DType::u8})
    keep([&](auto &files) { files.put("x", runtime::HostTensor::random(type, {2, 3}, 1)); });
  keep([](auto &files) { files.putSparse("x", runtime::HostTensor(DType::f16, {2, 8})); });
  return seeds;
}

Seeds npzFiles() {
  Seeds seeds = tensorFiles("seed.npz");
  std::string path = scratchFile("deflated.npz");
  runtime::NewFile file{runtime::Destination(path)};
  runtime::ZipWriter zip(file);
  zip.add("x.npy", {tensorFiles("seed.npy").back()}, /*deflates=*/true);
  zip.finish();
  file.publish();
  seeds.push_back(runtime::readFile(path));
  return seeds;
}

void readTensorFile(std::string_view bytes) {
  std::string path = scratchFile("input");
  // Truncating a file makes some file systems write it out, which is far slower.
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
  runtime::readTensor(path, DType::i4);
}

Seeds configurations() {
  return {"tile=128x256x64 warps=8 stages=4 cluster=2x1 group=8 mma=wgmma copy=tma evict=first",
          "1.tile=4x1024 1.chain=1 2.swap=0 2.pingpong=1 2.overlap=0 2.persistent=1"};
}

void readConfiguration(std::string_view text) {
  for (const auto &[key, value] : tuner::parseFields(text))
    tuner::numbersOf(value);
  compiler::Configuration configuration(text);
  for (const compiler::Configuration::Field &field : configuration.fields()) {
    compiler::Schedule schedule, again;
    schedule.set(field.key, field.value);
    again.set(field.key, schedule.get(field.key));
    if (again != schedule)
      throw std::logic_error("a field does not come back as it was");
  }
  if (compiler::Configuration(configuration.str()) != configuration)
    throw std::logic_error("a configuration does not come back as it was");
}

Seeds cacheExports() {
  tuner::CaseRecord record{.key = {.program = "kernel", .bucket = "M=8"}};
  record.results.push_back({{.configuration = "stages=2", .seconds = 1, .defaultSeconds = 2}});
  record.measurements.emplace_back();
  return {tuner::formatExport({record})};
}

void readCacheExport(std::string_view text) {
  std::string once = tuner::formatExport(tuner::parseExport(text, "input.json"));
  if (tuner::formatExport(tuner::parseExport(once, "input.json")) != once)
    throw std::logic_error("an export does not come back as it was");
}

} // namespace

std::vector<Reader> readers() {
  return {{"program", samplePrograms, readProgram},
          {"npy", [] { return tensorFiles("seed.npy"); }, readTensorFile},
          {"npz", npzFiles, readTensorFile},
          {"safetensors", [] { return tensorFiles("seed.safetensors"); }, readTensorFile},
          {"configuration", configurations, readConfiguration},
          {"export", cacheExports, readCacheExport}};
}

} // namespace heddle::fuzz
