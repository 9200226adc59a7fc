#include "compiler/frontend/Module.h"

#include "compiler/frontend/Builtins.h"
#include "compiler/frontend/Draft.h"
#include "compiler/frontend/Library.h"
#include "runtime/io/Files.h"
#include "runtime/plan/Message.h"

#include <filesystem>

namespace heddle::frontend {

namespace fs = std::filesystem;

static std::string identityOf(const std::string &name) {
  std::error_code fault;
  fs::path real = fs::canonical(name, fault);
  return fault || isInLibrary(name) ? name : real.string();
}

Module &Modules::add(std::string name, std::string text) {
  Module *&entry = byIdentity[identityOf(name)];
  auto number = int(files.size());
  files.push_back(name);
  auto made = std::make_unique<Module>(*this, std::move(name), std::move(text), number);
  return *(entry = modules.emplace_back(std::move(made)).get());
}

static std::string readImport(const std::string &name, const syntax::Name &path) {
  const Source &importer = *path.span.source;
  if (isInLibrary(path.text)) {
    std::optional<std::string> text = readLibrary(name);
    if (!text)
      importer.refuse(path.span, "the built-in library has no file " + quote(name),
                      suggestLibrary());
    return *text;
  }
  // A pipe or a device might never end.
  if (std::error_code fault; fs::exists(name, fault) && !fs::is_regular_file(name, fault))
    importer.refuse(path.span, concat("cannot import ", quote(name), ": it is not a plain file"));
  try {
    return runtime::readFile(name, limits::fileBytes);
  } catch (const Error &fault) {
    importer.refuse(path.span, fault.what(), "an import is relative to the file that names it");
  }
}

Module &Modules::import(const syntax::Name &path) {
  const Source &importer = *path.span.source;
  std::string name(path.text);
  if (!isInLibrary(name)) {
    // From where the file really is, so that a link to it finds the same neighbours.
    fs::path home(importer.name);
    if (std::error_code fault; fs::is_symlink(home, fault))
      home = identityOf(home);
    name = home.parent_path() / name;
    name = isInLibrary(name) ? "./" + name : name;
  }
  if (auto known = byIdentity.find(identityOf(name)); known != byIdentity.end()) {
    if (!known->second)
      importer.refuse(path.span,
                      concat("the imports form a cycle: ", quote(name), " imports itself"),
                      "move what the files share into a third");
    return *known->second;
  }
  if (files.size() == limits::files || importDepth == limits::callDepth)
    importer.refuse(path.span, concat("too many imports; the limit is ", limits::files, " files, ",
                                      limits::callDepth, " deep"));
  std::string text = readImport(name, path);
  try {
    ++importDepth;
    Module &module = add(name, std::move(text));
    --importDepth;
    return module;
  } catch (const Error &fault) {
    throw Error(fault.what() + noteAt(path.span, "imported here"));
  }
}

Module::Module(Modules &all, std::string name, std::string text, int number)
    : name(std::move(name)), text(std::move(text)), source{this->name, this->text, number},
      file(syntax::parse(source)), all(all) {
  for (const syntax::Kernel &kernel : file.kernels)
    if (auto [earlier, isNew] = kernels.emplace(kernel.name.text, Visible{this, &kernel}); !isNew)
      source.refuse(kernel.name.span,
                    concat("there is already a kernel named ", quote(kernel.name.text),
                           ", on line ", earlier->second.kernel->name.span.position.line));
  std::vector<const Defs *> importedDefs;
  std::set<const Module *> seen;
  for (const syntax::Name &path : file.imports) {
    const Module &imported = all.import(path);
    if (!seen.insert(&imported).second)
      continue;
    importedDefs.push_back(&imported.defs());
    for (const auto &[kernelName, visible] : imported.kernels) {
      Visible &known = kernels.emplace(kernelName, visible).first->second;
      if (known.kernel != visible.kernel && known.home != this)
        known.rival = visible.kernel;
    }
  }
  visibleDefs.emplace(source, file.defs, importedDefs);
}

bool Module::isKernel(std::string_view called) const {
  return kernels.contains(called) && !defs().contains(called) && !isCallable(called);
}

std::vector<std::string_view> Module::kernelNames() const {
  auto names = std::views::keys(kernels);
  return {names.begin(), names.end()};
}

const Program &Module::check(const syntax::Kernel &written) {
  std::optional<Program> &program = checked[&written];
  if (!program) {
    draft::Kernel kernel = draft::resolveNames(*this, written, all.expansionLeft);
    inferExtents(kernel);
    orderStages(kernel);
    inferTypes(kernel);
    checkCalls(kernel, all.expansionLeft);
    requireReadsInRange(kernel);
    program = lower(kernel);
  }
  return *program;
}

const Program &Module::callee(const syntax::Name &call) {
  auto [home, kernel, rival] = kernels.at(call.text);
  if (rival)
    refuseAmbiguous(call, kernel->name.span, rival->name.span);
  if (auto found = home->checked.find(kernel); found != home->checked.end() && !found->second)
    source.refuse(call.span, quote(call.text) + " calls itself",
                  "a kernel cannot be recursive, but an equation may read earlier points");
  if (all.callDepth == limits::callDepth)
    source.refuse(call.span,
                  concat("calls are nested past the limit of ", limits::callDepth, " levels"));
  home->called.insert(call.text);
  try {
    ++all.callDepth;
    const Program &program = home->check(*kernel);
    --all.callDepth;
    return program;
  } catch (const Error &fault) {
    throw Error(fault.what() + noteAt(call.span, "in this call of " + quote(call.text)));
  }
}

} // namespace heddle::frontend
