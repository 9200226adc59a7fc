#include "compiler/nvvm/PtxVersion.h"

#include "runtime/plan/Message.h"

#include "llvm/ADT/StringRef.h"

namespace heddle::compiler {
namespace {

/// An instruction that came after PTX 8.0: how it starts, and a modifier that it has.
struct Newcomer {
  std::string_view start, modifier;
  int version;
  /// If it was older on other targets.
  std::string_view arch;
};

constexpr Newcomer newcomers[] = {
    {"st.async", "", 81},
    {"cvt.rn", "e4m3x2", 81, "sm_89"},
    {"cvt.rn", "e5m2x2", 81, "sm_89"},
    {"wgmma.mma_async.sp", "", 82},
    {"wgmma.mma_async", ".s8.u8", 84},
    {"wgmma.mma_async", ".u8.s8", 84},
    {"mma.sync", ".e4m3", 84},
    {"mma.sync", ".e5m2", 84},
    {"mma.sp::ordered_metadata", "", 85},
};

bool uses(std::string_view ptx, const Newcomer &newcomer) {
  for (std::size_t at = 0; (at = ptx.find(newcomer.start, at)) != std::string_view::npos; ++at)
    if (ptx.substr(at, ptx.find(' ', at) - at).find(newcomer.modifier) != std::string_view::npos)
      return true;
  return false;
}

/// Whether an entry's parameters may take more than the 4 KiB that PTX 8.0 allows. The arrays among
/// them are tensor maps.
bool hasManyParameters(llvm::StringRef ptx) {
  constexpr std::size_t mostBytes = 4096, scalarBytes = 8, alignedMapBytes = 192;
  while (!(ptx = ptx.split(".entry ").second).empty()) {
    llvm::StringRef list = ptx.split(')').first;
    if (list.count(".param") * scalarBytes + list.count('[') * alignedMapBytes > mostBytes)
      return true;
  }
  return false;
}

std::size_t placeOfVersion(std::string_view ptx) {
  constexpr std::string_view directive = ".version ";
  return ptx.find(directive) + directive.size();
}

} // namespace

int versionOf(std::string_view ptx) {
  std::string_view text = ptx.substr(placeOfVersion(ptx));
  return (text[0] - '0') * 10 + (text[2] - '0');
}

std::string withVersion(std::string ptx, int version) {
  ptx.replace(placeOfVersion(ptx), 3, concat(version / 10, ".", version % 10));
  return ptx;
}

int versionFor(std::string_view ptx, const Target &target) {
  int version = std::max(target.ptxVersion, hasManyParameters(ptx) ? 81 : 0);
  for (const Newcomer &newcomer : newcomers)
    if (newcomer.version > version && (newcomer.arch.empty() || newcomer.arch == target.arch) &&
        uses(ptx, newcomer))
      version = newcomer.version;
  return version;
}

} // namespace heddle::compiler
