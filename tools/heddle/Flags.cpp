#include "tools/heddle/Flags.h"

#include "runtime/plan/Message.h"

#include <charconv>
#include <cmath>

namespace heddle::tool {
namespace {

constexpr std::size_t maxSweepCases = 100000;

template <typename... Parts>
[[noreturn]] void refuse(const Parts &...parts) {
  throw UsageError(concat(parts...));
}

/// Reads all of `text`, or says why not.
template <typename Number, typename... Format>
std::errc read(std::string_view text, Number &value, Format... format) {
  auto [end, fault] = std::from_chars(text.begin(), text.end(), value, format...);
  return end == text.end() ? fault : std::errc::invalid_argument;
}

commands::Value parseValue(std::string_view name, std::string_view text) {
  if (text == "true" || text == "false")
    return std::int64_t{text == "true"};
  std::string digits(text.substr(text.starts_with('+')));
  std::size_t sign = digits.starts_with('-');
  bool isHex = digits.compare(sign, 2, "0x") == 0;
  if (isHex)
    digits.erase(sign, 2);
  std::int64_t integer = 0;
  if (read(digits, integer, isHex ? 16 : 10) == std::errc())
    return integer;
  double real = 0;
  if (isHex || read(digits, real) != std::errc())
    refuse("-D ", name, ": '", text, "' is not a number that fits 64 bits");
  return real;
}

struct Unit {
  std::string_view suffix;
  double scale;
};

/// A number that is not negative, times the unit that follows it.
std::optional<double> parseQuantity(std::string_view text, std::initializer_list<Unit> units) {
  for (auto [suffix, scale] : units) {
    double value = 0;
    if (text.ends_with(suffix) &&
        read(text.substr(0, text.size() - suffix.size()), value) == std::errc() && value >= 0 &&
        value * scale < 1e18)
      return value * scale;
  }
  return std::nullopt;
}

} // namespace

std::map<std::string, std::string> parsePairs(const std::vector<std::string> &pairs,
                                              std::string_view flag, std::string_view example) {
  std::map<std::string, std::string> values;
  for (const std::string &pair : pairs) {
    std::size_t equals = pair.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == pair.size())
      refuse(flag, " ", pair, ": expected a name and a value, as in ", flag, " ", example);
    if (!values.emplace(pair.substr(0, equals), pair.substr(equals + 1)).second)
      refuse(flag, " ", pair.substr(0, equals), " is given twice");
  }
  return values;
}

std::vector<Defines> parseSweep(const std::vector<std::string> &defines) {
  std::vector<Defines> cases(1);
  for (const auto &[name, list] : parsePairs(defines, "-D", "N=4096")) {
    std::vector<Defines> extended;
    for (Defines &each : cases)
      for (auto text : std::views::split(list, ',')) {
        each[name] = parseValue(name, std::string(text.begin(), text.end()));
        extended.push_back(each);
        if (extended.size() > maxSweepCases)
          refuse("the sweep has more than ", maxSweepCases, " cases");
      }
    cases = std::move(extended);
  }
  return cases;
}

Defines parseDefines(const std::vector<std::string> &defines) {
  std::vector<Defines> cases = parseSweep(defines);
  if (cases.size() > 1)
    refuse("-D takes one value here; only `heddle tune` sweeps over a list");
  return cases.front();
}

std::vector<Defines> takeShard(const std::vector<Defines> &cases, const std::string &shard) {
  std::size_t slash = shard.find('/');
  unsigned index = 0, count = 0;
  if (slash == std::string::npos || read(shard.substr(0, slash), index) != std::errc() ||
      read(shard.substr(slash + 1), count) != std::errc() || index >= count)
    refuse("--shard ", shard, ": expected I/N with I from 0 to N - 1, as in --shard 0/4");
  std::vector<Defines> taken;
  for (std::size_t each = index; each < cases.size(); each += count)
    taken.push_back(cases[each]);
  return taken;
}

double parseSeconds(const std::string &text, std::string_view flag, double bareUnit) {
  auto seconds = parseQuantity(
      text,
      {{"", bareUnit}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}});
  if (!seconds || *seconds == 0)
    refuse(flag, " ", text, ": expected a time above zero, such as 500ms, 10s, 2m, 1h or 30d");
  return *seconds;
}

std::int64_t parseBytes(const std::string &text, std::string_view flag) {
  auto bytes = parseQuantity(text, {{"", 1}, {"K", 1 << 10}, {"M", 1 << 20}, {"G", 1 << 30}});
  if (!bytes)
    refuse(flag, " ", text, ": expected a size such as 0, 64K, 100M or 2G");
  return std::llround(*bytes);
}

} // namespace heddle::tool
