#include "compiler/mapping/Tiling.h"

namespace heddle::compiler {

using namespace expr;

tile::Axis AxisNames::make(Value index, int size) {
  std::string name = nameOfIndex(index).str();
  for (int suffix = 1; !taken.insert(StringAttr::get(index.getContext(), name)).second; ++suffix)
    name = (nameOfIndex(index) + llvm::Twine(suffix)).str();
  return {StringAttr::get(index.getContext(), name), size};
}

} // namespace heddle::compiler
