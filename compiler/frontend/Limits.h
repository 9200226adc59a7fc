#pragma once

#include <cstddef>
#include <cstdint>

/// What a program may not exceed. Each is refused with a message, and listed in docs/language.md.
namespace heddle::frontend::limits {

constexpr std::size_t fileBytes = std::size_t{1} << 20;
constexpr int nesting = 256;
constexpr std::size_t files = 256;
/// Of calls of kernels, and of imports.
constexpr int callDepth = 64;
constexpr std::size_t rank = 8;
constexpr std::size_t indicesInScope = 16;
constexpr std::size_t equations = 1024;
constexpr std::size_t operationsPerEquation = 100'000;
/// Names, numbers and operations in all files once `def`s and calls are expanded. It bounds memory.
constexpr std::size_t expandedFile = 4'000'000;
constexpr std::int64_t largestDimension = INT32_MAX;

} // namespace heddle::frontend::limits
