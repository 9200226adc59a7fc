#include "compiler/frontend/Library.h"

#include <map>

namespace heddle::frontend {

constexpr std::string_view layers =
#include "nn.hd.inc"
    ;

std::optional<std::string> readLibrary(std::string_view path) {
  constexpr std::string_view written = "bf16";
  static const std::map<std::string_view, std::string_view> types{
      {"heddle/nn.hd", written}, {"heddle/nn_f16.hd", "f16"}, {"heddle/nn_f32.hd", "f32"}};
  auto type = types.find(path);
  if (type == types.end())
    return std::nullopt;
  std::string text(layers);
  for (std::size_t at = 0; (at = text.find(written, at)) != std::string::npos; ++at)
    text.replace(at, written.size(), type->second);
  return text;
}

std::string suggestLibrary() {
  return "it has heddle/nn.hd, heddle/nn_f16.hd and heddle/nn_f32.hd; for a folder of your own, "
         "write './heddle/...'";
}

} // namespace heddle::frontend
