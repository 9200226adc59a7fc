// The commands that need no device: check, compile, explain and configs.

#include "api/Explanation.h"
#include "api/commands/Case.h"
#include "compiler/frontend/Frontend.h"
#include "runtime/io/Files.h"
#include "runtime/plan/CHeader.h"
#include "runtime/plan/Manifest.h"
#include "runtime/plan/Message.h"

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

/// Files to write: a path, which is empty for standard output, and the contents.
using Files = std::vector<std::pair<std::string, std::string>>;

std::string manifestPathFor(const std::string &cubin) {
  constexpr std::string_view ending = ".cubin";
  return (cubin.ends_with(ending) ? cubin.substr(0, cubin.size() - ending.size()) : cubin) +
         ".json";
}

Files emitCode(const Job &job, const api::Build &build, const CompileSettings &settings) {
  const auto &[emit, path, prefix] = settings;
  const compiler::Compiled &compiled = build.compiled;
  if (emit == "ptx")
    return {{path, compiled.ptx}};

  std::optional<compiler::Assembler> assembler = compiler::Assembler::find();
  if (!assembler && emit == "cubin")
    fail("a cubin needs ptxas, and none was found: install the CUDA toolkit or set HEDDLE_PTXAS, "
         "or use --emit ptx");
  if (!assembler)
    job.note("no ptxas was found, so the header holds PTX for the driver to assemble");
  std::string image =
      assembler ? assembler->assemble(compiled.ptx, compiled.plan.arch).cubin : compiled.ptx;
  std::map<std::string, std::string> about{{"configuration", compiled.configuration},
                                           {"configuration_origin", std::string(build.origin)},
                                           {"heddle", version()}};
  if (emit == "header")
    return {{path, plan::writeCHeader(compiled.plan, image, about, prefix)}};
  return {{path, image}, {manifestPathFor(path), plan::writeManifest(compiled.plan, about)}};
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
  Case bound(job);
  api::Builder builder(bound.program, bound.options());
  for (const auto &[name, value] : job.defines)
    if (!builder.fixed.contains(name))
      job.note(concat("'", name, "' is a floating-point scalar, so it stays an argument"));
  api::Platform platform = api::Platform::assumed(builder.options);
  compiler::Request request = builder.requestFor(platform, {});
  request.withFallback = emit == "cubin" || emit == "header";

  const std::map<std::string, compiler::Level> levels{{"expr", compiler::Level::Expr},
                                                      {"tile", compiler::Level::Tile},
                                                      {"llvm", compiler::Level::Llvm}};
  Files files;
  if (auto level = levels.find(emit); level != levels.end())
    builder.withBestConfiguration(platform, request, [&](const compiler::Request &best) {
      files = {{path, compiler::printIR(best, level->second)}};
    });
  else
    files = emitCode(job, builder.compile(platform, request), settings);

  Report report;
  std::vector<Json> written;
  for (const auto &[file, contents] : files) {
    if (file.empty()) {
      report.text = contents;
      continue;
    }
    runtime::writeFile(file, contents);
    written.emplace_back(file);
  }
  report.json = Json::object({{"kernel", bound.program.signature.name},
                              {"arch", platform.target.arch},
                              {"emit", emit},
                              {"files", Json::array(written)},
                              {"text", path.empty() ? Json(report.text) : Json()}})
                    .str();
  return report;
}

Report explain(const Job &job) {
  Case bound(job);
  api::Builder builder(bound.program, bound.options());
  api::Explanation explanation(builder, {});
  return {explanation.text(), explanation.json().str()};
}

Report configs(const Job &job) {
  Case bound(job);
  api::Builder builder(bound.program, bound.options());
  std::vector<std::string> lines =
      builder.configurations(api::Platform::assumed(builder.options), {});
  Report report{.json = Json::arrayOf(lines).str()};
  for (const std::string &line : lines)
    report.text += line + "\n";
  return report;
}

} // namespace heddle::commands
