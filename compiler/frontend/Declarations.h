#pragma once

#include "compiler/frontend/Draft.h"

#include <span>

namespace heddle::frontend::draft {

/// The names that hold throughout a kernel. Making it gives the kernel its signature, its tensors,
/// and an equation with no right side yet for each output and temporary.
///
/// A name before `[` is a tensor, and a bare one is a size or a scalar, so the two do not collide.
/// A tensor of rank 0 is written bare, and is in both tables.
class Declarations {
public:
  struct Bare {
    /// `Size`, `Scalar` or `Read`, with the subject of such a term.
    Form form;
    std::int32_t subject = none;

    std::string_view noun() const { return form == Form::Size ? "size" : "scalar"; }
  };

  struct RightSide {
    std::span<const syntax::Binder> indices;
    const syntax::Expression *value;
  };

  Declarations(Kernel &kernel, const syntax::Kernel &written, Module &module);

  /// The value of a size expression. Within a `def` it may name nothing.
  plan::Expr evaluateSize(const syntax::Expression &size, bool isInDef = false) const;

  std::map<std::string_view, TensorId> tensors;
  std::map<std::string_view, Bare> bareNames;
  /// What is left to resolve, by the number of its equation.
  std::map<std::size_t, RightSide> rightSides;

private:
  void declareParameters(const syntax::Kernel &written);
  TensorId declareTarget(const syntax::Name &target, std::size_t rank);
  void declareEquation(TensorId tensor, Span at, RightSide side);
  void declareCall(const syntax::Call &written, Module &module);
  void bindArguments(const syntax::Call &written, std::size_t equation);
  TensorId tensorNamedBy(const syntax::Expression &argument,
                         const plan::Parameter &parameter) const;
  void declareSizesOfBounds(const syntax::Kernel &written);
  void declareSizes(const syntax::Expression &size, const std::set<std::string_view> &except = {});
  TensorId declareTensor(Tensor tensor);
  TensorId declareUnnamed(const syntax::Name &place, const plan::Parameter &parameter);
  void refuseMissingEquations() const;
  plan::Expr sizeNamed(const syntax::Name &name, bool isInDef) const;

  Kernel &kernel;
  const Source &source;
};

} // namespace heddle::frontend::draft
