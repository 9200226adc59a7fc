#pragma once

#include <string>
#include <vector>

/// What the HTML pages of the tuner and the probe share. All arguments are HTML already.
namespace heddle::tuner {

/// From the document's type to the end of its style sheet.
std::string pageHead(std::string_view title);

/// Nothing if the body is empty.
std::string section(std::string_view title, std::string_view caption, const std::string &body);

/// Of a table, with `tag` around each cell.
std::string row(std::string_view tag, const std::vector<std::string> &cells);

} // namespace heddle::tuner
