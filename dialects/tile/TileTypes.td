#ifndef HEDDLE_TILE_TYPES
#define HEDDLE_TILE_TYPES

include "dialects/expr/ExprTypes.td"
include "dialects/tile/TileEnums.td"
include "mlir/IR/BuiltinTypeInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::heddle::tile";
  let summary = "A sequential program on tiles";
  let description = [{
    What one block of threads does. Control flow is `scf.for` and `scf.if` on uniform `i32` values,
    and elementwise work is `expr.apply` and `expr.cast`.

    The axes of a tile have names. Operands line up by name, so broadcasting is implicit and a
    transposition is no operation. A layout belongs to an axis, not to a value: all tiles with the
    axis `m` spread it over the threads in the same way, and so never need converting. A value that
    is wanted in another layout is computed again under other axes, or goes through `tile.rename`.
  }];
  let dependentDialects = ["::heddle::expr::ExprDialect", "::mlir::scf::SCFDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = "void registerTypesAndAttributes();";
}

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "How one axis is spread over registers and threads";
  let description = [{
    A position along the axis is a number in mixed radix, and each digit, lowest first, has an
    owner. `4 by 1` is a digit of radix 4 that equals `thread / 1 % 4`; a bare `2` is a digit that
    picks a register. Radices are any integers. Threads that differ only in bits which none of a
    tile's axes use hold copies.

    The accumulator of a 128 x 176 `wgmma` on two warpgroups is

    | Axis | Layout | Lane 5 of warp 1 holds |
    |---|---|---|
    | rows | `<8 by 4, 2, 8 by 32>` | 17, 25 |
    | columns | `<2, 4 by 1, 22>` | 2, 3, 10, 11, ..., 170, 171 |
  }];
  let parameters = (ins ArrayRefParameter<"Digit">:$digits);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    int getSize() const;
    /// What each of a thread's registers adds to its position, in ascending order.
    ::llvm::SmallVector<int> getRegisterOffsets() const;
    /// How many neighbours a thread holds together.
    int getRun() const;
    /// The bits of the thread's number that the axis uses.
    int getThreadMask() const;
  }];
}

class Tile_ShapedType<string name, string spelling> : TypeDef<Tile_Dialect, name,
                                                             [ShapedTypeInterface]> {
  let mnemonic = spelling;
  let parameters = (ins ArrayRefParameter<"::mlir::StringAttr">:$names,
                        ArrayRefParameter<"int64_t">:$shape, "::mlir::Type":$elementType);
  let builders = [TypeBuilderWithInferredContext<(ins "::llvm::ArrayRef<Axis>":$axes,
                                                      "::mlir::Type":$elementType)>];
  let hasCustomAssemblyFormat = 1;
  code shapedType = [{
    bool hasRank() const { return true; }
    ::mlir::ShapedType cloneWith(std::optional<::llvm::ArrayRef<int64_t>> shape,
                                 ::mlir::Type element) const {
      return get(getContext(), getNames(), shape.value_or(getShape()), element);
    }
  }];
}

def Tile_RegistersType : Tile_ShapedType<"Registers", "regs"> {
  let summary = "A tile in the registers of a block";
  let description = [{
    `!tile.regs<m:128, n:256, f32>`. Axes stand in alphabetical order. The size `?` marks a
    reduction that is half done: each thread along that axis holds one partial result.
  }];
  let extraClassDeclaration = shapedType;
}

def Tile_SharedType : Tile_ShapedType<"Shared", "shared"> {
  let summary = "A tile in shared memory";
  let description = [{
    `!tile.shared<m:128, k:64, bf16>`. The last axis is contiguous, and the others count rows. It is
    cut into panels of 128, 64 or 32 bytes, the widest that divides it, which lie one after another.
    Within a panel, the 16-byte pieces of a row are swizzled as TMA and `wgmma` expect. A vector
    is one panel, and is not swizzled.
  }];
  let extraClassDeclaration = shapedType # [{
    int getRows() const { return getNumElements() / getShape().back(); }
    int getRowBytes() const;
    int getPanelBytes() const;
    bool isSwizzled() const { return getRank() > 1 && getPanelBytes() > 16; }
    /// Rounded up to the swizzle's period.
    int getBytes() const;
  }];
}

def Tile_PendingType : TypeDef<Tile_Dialect, "Pending"> {
  let mnemonic = "pending";
  let summary = "An accumulator that the tensor cores may still be writing";
  let description = "Only another `tile.dot`, or `tile.await`, can use it.";
  let parameters = (ins "RegistersType":$tile);
  let assemblyFormat = "`<` $tile `>`";
}

def Tile_ChannelType : TypeDef<Tile_Dialect, "Channel"> {
  let mnemonic = "channel";
  let summary = "A ring of slots in shared memory, each of which holds these tiles";
  let parameters = (ins ArrayRefParameter<"SharedType">:$tiles);
  let assemblyFormat = "`<` $tiles `>`";
  let extraClassDeclaration = "int getSlotBytes() const;";
}

#endif
