#pragma once

#include "compiler/Facts.h"
#include "compiler/analysis/Dependence.h"

/// A paged read, such as `K[table[j // 64], j % 64, d]`, is a plain box as long as a tile stays
/// within one page.
namespace heddle::compiler {

/// `index // size` or `index % size`.
struct PageSplit {
  Value index;
  plan::Expr size;
};
std::optional<PageSplit> matchPageSplit(Value value, expr::Function function);

/// The size of the pages by which a read walks along the index of a reduction, if it does.
std::optional<plan::Expr> findPage(expr::ReadOp read, Value index, Dependence &dependence);

/// The longest step, a power of two, that stays within those pages; 0 if the read has none, or if
/// the tensor cores could not take so short a step.
int findPageStep(expr::ReadOp read, Value index, Dependence &dependence, Facts &facts);

} // namespace heddle::compiler
