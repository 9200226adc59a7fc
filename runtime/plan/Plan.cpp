#include "runtime/plan/Plan.h"

#include "runtime/plan/Message.h"

namespace heddle::plan {
namespace {

std::string_view faultOf(const IntegerArgument &argument, const Signature &) {
  return argument.bits == 32 || argument.bits == 64 ? "" : "an integer of neither 32 nor 64 bits";
}

std::string_view faultOf(const RealArgument &argument, const Signature &signature) {
  const Parameter *scalar = signature.find(argument.scalar);
  return scalar && scalar->isScalar() && isFloat(scalar->type) ? "" : "an unknown scalar";
}

std::string_view faultOf(const StepArgument &, const Signature &) { return ""; }

std::string_view faultOf(const TensorMapArgument &map, const Signature &) {
  std::size_t rank = map.shape.size();
  if (rank < 1 || rank > maxTensorMapRank || map.strideBytes.size() + 1 != rank ||
      map.box.size() != rank || (!map.elementStrides.empty() && map.elementStrides.size() != rank))
    return "a tensor map whose dimensions do not add up";
  if (!std::set{1, 2, 4, 8}.contains(map.elementBytes))
    return "a tensor map with an unknown element size";
  return std::set{0, 32, 64, 128}.contains(map.swizzleBytes) ? "" : "an unknown swizzle";
}

} // namespace

void checkWellFormed(const Plan &plan) {
  for (const Variant &variant : plan.variants)
    for (const Launch &launch : variant.launches) {
      if (launch.blocksPerCluster < 1 || launch.threadsPerBlock < 1 || launch.sharedBytes < 0)
        fail("the launch of '", launch.entry, "' has no blocks, no threads or negative memory");
      for (const Argument &argument : launch.arguments) {
        auto fault =
            std::visit([&](auto &kind) { return faultOf(kind, plan.signature); }, argument);
        if (!fault.empty())
          fail("the launch of '", launch.entry, "' is passed ", fault);
      }
    }
}

} // namespace heddle::plan
