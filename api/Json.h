#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

namespace heddle::api {

/// A JSON value to be written. It keeps the JSON library, which is slow to compile, in one file.
class Json {
public:
  using Members = std::vector<std::pair<std::string, Json>>;

  /// Null.
  Json();
  Json(bool value);
  Json(std::int64_t value);
  template <std::integral Integer>
  Json(Integer value) : Json(static_cast<std::int64_t>(value)) {}
  /// What is not finite becomes null.
  Json(double value);
  Json(std::string_view text);
  Json(const std::string &text) : Json(std::string_view(text)) {}
  Json(const char *text) : Json(std::string_view(text)) {}
  Json(const std::variant<std::int64_t, double> &number);

  static Json object(const Members &members);
  static Json array(const std::vector<Json> &elements);

  template <typename Map>
  static Json objectOf(const Map &map) {
    return object(Members(map.begin(), map.end()));
  }
  template <typename Range>
  static Json arrayOf(const Range &range) {
    return array(std::vector<Json>(range.begin(), range.end()));
  }

  std::string str() const;

private:
  struct Value;
  std::shared_ptr<Value> value;
};

} // namespace heddle::api
