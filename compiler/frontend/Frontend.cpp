#include "compiler/frontend/Frontend.h"

#include "compiler/frontend/Draft.h"
#include "compiler/frontend/Module.h"
#include "compiler/frontend/RelaxDivisions.h"
#include "runtime/plan/Message.h"

namespace heddle::frontend {

static Module &checkFile(Modules &modules, std::string_view text, std::string_view fileName) {
  Module &module = modules.add(std::string(fileName), std::string(text));
  if (module.file.kernels.empty())
    module.source.refuse(module.file.end, "the file has no kernel",
                         "write 'kernel twice(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }'");
  for (const syntax::Kernel &written : module.file.kernels)
    module.check(written);
  return module;
}

/// These two look across calls, so they wait until all are inlined.
static Program finish(Program program, const Modules &modules) {
  program.files = modules.names();
  program = draft::excludeMaskedWeights(std::move(program));
  relaxDivisions(program);
  return program;
}

std::vector<Program> parsePrograms(std::string_view source, std::string_view fileName) {
  Modules modules;
  Module &module = checkFile(modules, source, fileName);
  std::vector<Program> programs;
  for (const syntax::Kernel &written : module.file.kernels)
    programs.push_back(finish(module.check(written), modules));
  return programs;
}

Program parseProgram(std::string_view source, std::string_view fileName, std::string_view name) {
  Modules modules;
  Module &module = checkFile(modules, source, fileName);
  std::vector<const syntax::Kernel *> candidates;
  std::string names;
  for (const syntax::Kernel &written : module.file.kernels) {
    if (name.empty() ? !module.isCalled(written.name.text) : written.name.text == name)
      candidates.push_back(&written);
    names += (names.empty() ? "" : ", ") + quote(written.name.text);
  }
  if (candidates.size() == 1)
    return finish(module.check(*candidates.front()), modules);
  if (name.empty())
    fail(fileName, " has several kernels; pick one of ", names,
         " (on the command line, with -k NAME)");
  fail(fileName, " has no kernel named ", quote(name), "; it has ", names);
}

} // namespace heddle::frontend
