#pragma once

#include "compiler/frontend/Program.h"

namespace heddle::frontend {

/// Calls `visit` on each operand of a node, which it may change unless the node is constant.
template <typename NodeType, typename Visit>
void forOperands(NodeType &node, Visit visit) {
  auto visitKind = [&](auto &what) {
    if constexpr (requires { what.subscripts; }) {
      for (auto &subscript : what.subscripts)
        visit(subscript);
      if (what.fallback)
        visit(*what.fallback);
    } else if constexpr (requires { what.operands; }) {
      for (auto &operand : what.operands)
        visit(operand);
    } else if constexpr (requires { what.operand; }) {
      visit(what.operand);
    } else if constexpr (requires { what.term; }) {
      if (what.where)
        visit(*what.where);
      visit(what.term);
    }
  };
  std::visit(visitKind, node.what);
}

/// The index of a softmax or a rank, which is in scope around it. Null for any other node.
inline IndexId *keptIndexOf(Node &node) {
  if (auto *softmax = std::get_if<Softmax>(&node.what))
    return &softmax->index;
  auto *rank = std::get_if<Rank>(&node.what);
  return rank ? &rank->index : nullptr;
}

} // namespace heddle::frontend
