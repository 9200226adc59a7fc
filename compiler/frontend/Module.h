#pragma once

#include "compiler/frontend/Defs.h"
#include "compiler/frontend/Limits.h"

namespace heddle::frontend {

class Module;

/// The files of one program, each read once.
class Modules {
public:
  /// Reads a file and, relative to it, all that it imports.
  Module &add(std::string name, std::string text);
  Module &import(const syntax::Name &path);
  const std::vector<std::string> &names() const { return files; }

  /// What all files together may still expand to, and how deep in calls the checking is.
  std::size_t expansionLeft = limits::expandedFile;
  int callDepth = 0;

private:
  std::vector<std::string> files;
  std::vector<std::unique_ptr<Module>> modules;
  /// Null while a file's own imports are being read.
  std::map<std::string, Module *> byIdentity;
  int importDepth = 0;
};

/// A file, and the `def`s and kernels that it can call: its own, and then those that it imports,
/// directly or not. A kernel is checked when it is first asked for.
class Module {
public:
  Module(Modules &all, std::string name, std::string text, int number);

  const Defs &defs() const { return *visibleDefs; }
  /// Whether a call of this name means a kernel, and not a `def` or a built-in.
  bool isKernel(std::string_view called) const;
  std::vector<std::string_view> kernelNames() const;

  const Program &check(const syntax::Kernel &written);
  /// The same, by the name in a call. A fault's message goes on to name that call.
  const Program &callee(const syntax::Name &call);
  /// Whether one of the kernels that have been checked calls this one.
  bool isCalled(std::string_view kernel) const { return called.contains(kernel); }

  const std::string name, text;
  const Source source;
  const syntax::File file;

private:
  struct Visible {
    Module *home;
    const syntax::Kernel *kernel, *rival = nullptr;
  };

  Modules &all;
  std::optional<Defs> visibleDefs;
  std::map<std::string_view, Visible> kernels;
  /// Empty while the kernel is being checked.
  std::map<const syntax::Kernel *, std::optional<Program>> checked;
  std::set<std::string_view> called;
};

} // namespace heddle::frontend
