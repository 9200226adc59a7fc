#include "tuner/Fields.h"

#include <charconv>
#include <cstdint>
#include <sstream>

namespace heddle::tuner {

Fields parseFields(std::string_view text) {
  Fields fields;
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    std::size_t equals = word.find('=');
    fields[word.substr(0, equals)] = equals == std::string::npos ? "" : word.substr(equals + 1);
  }
  return fields;
}

std::string joinWords(const std::vector<std::string> &words) {
  std::string text;
  for (const std::string &word : words)
    if (!word.empty())
      text += text.empty() ? word : " " + word;
  return text;
}

std::vector<double> numbersOf(std::string_view value) {
  std::vector<double> numbers;
  const char *end = value.data() + value.size();
  for (const char *at = value.data();;) {
    std::uint64_t number = 0;
    auto [next, error] = std::from_chars(at, end, number);
    if (error != std::errc() || (next != end && *next != 'x'))
      return {};
    numbers.push_back(static_cast<double>(number));
    if (next == end)
      return numbers;
    at = next + 1;
  }
}

} // namespace heddle::tuner
