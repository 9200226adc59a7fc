#pragma once

#include "compiler/frontend/Program.h"

namespace heddle::frontend {

/// Parses and checks every kernel of a file, of which there is at least one. Imports are read from
/// beside `fileName`. A fault is an `Error` that reads `file:line:column: error: ...`, then the
/// line, a caret and perhaps a hint.
std::vector<Program> parsePrograms(std::string_view source, std::string_view fileName);

/// The kernel called `name`, or with no name the file's only one that no other calls.
Program parseProgram(std::string_view source, std::string_view fileName, std::string_view name);

/// Text that identifies what a program computes, and that comments and spacing do not change.
std::string exactForm(const Program &program);

/// The text by which tuning results are stored, which no release changes. It does not tell an
/// untyped integer that wraps from one that a cast saturates, so it is no key for code.
std::string normalForm(const Program &program);

} // namespace heddle::frontend
