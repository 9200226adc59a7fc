#include "compiler/frontend/Frontend.h"

#include "compiler/frontend/Draft.h"
#include "compiler/frontend/Limits.h"
#include "compiler/frontend/RelaxDivisions.h"
#include "runtime/plan/Message.h"

namespace heddle::frontend {

std::vector<Program> parsePrograms(std::string_view text, std::string_view fileName) {
  Source source{fileName, text};
  syntax::File file = syntax::parse(source);
  Defs defs(source, file.defs);
  if (file.kernels.empty())
    source.refuse(file.end, "the file has no kernel",
                  "write 'kernel twice(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }'");

  std::vector<Program> programs;
  std::map<std::string_view, int> lines;
  std::size_t expansionLeft = limits::expandedFile;
  for (const syntax::Kernel &written : file.kernels) {
    auto [name, span] = written.name;
    if (auto [earlier, isNew] = lines.emplace(name, span.position.line); !isNew)
      source.refuse(span, concat("there is already a kernel named ", quote(name), ", on line ",
                                 earlier->second));
    draft::Kernel kernel = draft::resolveNames(source, defs, written, expansionLeft);
    inferExtents(kernel);
    orderStages(kernel);
    inferTypes(kernel);
    requireReadsInRange(kernel);
    programs.push_back(draft::excludeMaskedWeights(lower(kernel)));
    relaxDivisions(programs.back());
  }
  return programs;
}

Program parseProgram(std::string_view source, std::string_view fileName, std::string_view name) {
  std::vector<Program> programs = parsePrograms(source, fileName);
  std::string names;
  for (Program &program : programs) {
    if (name.empty() ? programs.size() == 1 : program.signature.name == name)
      return std::move(program);
    names += (names.empty() ? "" : ", ") + quote(program.signature.name);
  }
  if (name.empty())
    fail(fileName, " has several kernels; pick one of ", names,
         " (on the command line, with -k NAME)");
  fail(fileName, " has no kernel named ", quote(name), "; it has ", names);
}

} // namespace heddle::frontend
