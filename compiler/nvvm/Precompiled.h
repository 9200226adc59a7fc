#pragma once

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
