#ifndef HEDDLE_EXPR_TYPES
#define HEDDLE_EXPR_TYPES

include "dialects/expr/ExprEnums.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Expr_Dialect : Dialect {
  let name = "expr";
  let cppNamespace = "::heddle::expr";
  let summary = "Equations over indices";
  let description = [{
    What a kernel computes, with nothing of threads or tiles. Every tensor is written by one
    equation, and equations stand in an order that computes a tensor before it is read. So a read
    is a pure value, and common subexpressions and loop invariants need no analysis of memory.
    The equations inside `expr.recurrence` and `expr.scatter` are not free to move in this way.

    Integers are signed, except `ui8`, `ui4` and `ui1` (the language's `u8`, `u4` and `b1`).
    `i1` is `bool`. Indices are `i32`.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasConstantMaterializer = 1;
  let extraClassDeclaration = "void registerTypesAndAttributes();";
}

def Expr_SizeAttr : AttrDef<Expr_Dialect, "Size"> {
  let mnemonic = "size";
  let summary = "An integer that the host computes at each call";
  let description = [{
    An expression over sizes, integer scalars, strides and addresses, such as `"(M + 127) // 128"`.
  }];
  let parameters = (ins "::heddle::plan::Expr":$value);
  let hasCustomAssemblyFormat = 1;
  let returnType = "::heddle::plan::Expr";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::heddle::expr::SizeAttr::get($_builder.getContext(), $0)";
}

def Expr_TensorType : TypeDef<Expr_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "A tensor in device memory";
  let description = [{
    Its shape, its strides and its elements: `!expr.tensor<["M", "K"], ["X.stride0", "1"], bf16>`.
    Strides count elements, except that those before the last dimension of a packed or `sparse`
    tensor count bytes.
  }];
  let parameters = (ins ArrayRefParameter<"SizeAttr">:$shape, ArrayRefParameter<"SizeAttr">:$strides,
                        "::mlir::Type":$elementType, "bool":$sparse);
  let builders = [TypeBuilderWithInferredContext<(ins
      "::llvm::ArrayRef<plan::Expr>":$shape, "::llvm::ArrayRef<plan::Expr>":$strides,
      "::mlir::Type":$elementType, CArg<"bool", "false">:$sparse)>];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// A row-major tensor whose rows start on 16 bytes, as temporaries are laid out. A row is the
    /// last `denseRank` dimensions.
    static TensorType getPadded(::llvm::ArrayRef<plan::Expr> shape, ::mlir::Type elementType,
                                int denseRank = 1);

    int getRank() const { return getShape().size(); }
    plan::Expr getSize(int dimension) const { return getShape()[dimension].getValue(); }
    plan::Expr getStride(int dimension) const { return getStrides()[dimension].getValue(); }
    plan::Expr getStrideBits(int dimension) const;
    /// Whether an element cannot be read by itself at an address.
    bool isEncoded() const;
  }];
}

#endif
