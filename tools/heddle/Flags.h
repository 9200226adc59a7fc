#pragma once

#include "api/commands/Commands.h"

/// The values of flags, read from their text.
namespace heddle::tool {

/// A wrong command line.
class UsageError : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

using Defines = std::map<std::string, commands::Value>;

/// Splits each `NAME=TEXT`, and refuses a name that comes twice.
std::map<std::string, std::string> parsePairs(const std::vector<std::string> &pairs,
                                              std::string_view flag, std::string_view example);

/// Every combination of the values of `-D NAME=1,16,256`, the last name varying fastest.
std::vector<Defines> parseSweep(const std::vector<std::string> &defines);
Defines parseDefines(const std::vector<std::string> &defines);

/// The cases that fall to `I/N`, with I from 0.
std::vector<Defines> takeShard(const std::vector<Defines> &cases, const std::string &shard);

/// "500ms", "10s", "2m", "1h", "30d", or a bare number of `bareUnit` seconds.
double parseSeconds(const std::string &text, std::string_view flag, double bareUnit = 1);
/// "4096", "64K", "100M" or "2G".
std::int64_t parseBytes(const std::string &text, std::string_view flag);

} // namespace heddle::tool
