#include "compiler/Target.h"

#include "runtime/plan/Message.h"

namespace heddle::compiler {

Target Target::forArch(std::string_view arch) {
  // H100 SXM, A100, A10 and L40S. The H100's clock is what it holds at its power limit.
  if (arch == "sm_90a" || arch == "sm_90")
    return {"sm_90a", 132, 232448, 50e6, 1.55e9, 3.025e12, 4096, 1.98e9, 5200};
  if (arch == "sm_80")
    return {"sm_80", 108, 166912, 40e6, 1.41e9, 1.7e12, 2048, 1.41e9, 4000};
  if (arch == "sm_86")
    return {"sm_86", 72, 101376, 6e6, 1.69e9, 0.52e12, 1024, 1.69e9, 1500};
  if (arch == "sm_89")
    return {"sm_89", 142, 101376, 96e6, 2.5e9, 0.75e12, 1024, 2.5e9, 2000};
  fail("unknown architecture '", arch, "': choose sm_90a, sm_80, sm_86 or sm_89");
}

} // namespace heddle::compiler
