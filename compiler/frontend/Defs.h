#pragma once

#include "compiler/frontend/Syntax.h"

#include <map>

namespace heddle::frontend {

/// The `def`s that a file can call: its own, checked whether it calls them or not, and the imported
/// and standard ones that it does not replace.
class Defs {
public:
  struct Entry {
    const syntax::Def *def;
    /// Then its spans are not in the user's file.
    bool isStandard;
    std::map<std::string_view, std::size_t> parameters;
    /// What its body can call.
    const Defs *home;
    /// Another import's `def` of the same name.
    const syntax::Def *rival = nullptr;
  };

  Defs(const Source &source, const std::vector<syntax::Def> &own,
       const std::vector<const Defs *> &imported);
  Defs(const Defs &) = delete;

  /// The `def` that a step calls, or null for a built-in. Refuses any other name, and a wrong
  /// number of arguments.
  const Entry *resolveCall(const syntax::Step &call) const;

  bool contains(std::string_view name) const { return entries.contains(name); }

private:
  Entry describe(const syntax::Def &def, bool isStandard) const;
  void checkBody(const Entry &entry) const;
  void refuseRecursion() const;
  [[noreturn]] void refuseUnknown(const syntax::Name &function) const;

  const Source &source;
  std::map<std::string_view, Entry> entries;
};

/// For a name that two imports give to different things.
[[noreturn]] void refuseAmbiguous(const syntax::Name &use, Span one, Span other);

} // namespace heddle::frontend
