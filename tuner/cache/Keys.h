#pragma once

#include "compiler/Compiler.h"

/// What the cache files things under.
///
/// A tuning result is advice: it says which configuration was fastest for calls *like* one that was
/// measured. So its key is coarse (a bucket of sizes, a class of layouts) and leaves out whatever
/// does not move the answer, such as the compiler's build or whether a size was compiled in.
/// A compiled kernel is code, so its key adds everything that could change one byte of it.
namespace heddle::tuner {

enum class Objective : std::uint8_t { Time, Energy };

/// "time" or "energy".
std::string_view nameOf(Objective objective);

/// The least of 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 ... that is at least `size`.
std::int64_t bucketOf(std::int64_t size);

struct CaseKey {
  /// The program's normal form, or `launchMark` and the fingerprint of one launch.
  std::string program;
  /// Each size's bucket, as in "M=1024 N=4096". A size that is not known is written "M=?".
  std::string bucket;
  /// "dense", or how each unusual tensor lies, as in "W:order=1,0 X:align=4".
  std::string layout;
  /// Options and the fields that the caller pinned, as in "deterministic fast-accum stages=3".
  std::string flags;
  std::string arch;
  /// The driver's name for the GPU. In a look-up, empty stands for any card of that architecture.
  std::string card;
  int smCount = 0;

  /// For people, and no part of the key: the kernel's name and the call's exact sizes.
  std::string kernel, sizes;
};

/// Sizes come from `request.fixed` and `request.example` alike. `request.configuration` must be the
/// caller's own, not yet the tuned one.
CaseKey caseOf(const compiler::Request &request, std::string_view card);

constexpr std::string_view launchMark = "launch ";

/// The cases of a program's launches, which equal launches of other programs share.
std::vector<CaseKey> launchCasesOf(const CaseKey &program,
                                   const std::vector<compiler::Fingerprint> &launches);

/// What turns a request into bytes.
struct Toolchain {
  /// `compiler::buildId()`.
  std::string compiler;
  /// Names the assembler and its version, or says that the PTX is stored as it is.
  std::string assembler;
};

/// Text that differs for any two requests whose kernels must not stand in for each other. Calls in
/// one bucket and layout class share it, and their variants' guards tell them apart.
std::string kernelKeyOf(const compiler::Request &request, const Toolchain &toolchain);

} // namespace heddle::tuner
