#pragma once

#include "compiler/frontend/Syntax.h"

/// The names that the language itself gives a meaning.
namespace heddle::frontend {

std::optional<Reducer> findReducer(std::string_view name);

/// Counts `softmax` and `rank` too.
bool isReducer(std::string_view name);
/// Whether it is one of those two, whose index stays in scope.
bool keepsIndex(std::string_view reducer);

/// Whether a `def` may not have this name.
bool isReserved(std::string_view name);

std::optional<Function> findFunction(std::string_view name);

/// Empty for an operator.
std::string_view nameOf(Function function);
std::string_view nameOf(Reducer reducer);

/// A function, `clamp` or a type: what can be called without a `def`.
bool isCallable(std::string_view name);
std::vector<std::string_view> callableNames();

/// `relu` and its kin, which are written in the language.
const std::vector<syntax::Def> &standardDefs();

/// The narrowest type of whole bytes that holds a type's values.
DType unpacked(DType type);
/// The type in which values of these two are added.
DType arithmeticType(DType a, DType b);

/// Hints for a name that is not what its place calls for.
std::string suggestType(std::string_view name);
std::string suggestReducer(std::string_view name);
/// Nothing, unless the name is a function or a type elsewhere.
std::string suggestCounterpart(std::string_view name);

} // namespace heddle::frontend
