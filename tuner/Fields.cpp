#include "tuner/Fields.h"

#include "runtime/plan/Message.h"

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

std::vector<std::string> splitByLaunch(std::string_view configuration, std::size_t launches) {
  if (launches == 1)
    return {std::string(configuration)};
  std::vector<std::string> fields(launches);
  std::istringstream words{std::string(configuration)};
  for (std::string word; words >> word;) {
    std::size_t number = 0;
    const char *dot = std::from_chars(word.data(), word.data() + word.size(), number).ptr;
    if (number < 1 || number > launches || *dot != '.')
      fail("'", word, "' is for none of the ", launches, " launches");
    fields[number - 1] = joinWords({fields[number - 1], dot + 1});
  }
  return fields;
}

std::string joinByLaunch(const std::vector<std::string> &fields) {
  std::vector<std::string> numbered;
  for (std::size_t launch = 0; launch < fields.size(); ++launch) {
    std::istringstream words(fields[launch]);
    for (std::string word; words >> word;)
      numbered.push_back(fields.size() == 1 ? word : concat(launch + 1, '.', word));
  }
  return joinWords(numbered);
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
