#pragma once

#include "compiler/targets/Target.h"

#include <cstdint>
#include <span>

namespace mlir {
class ModuleOp;
}

namespace heddle::compiler {

enum class Output : std::uint8_t { Llvm, Ptx };

/// Translates a module in the LLVM and NVVM dialects, links what it uses of libdevice, optimises
/// it, and prints it. It sets no global option, so any number of threads can run it.
std::string runBackend(mlir::ModuleOp module, const Target &target, Output output);

/// One module of PTX from several, whose entries differ in name.
std::string joinPtx(std::span<const std::string> modules);

} // namespace heddle::compiler
