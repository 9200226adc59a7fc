// The commands that need no device: check, compile, explain, configs and grad.

#include "api/Explanation.h"
#include "api/GradientReport.h"
#include "api/commands/Case.h"
#include "api/commands/Outputs.h"
#include "compiler/frontend/Frontend.h"
#include "compiler/frontend/Library.h"
#include "runtime/io/Files.h"
#include "runtime/plan/CHeader.h"
#include "runtime/plan/Manifest.h"
#include "runtime/plan/Message.h"

#include <filesystem>

namespace heddle::commands {
namespace {

using api::Json;

bool hasValue(const plan::Signature &signature, const std::string &name) {
  const plan::Parameter *parameter = signature.find(name);
  return std::ranges::count(signature.sizes, name) || (parameter && parameter->isScalar());
}

/// The job without the names that are meant for other kernels of the file. A name that no kernel
/// has stays, to be refused.
Job narrowed(Job job, const plan::Signature &signature, const std::vector<frontend::Program> &all) {
  auto isOthers = [&](auto has) {
    return [&, has](const auto &named) {
      return !has(signature, named.first) && std::ranges::any_of(all, [&](const auto &program) {
        return has(program.signature, named.first);
      });
    };
  };
  std::erase_if(job.defines, isOthers(hasValue));
  std::erase_if(job.inputs, isOthers([](const plan::Signature &each, const std::string &name) {
                  return each.find(name) != nullptr;
                }));
  return job;
}

struct Emitted {
  std::string code;
  /// Only of a cubin.
  std::string manifest;
};

runtime::FileKind kindOf(const std::string &emit) {
  using enum runtime::FileKind;
  return emit == "cubin"     ? Cubin
         : emit == "header"  ? Header
         : emit == "ptx"     ? Ptx
         : emit == "llvm"    ? LlvmIr
         : emit == "mapping" ? Mapping
                             : Mlir;
}

std::string manifestPathFor(const std::string &cubin) {
  constexpr std::string_view ending = ".cubin";
  return (cubin.ends_with(ending) ? cubin.substr(0, cubin.size() - ending.size()) : cubin) +
         ".json";
}

/// Returns the paths: none for standard output, else the code's and perhaps its manifest's.
std::vector<std::string> claimOutputs(runtime::OutputFiles &files,
                                      const CompileSettings &settings) {
  const std::string &path = settings.path;
  if (path.empty())
    return {};
  files.claim(path, kindOf(settings.emit), "the code");
  // There is no place beside a device or a pipe.
  if (settings.emit != "cubin" || runtime::Destination(path).isStream)
    return {path};
  files.claim(manifestPathFor(path), runtime::FileKind::Manifest, "the cubin's manifest");
  return {path, manifestPathFor(path)};
}

std::string depfileFor(const std::string &target, const frontend::Program &program) {
  auto escaped = [](const std::string &path) {
    if (path.find_first_of("\r\n") != std::string::npos)
      fail("a depfile cannot name a path that has a line break");
    std::string text;
    for (char c : std::filesystem::absolute(path).string())
      text += concat(c == '$' ? "$" : c == ' ' || c == '#' ? "\\" : "", c);
    return text;
  };
  std::string rule = escaped(target) + ":";
  for (const std::string &file : program.files)
    if (!frontend::isInLibrary(file) || &file == &program.files.front())
      rule += " \\\n  " + escaped(file);
  return rule + "\n";
}

/// The newest first. None given is the GPU's own.
std::vector<std::string> archsOf(const std::string &list) {
  std::map<int, std::string, std::greater<>> archs;
  std::istringstream given(list);
  for (std::string name; std::getline(given, name, ',');) {
    std::string arch = compiler::Target::forArch(name).arch;
    archs[std::stoi(arch.substr(3))] = arch;
  }
  auto names = std::views::values(archs);
  return archs.empty() ? std::vector<std::string>(1) : std::vector(names.begin(), names.end());
}

api::Platform platformFor(Options options, const std::string &arch, bool isShipped) {
  options.arch = arch;
  api::Platform platform = api::Platform::assumed(options);
  // Only some cards of an architecture have larger clusters.
  if (isShipped && platform.card.empty() && options.configuration.empty())
    platform.target.largestCluster = std::min(platform.target.largestCluster, 8);
  return platform;
}

Emitted emitCode(const Job &job, const api::KernelBuilder &builder, std::vector<api::Build> builds,
                 const CompileSettings &settings) {
  const std::string &emit = settings.emit;
  const api::Build &first = builds.front();
  if (emit == "ptx")
    return {first.compiled.ptx};

  std::optional<compiler::Assembler> assembler = compiler::Assembler::find();
  if (!assembler && emit == "cubin")
    fail("a cubin needs ptxas, and none was found: install the CUDA toolkit or set HEDDLE_PTXAS, "
         "or use --emit ptx");
  if (!assembler)
    job.note("no ptxas was found, so the header holds only PTX, for the driver to assemble");
  std::vector<plan::HeaderCode> codes;
  for (api::Build &build : builds) {
    compiler::Compiled &compiled = build.compiled;
    std::string cubin =
        assembler ? builder.assemble(*assembler, compiled.plan.arch, compiled).cubin : "";
    codes.push_back({compiled.plan, cubin, compiled.ptx});
  }
  std::map<std::string, std::string> about{{"configuration", first.compiled.configuration},
                                           {"configuration_origin", std::string(first.origin)},
                                           {"heddle", version()}};
  if (emit == "header")
    return {plan::writeCHeader(codes, about, settings.prefix)};
  return {codes[0].cubin, plan::writeManifest(codes[0].plan, about)};
}

} // namespace

Report check(const Job &job) {
  std::vector<frontend::Program> programs =
      job.options.kernel.empty()
          ? frontend::parsePrograms(runtime::readFile(job.file, api::sourceReadLimit), job.file)
          : std::vector{api::readProgram(job.file, job.options.kernel)};
  Report report;
  std::vector<Json> kernels;
  for (const frontend::Program &program : programs) {
    const plan::Signature &signature = program.signature;
    Job own = narrowed(job, signature, programs);
    Case bound(own, program);
    report.text += concat(job.file, ": ", signature.name, " is valid\n");
    kernels.push_back(
        Json::object({{"name", signature.name}, {"sizes", Json::arrayOf(signature.sizes)}}));
  }
  report.json = Json::object({{"file", job.file}, {"kernels", Json::array(kernels)}}).str();
  return report;
}

Report compile(const Job &job, const CompileSettings &settings) {
  const std::string &emit = settings.emit, &path = settings.path;
  runtime::OutputFiles files = outputsSparing(job.options.cache, job.file);
  std::vector<std::string> paths = claimOutputs(files, settings);
  if (!settings.depfile.empty())
    files.claim(settings.depfile, runtime::FileKind::Depfile, "the depfile");
  std::vector<std::string> archs = archsOf(job.options.arch);
  if (archs.size() > 1 && emit != "header")
    fail("only a header holds code for several architectures");
  Case bound(job);
  Options options = bound.options();
  options.arch = archs.front();
  api::KernelBuilder builder(bound.program, options);
  for (const auto &[name, value] : job.defines)
    if (!builder.fixed.contains(name))
      job.note(concat("'", name, "' is a floating-point scalar, so it stays an argument"));

  const std::map<std::string, compiler::Level> levels{{"expr", compiler::Level::Expr},
                                                      {"mapping", compiler::Level::Mapping},
                                                      {"tile", compiler::Level::Tile},
                                                      {"llvm", compiler::Level::Llvm}};
  Emitted emitted;
  std::vector<api::Build> builds;
  std::string names;
  for (const std::string &arch : archs) {
    bool isShipped = emit == "cubin" || emit == "header";
    api::Platform platform = platformFor(builder.options, arch, isShipped);
    names += (names.empty() ? "" : ",") + platform.target.arch;
    compiler::Request request = builder.requestFor(platform, {}, bound.inPlace);
    request.withFallback = isShipped;
    if (auto level = levels.find(emit); level != levels.end())
      builder.withBestConfiguration(
          platform, request, [&](const compiler::PlannedProgram &planned, const std::string &best) {
            emitted.code = planned.print(level->second, compiler::Configuration(best));
          });
    else
      builds.push_back(builder.compile(platform, request));
  }
  if (!builds.empty())
    emitted = emitCode(job, builder, std::move(builds), settings);

  Report report;
  if (paths.empty())
    report.text = emitted.code;
  else
    files.put(paths[0], emitted.code);
  if (paths.size() > 1)
    files.put(paths[1], emitted.manifest);
  if (!settings.depfile.empty())
    files.put(settings.depfile, depfileFor(path, bound.program));
  files.commit();
  report.json = Json::object({{"kernel", bound.program.signature.name},
                              {"arch", names},
                              {"emit", emit},
                              {"files", Json::arrayOf(paths)},
                              {"text", path.empty() ? Json(report.text) : Json()}})
                    .str();
  return report;
}

Report explain(const Job &job) {
  Case bound(job);
  api::KernelBuilder builder(bound.program, bound.options());
  api::Explanation explanation(builder, {}, bound.inPlace);
  return {explanation.text(), explanation.json().str()};
}

Report configs(const Job &job) {
  Case bound(job);
  api::KernelBuilder builder(bound.program, bound.options());
  std::vector<std::string> lines =
      builder.configurations(api::Platform::assumed(builder.options), {}, bound.inPlace);
  Report report{.json = Json::arrayOf(lines).str()};
  for (const std::string &line : lines)
    report.text += line + "\n";
  return report;
}

Report grad(const Job &job, const std::vector<std::string> &wrt, bool reuse) {
  Gradient gradient = Kernel::fromFile(job.file, {.kernel = job.options.kernel, .cache = ":none:"})
                          .gradient(wrt, reuse);
  return {gradient.source, api::reportOf(gradient).str()};
}

} // namespace heddle::commands
