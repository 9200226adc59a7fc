#pragma once

#include <optional>
#include <string>
#include <string_view>

/// The files that are built in. Their text is in `library/`.
namespace heddle::frontend {

inline bool isInLibrary(std::string_view path) { return path.starts_with("heddle/"); }
std::optional<std::string> readLibrary(std::string_view path);
std::string suggestLibrary();

} // namespace heddle::frontend
