#pragma once

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

/// The names from MLIR and LLVM that every pass uses.
namespace heddle {

// NOLINTBEGIN(misc-unused-using-decls)
using llvm::ArrayRef;
using llvm::cast;
using llvm::DenseMap;
using llvm::DenseSet;
using llvm::dyn_cast;
using llvm::function_ref;
using llvm::isa;
using llvm::MapVector;
using llvm::SmallVector;
using llvm::StringRef;
using llvm::TypeSwitch;
using mlir::Attribute;
using mlir::Block;
using mlir::BlockArgument;
using mlir::IRMapping;
using mlir::Location;
using mlir::LogicalResult;
using mlir::MLIRContext;
using mlir::Operation;
using mlir::StringAttr;
using mlir::Type;
using mlir::Value;
using mlir::ValueRange;
// NOLINTEND(misc-unused-using-decls)

using ValueSet = llvm::SmallSetVector<Value, 4>;

} // namespace heddle
