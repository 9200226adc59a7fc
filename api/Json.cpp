#include "api/Json.h"

#include <nlohmann/json.hpp>

namespace heddle::api {

struct Json::Value {
  nlohmann::ordered_json json;
};

Json::Json() : value(std::make_shared<Value>()) {}
Json::Json(bool truth) : Json() { value->json = truth; }
Json::Json(std::int64_t integer) : Json() { value->json = integer; }
Json::Json(double real) : Json() { value->json = real; }
Json::Json(std::string_view text) : Json() { value->json = std::string(text); }
Json::Json(const std::variant<std::int64_t, double> &number) : Json() {
  std::visit([&](auto each) { value->json = each; }, number);
}

Json Json::object(const Members &members) {
  Json result;
  result.value->json = nlohmann::ordered_json::object();
  for (const auto &[name, member] : members)
    result.value->json[name] = member.value->json;
  return result;
}

Json Json::array(const std::vector<Json> &elements) {
  Json result;
  result.value->json = nlohmann::ordered_json::array();
  for (const Json &element : elements)
    result.value->json.push_back(element.value->json);
  return result;
}

std::string Json::str() const {
  // A path need not be UTF-8.
  return value->json.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

} // namespace heddle::api
