/// Gives each index its extent and each temporary its shape. An index that stands alone in a
/// dimension is tied to it; the ties form classes, each of which must meet exactly one size.

#include "compiler/frontend/Draft.h"
#include "runtime/plan/Message.h"

#include <numeric>

namespace heddle::frontend::draft {
namespace {

using plan::Expr;

class ExtentInference {
public:
  explicit ExtentInference(Kernel &kernel) : kernel(kernel), origins(kernel.indices.size()) {
    for (const Tensor &tensor : kernel.tensors) {
      firstSlots.push_back(origins.size());
      origins.resize(origins.size() + tensor.shape.size());
    }
    parents.resize(origins.size());
    std::iota(parents.begin(), parents.end(), 0);
  }

  void run() {
    // Parameters go first, so that a clash is reported where the user can see both its sides.
    for (bool ofParameters : {true, false})
      for (const Equation &equation : kernel.equations) {
        if (kernel.tensors[equation.tensor].parameter.has_value() == ofParameters)
          tieLeftSide(equation);
        for (TermId read : equation.reads)
          if (kernel.tensors[kernel.terms[read].subject].parameter.has_value() == ofParameters)
            tieRead(kernel.terms[read]);
      }

    for (std::size_t id = 0; id < kernel.indices.size(); ++id) {
      Index &index = kernel.indices[id];
      if (index.isBounded)
        continue;
      const std::optional<Origin> &origin = origins[rootOf(id)];
      if (!origin)
        kernel.source.refuse(
            index.name.span, "nothing gives the index " + quote(index.name.text) + " an extent",
            concat("let it stand alone in a subscript, or write '", index.name.text, " < size'"));
      index.extent = origin->extent;
    }
    for (const Equation &equation : kernel.equations) {
      std::vector<Expr> &shape = kernel.tensors[equation.tensor].shape;
      for (std::size_t d = 0; d < shape.size(); ++d)
        shape[d] = *kernel.indices[equation.firstIndex + d].extent;
    }
  }

private:
  /// An extent, and the dimension that it comes from.
  struct Origin {
    Expr extent;
    TensorId tensor;
    std::size_t dimension;
  };

  std::size_t rootOf(std::size_t slot) {
    while (parents[slot] != slot)
      slot = parents[slot] = parents[parents[slot]];
    return slot;
  }

  std::string describe(const Origin &origin) const {
    return concat(origin.extent, " (dimension ", origin.dimension, " of ",
                  quote(kernel.tensors[origin.tensor].name.text), ')');
  }

  void meet(std::size_t slot, const Origin &origin, IndexId index, Span at) {
    std::optional<Origin> &known = origins[rootOf(slot)];
    std::string_view name = kernel.indices[index].name.text;
    if (!known)
      known = origin;
    else if (known->extent != origin.extent)
      kernel.source.refuse(at,
                           concat("the index ", quote(name), " has two extents: ", describe(*known),
                                  " and ", describe(origin)),
                           concat("check the order of the subscripts, or give the extent outright "
                                  "with '",
                                  name, " < size'"));
  }

  void tie(IndexId index, TensorId id, std::size_t dimension, Span at) {
    const Tensor &tensor = kernel.tensors[id];
    if (tensor.parameter)
      return meet(index, {tensor.shape[dimension], id, dimension}, index, at);
    std::size_t root = rootOf(firstSlots[id] + dimension);
    if (origins[root])
      meet(index, *origins[root], index, at);
    parents[root] = rootOf(index);
  }

  void tieLeftSide(const Equation &equation) {
    const Tensor &tensor = kernel.tensors[equation.tensor];
    for (std::size_t d = 0; d < tensor.shape.size(); ++d) {
      auto id = IndexId(equation.firstIndex + d);
      Index &index = kernel.indices[id];
      if (!index.isBounded) {
        tie(id, equation.tensor, d, index.name.span);
      } else if (!tensor.parameter) {
        meet(firstSlots[equation.tensor] + d, {*index.extent, equation.tensor, d}, id,
             index.name.span);
      } else {
        kernel.require(equal(*index.extent, tensor.shape[d]), index.name.span,
                       concat("the index ", quote(index.name.text), " has extent ", *index.extent,
                              ", but must cover ",
                              describe({tensor.shape[d], equation.tensor, d})));
        index.extent = tensor.shape[d];
      }
    }
  }

  void tieRead(const Term &read) {
    for (std::size_t d = 0; d < kernel.tensors[read.subject].shape.size(); ++d) {
      const Term &subscript = kernel.terms[read.operands[d]];
      if (subscript.form == Form::Index && !kernel.indices[subscript.subject].isBounded)
        tie(subscript.subject, read.subject, d, subscript.token.span);
    }
  }

  Kernel &kernel;
  /// A slot for each index, and then for each dimension of each tensor.
  std::vector<std::optional<Origin>> origins;
  std::vector<std::size_t> parents, firstSlots;
};

} // namespace

void inferExtents(Kernel &kernel) { ExtentInference(kernel).run(); }

} // namespace heddle::frontend::draft
