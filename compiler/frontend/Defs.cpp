#include "compiler/frontend/Defs.h"

#include "compiler/frontend/Builtins.h"
#include "runtime/plan/Message.h"

#include <algorithm>

namespace heddle::frontend {

using syntax::Opcode;

Defs::Defs(const Source &source, const std::vector<syntax::Def> &own,
           const std::vector<const Defs *> &imported)
    : source(source) {
  for (const syntax::Def &def : own) {
    auto [name, span] = def.name;
    if (isReserved(name))
      source.refuse(span, concat("a def cannot replace the ",
                                 parseDType(name) ? "type " : "built-in ", quote(name)));
    if (auto [earlier, isNew] = entries.emplace(name, describe(def, false)); !isNew)
      source.refuse(span, concat(quote(name), " is already defined on line ",
                                 earlier->second.def->name.span.position.line));
  }
  for (const Defs *other : imported)
    for (const auto &[name, entry] : other->entries) {
      if (entry.isStandard)
        continue;
      Entry &known = entries.emplace(name, entry).first->second;
      if (known.def != entry.def && known.home != this)
        known.rival = entry.def;
    }
  for (const syntax::Def &def : standardDefs())
    entries.emplace(def.name.text, describe(def, true));
  for (const syntax::Def &def : own)
    checkBody(entries.at(def.name.text));
  refuseRecursion();
}

Defs::Entry Defs::describe(const syntax::Def &def, bool isStandard) const {
  Entry entry{&def, isStandard, {}, this};
  for (const auto &[name, span] : def.parameters)
    if (!entry.parameters.emplace(name, entry.parameters.size()).second)
      source.refuse(span, "there are two parameters named " + quote(name));
  return entry;
}

void Defs::checkBody(const Entry &entry) const {
  constexpr std::string_view hint = "a def sees only its parameters; pass the value as one";
  const syntax::Expression &body = entry.def->body;
  std::vector<std::string_view> indices;
  std::vector<std::size_t> marks;
  for (const syntax::Step &step : body.steps) {
    auto [name, span] = step.name;
    if (step.opcode == Opcode::Call) {
      resolveCall(step);
    } else if (step.opcode == Opcode::Read) {
      source.refuse(span, "a def cannot read the tensor " + quote(name), hint);
    } else if (step.opcode == Opcode::Name) {
      if (!entry.parameters.contains(name) && std::ranges::count(indices, name) == 0)
        source.refuse(span, "unknown name " + quote(name), hint);
    } else if (step.opcode == Opcode::Open) {
      marks.push_back(indices.size());
      for (const syntax::Binder &binder : body.binders[step.count])
        indices.push_back(binder.name.text);
    } else if (step.opcode == Opcode::Close) {
      indices.resize(marks.back());
      marks.pop_back();
    }
  }
}

void Defs::refuseRecursion() const {
  enum class State : std::uint8_t { Unseen, Open, Done };
  std::map<const Entry *, State> states;
  for (const auto &named : entries) {
    if (named.second.home != this)
      continue;
    std::vector<std::pair<const Entry *, std::size_t>> path = {{&named.second, 0}};
    while (!path.empty()) {
      auto &[caller, next] = path.back();
      const auto &steps = caller->def->body.steps;
      if (next == steps.size() || states[caller] == State::Done) {
        states[caller] = State::Done;
        path.pop_back();
        continue;
      }
      states[caller] = State::Open;
      const syntax::Step &step = steps[next++];
      const Entry *callee = step.opcode == Opcode::Call ? resolveCall(step) : nullptr;
      if (callee && states[callee] == State::Open)
        source.refuse(step.name.span,
                      concat(quote(step.name.text), " calls itself",
                             callee == caller ? "" : " through " + quote(caller->def->name.text)),
                      "a def cannot be recursive, but an equation may read earlier points");
      if (callee && callee->home == this)
        path.emplace_back(callee, 0);
    }
  }
}

const Defs::Entry *Defs::resolveCall(const syntax::Step &call) const {
  auto [name, span] = call.name;
  if (name == "min" || name == "max") {
    if (call.count < 2)
      source.refuse(span, quote(name) + " takes at least 2 arguments",
                    concat("to reduce over an index, write '", name, "[i](...)'"));
    return nullptr;
  }
  auto found = entries.find(name);
  const Entry *entry = found == entries.end() ? nullptr : &found->second;
  if (!entry && !isCallable(name))
    refuseUnknown(call.name);
  if (entry && entry->rival)
    refuseAmbiguous(call.name, entry->def->name.span, entry->rival->name.span);
  std::size_t wanted = entry              ? entry->parameters.size()
                       : name == "clamp"  ? 3
                       : name == "random" ? 2
                                          : 1;
  if (call.count != wanted)
    source.refuse(
        span, concat(quote(name), " takes ", countOf(wanted, "argument"), ", not ", call.count));
  return entry;
}

void Defs::refuseUnknown(const syntax::Name &function) const {
  auto [name, span] = function;
  if (isReducer(name))
    source.refuse(span, quote(name) + " needs the indices to run over",
                  concat("write '", name, "[i](...)'"));
  std::vector<std::string_view> names = callableNames();
  for (const auto &named : entries)
    names.push_back(named.first);
  std::string hint = suggestCounterpart(name);
  source.refuse(span, "unknown function " + quote(name),
                hint.empty() ? suggest(name, names) : hint);
}

void refuseAmbiguous(const syntax::Name &use, Span one, Span other) {
  throw Error(use.span.source->describe(use.span, "two imports define " + quote(use.text)) +
              noteAt(one, "here is one") + noteAt(other, "and here the other"));
}

} // namespace heddle::frontend
