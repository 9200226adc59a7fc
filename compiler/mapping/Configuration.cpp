#include "compiler/mapping/Configuration.h"

#include "runtime/plan/Message.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace heddle::compiler {

static Configuration::Field parseField(std::string_view word) {
  std::size_t equals = std::min(word.find('='), word.size());
  std::string_view key = word.substr(0, equals);
  int launch = 0;
  bool isSound = equals + 1 < word.size();
  if (!key.empty() && std::isdigit(static_cast<unsigned char>(key.front()))) {
    key.remove_prefix(std::from_chars(key.begin(), key.end(), launch).ptr - key.begin());
    isSound = isSound && launch > 0 && key.starts_with('.');
  }
  if (!isSound)
    fail("the configuration has '", word, "' where key=value or 2.key=value belongs");
  return {launch, std::string(key.substr(launch ? 1 : 0)), std::string(word.substr(equals + 1))};
}

std::string Configuration::Field::name() const { return launch ? concat(launch, '.', key) : key; }

Configuration::Configuration(std::string_view text) {
  while (!text.empty()) {
    std::string_view word = text.substr(0, text.find_first_of(" \t\r\n,"));
    if (!word.empty())
      list.push_back(parseField(word));
    text.remove_prefix(std::max<std::size_t>(word.size(), 1));
  }
}

Configuration Configuration::parseOrEmpty(std::string_view text) {
  try {
    return Configuration(text);
  } catch (const Error &) {
    return {};
  }
}

Configuration Configuration::join(std::span<const Configuration> launches) {
  Configuration joined;
  for (std::size_t launch = 0; launch < launches.size(); ++launch)
    for (const Field &field : launches[launch].list)
      joined.list.push_back(
          {launches.size() == 1 ? 0 : static_cast<int>(launch + 1), field.key, field.value});
  return joined;
}

bool Configuration::schedulesProduct() const {
  constexpr std::string_view keys[] = {"stages", "group",    "mma",       "copy",
                                       "swap",   "pingpong", "persistent"};
  // Other forms have tiles of three axes too, but a product's whole configuration has more keys.
  bool isWhole = std::ranges::count(list, "evict", &Field::key);
  return std::ranges::any_of(list, [&](const Field &field) {
    return field.launch == 0 && (std::ranges::count(keys, field.key) ||
                                 (!isWhole && std::ranges::count(field.value, 'x') == 2));
  });
}

std::string Configuration::str() const {
  std::string text;
  for (const Field &field : list)
    text.append(text.empty() ? "" : " ").append(field.name()).append("=").append(field.value);
  return text;
}

Configuration Configuration::ofLaunch(std::size_t launch) const {
  Configuration own;
  for (const Field &field : list)
    if (static_cast<std::size_t>(std::max(field.launch, 1)) == launch + 1)
      own.list.push_back({0, field.key, field.value});
  return own;
}

void Configuration::append(const Configuration &other) {
  list.insert(list.end(), other.list.begin(), other.list.end());
}

} // namespace heddle::compiler
