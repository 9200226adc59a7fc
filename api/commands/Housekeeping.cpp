// The commands that take no program: cache, sparsify and --version.

#include "api/commands/Commands.h"

#include "api/Json.h"
#include "api/commands/Outputs.h"
#include "api/jit/KernelBuilder.h"
#include "runtime/plan/Message.h"
#include "runtime/tensor/Sparse.h"
#include "runtime/tensor/TensorFile.h"

namespace heddle::commands {
namespace {

using api::Json;

Report reportCounts(std::string_view verb, const tuner::CacheCounts &counts) {
  return {concat(verb, " ", counts.results, " results, ", counts.measurements, " measurements and ",
                 counts.kernels, " compiled kernels\n"),
          Json::object({{"results", counts.results},
                        {"measurements", counts.measurements},
                        {"kernels", counts.kernels}})
              .str()};
}

/// A version for the JSON, or null, and the words for it.
using Finding = std::pair<Json, std::string>;

Finding lookFor(const std::function<Finding()> &look) {
  try {
    return look();
  } catch (const Error &fault) {
    return {Json(), concat("none (", fault.what(), ")")};
  }
}

} // namespace

Report listCache(const std::string &path) {
  tuner::Cache cache(path);
  tuner::CacheListing listing = cache.list();
  std::ostringstream out;
  std::vector<Json> cases;
  for (const auto &[key, results, measurements] : listing.entries) {
    out << key.kernel << " " << key.bucket << " (" << key.layout << (key.flags.empty() ? "" : ", ")
        << key.flags << ") for " << key.arch << " on " << key.card << ": " << measurements
        << " measurements\n";
    std::vector<Json> winners;
    for (const tuner::Tuned &tuned : results) {
      out << "  best for " << nameOf(tuned.objective) << " at " << tuned.sizes << ": "
          << formatSeconds(tuned.seconds) << " with " << tuned.configuration << "\n";
      winners.push_back(Json::object({{"objective", nameOf(tuned.objective)},
                                      {"measured_at", tuned.sizes},
                                      {"configuration", tuned.configuration},
                                      {"seconds", tuned.seconds},
                                      {"default_seconds", tuned.defaultSeconds}}));
    }
    cases.push_back(Json::object({{"kernel", key.kernel},
                                  {"bucket", key.bucket},
                                  {"layout", key.layout},
                                  {"flags", key.flags},
                                  {"arch", key.arch},
                                  {"device", key.card},
                                  {"sm_count", key.smCount},
                                  {"measurements", measurements},
                                  {"results", Json::array(winners)}}));
  }
  out << cache.path() << ": " << cases.size() << " tuned cases, " << listing.launches
      << " tuned launches, and " << listing.kernels << " compiled kernels in "
      << listing.kernelBytes << " bytes\n";
  return {out.str(), Json::object({{"path", cache.path()},
                                   {"cases", Json::array(cases)},
                                   {"launches", listing.launches},
                                   {"kernels", listing.kernels},
                                   {"kernel_bytes", listing.kernelBytes}})
                         .str()};
}

Report exportCache(const std::string &cache, const std::string &path) {
  if (path.empty()) {
    std::string json = tuner::Cache(cache).exportJson();
    return {json, json};
  }
  runtime::OutputFiles files = outputsSparing(cache);
  files.claim(path, runtime::FileKind::CacheExport, "the export");
  files.put(path, tuner::Cache(cache).exportJson());
  files.commit();
  return {"", Json::object({{"file", path}}).str()};
}

Report importCache(const std::string &path, const std::vector<std::string> &files) {
  tuner::Cache cache(path);
  tuner::CacheCounts total;
  for (const std::string &file : files) {
    tuner::CacheCounts counts = cache.importFile(file);
    total.results += counts.results;
    total.measurements += counts.measurements;
    total.kernels += counts.kernels;
  }
  return reportCounts("imported", total);
}

Report pruneCache(const std::string &cache, const PruneSettings &settings) {
  tuner::PruneOptions options{settings.kernelBytes, api::toolchainOf(compiler::Assembler::find()),
                              settings.olderThanDays};
  return reportCounts("removed", tuner::Cache(cache).prune(options));
}

Report clearCache(const std::string &cache) {
  return reportCounts("removed", tuner::Cache(cache).clear());
}

Report sparsify(const std::string &from, const std::string &to, const std::string &type,
                bool prune) {
  std::optional<DType> wanted = parseDType(type);
  if (!type.empty() && !wanted)
    fail("unknown type '", type,
         "': expected one of the language's, such as f16, bf16, e4m3 or i8");
  std::string name = runtime::TensorLocation(from).name.value_or("tensor");
  runtime::TensorOutputs files(outputsSparing(/*cache=*/""));
  files.claim(name, to);
  runtime::HostTensor tensor = runtime::readTensor(from, wanted);
  if (wanted)
    tensor = tensor.convertedTo(*wanted, from);
  std::int64_t pruned = prune ? runtime::pruneSparse(tensor) : 0;
  std::size_t bytes = 0;
  try {
    bytes = runtime::compressSparse(tensor, from).bytes().size();
  } catch (const Error &fault) {
    fail(fault.what(), prune ? "" : "\n--prune keeps the two largest of each four.");
  }
  files.putSparse(name, tensor);
  files.commit();
  return {concat(to, ": ", nameOf(tensor.type()), runtime::describe(tensor.shape()), " in ", bytes,
                 " bytes, ", pruned, " values pruned\n"),
          Json::object({{"file", to},
                        {"type", nameOf(tensor.type())},
                        {"shape", Json::arrayOf(tensor.shape())},
                        {"bytes", bytes},
                        {"pruned", pruned},
                        {"layout_version", runtime::sparseLayoutVersion}})
              .str()};
}

Report versions() {
  auto [ptxas, ptxasText] = lookFor([]() -> Finding {
    std::optional<compiler::Assembler> assembler = compiler::Assembler::find();
    if (!assembler)
      fail("the driver assembles instead");
    return {assembler->version(), concat(assembler->version(), " (", assembler->path(), ")")};
  });
  auto [driver, driverText] = lookFor([]() -> Finding {
    runtime::DeviceFacts facts = runtime::Device(runtime::nvidiaDriver()).facts();
    std::string release = runtime::cudaVersionText(facts.driverVersion);
    return {release, concat("CUDA ", release, " (", facts.name, ")")};
  });
  return {concat("heddle ", version(), "\nLLVM ", compiler::llvmVersion(), "\nptxas ", ptxasText,
                 "\ndriver ", driverText, "\n"),
          Json::object({{"heddle", version()},
                        {"build", compiler::buildId()},
                        {"llvm", compiler::llvmVersion()},
                        {"ptxas", ptxas},
                        {"driver", driver}})
              .str()};
}

} // namespace heddle::commands
