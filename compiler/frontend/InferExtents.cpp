/// Gives each index its extent and each temporary its shape. An index that stands alone in a
/// dimension is tied to it; the ties form classes, each of which must meet exactly one size. A
/// call's sizes follow from the dimensions that are known, and then give it the others.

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
        if (!equation.call && kernel.tensors[equation.tensor].parameter.has_value() == ofParameters)
          tieLeftSide(equation);
        for (TermId read : equation.reads)
          if (kernel.tensors[kernel.terms[read].subject].parameter.has_value() == ofParameters)
            tieRead(kernel.terms[read]);
      }
    solveCalls();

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
    for (TensorId id = 0; id < std::ssize(kernel.tensors); ++id) {
      Tensor &tensor = kernel.tensors[id];
      for (std::size_t d = 0; d < tensor.shape.size() && !tensor.parameter; ++d)
        tensor.shape[d] = *extentOf(id, d);
    }
  }

private:
  /// An extent, and the dimension that it comes from.
  struct Origin {
    Expr extent;
    TensorId tensor;
    std::size_t dimension;
    /// The index that stands there, if one does.
    IndexId index = none;
  };

  std::optional<Expr> extentOf(TensorId id, std::size_t dimension) {
    if (kernel.tensors[id].parameter)
      return kernel.tensors[id].shape[dimension];
    const std::optional<Origin> &origin = origins[rootOf(firstSlots[id] + dimension)];
    return origin ? std::optional(origin->extent) : std::nullopt;
  }

  /// Gives a size that is still open, if there is one.
  std::optional<std::string> trySolve(Call &call) {
    auto forDimensions = [&](auto visit) {
      for (std::size_t i = 0; i < call.tensors.size(); ++i)
        for (std::size_t d = 0; d < call.parameters()[i].shape.size(); ++d)
          visit(call.tensors[i], d, call.parameters()[i].shape[d]);
    };
    std::map<std::string, Expr> sizes = call.sizes;
    forDimensions([&](TensorId id, std::size_t d, const Expr &declared) {
      std::optional<Expr> extent = extentOf(id, d);
      for (const std::string &name : declared.variables())
        if (Expr rest = declared - Expr::variable(name); extent && rest.constant())
          sizes.emplace(name, *extent - rest);
    });
    for (const std::string &name : call.callee->signature.sizes)
      if (!sizes.contains(name))
        return name;
    call.sizes = std::move(sizes);
    forDimensions([&](TensorId id, std::size_t d, const Expr &declared) {
      if (extentOf(id, d))
        return;
      Expr extent = declared.substitute(call.sizes);
      if (!isManageable(extent))
        kernel.source.refuse(call.name.span,
                             "the sizes of this call are too deeply nested to work with");
      origins[rootOf(firstSlots[id] + d)] = {extent, id, d};
    });
    return std::nullopt;
  }

  void solveCalls() {
    std::vector<Call *> open;
    for (Equation &equation : kernel.equations)
      if (equation.call)
        open.push_back(&*equation.call);
    while (std::erase_if(open, [&](Call *call) { return !trySolve(*call); }) > 0)
      continue;
    for (Call *call : open)
      if (std::optional<std::string> size = trySolve(*call))
        kernel.source.refuse(
            call->name.span,
            concat("nothing gives the size ", quote(*size), " of ", quote(call->name.text),
                   " a value"),
            concat("give it by name, as in '", call->name.text, "(..., ", *size, " = 4)'"));
  }

  /// Extents that differ by a constant are meant to: the reader of offsets stops before the last.
  std::string suggestExtent(IndexId index, const Origin &a, const Origin &b) const {
    std::int64_t excess = (a.extent - b.extent).constant().value_or(0);
    const Origin &longer = excess > 0 ? a : b, &shorter = excess > 0 ? b : a;
    if (excess == 0 || a.extent.constant() || longer.index == none)
      return concat("check the order of the subscripts, or give the extent outright with '",
                    kernel.indices[index].name.text, " < size'");
    auto [name, span] = kernel.indices[longer.index].name;
    return concat("to use only the first ", shorter.extent, " of ",
                  quote(kernel.tensors[longer.tensor].name.text), ", write '", name, " < ",
                  shorter.extent, "' where the index is listed, on line ", span.position.line);
  }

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
                           suggestExtent(index, *known, origin));
  }

  void tie(IndexId index, TensorId id, std::size_t dimension, Span at) {
    const Tensor &tensor = kernel.tensors[id];
    if (tensor.parameter)
      return meet(index, {tensor.shape[dimension], id, dimension, index}, index, at);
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
