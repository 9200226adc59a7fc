#include "tuner/cache/Keys.h"

#include "compiler/frontend/Frontend.h"
#include "runtime/plan/Message.h"
#include "tuner/Fields.h"

#include <algorithm>
#include <bit>

namespace heddle::tuner {
namespace {

std::optional<std::int64_t> valueOf(const plan::Expr &expr, const plan::Bindings &values) {
  return expr.substitute(values).constant();
}

/// The traits in which a tensor differs from a row-major one whose rows start on 16 bytes. Padding
/// is not among them, nor is anything about a dimension of one element.
std::vector<std::string> traitsOf(const plan::Parameter &tensor, const plan::Bindings &values) {
  struct Dimension {
    std::size_t position;
    std::int64_t stride;
  };
  std::vector<Dimension> dimensions;
  std::int64_t denseStride = 1;
  for (std::size_t d = tensor.shape.size(); d-- > 0;) {
    // A size that is not known is taken to be friendly.
    std::int64_t size = valueOf(tensor.shape[d], values).value_or(128);
    std::int64_t stride = valueOf(plan::strideOf(tensor.name, d), values).value_or(denseStride);
    if (size > 1)
      dimensions.insert(dimensions.begin(), {d, stride});
    if (isPacked(tensor.type) && d + 1 == tensor.shape.size())
      size = (size * storageBits(tensor.type) + 7) / 8;
    if (__builtin_mul_overflow(denseStride, std::max<std::int64_t>(size, 1), &denseStride))
      denseStride = std::int64_t{1} << 62;
  }

  std::vector<std::string> traits;
  if (std::erase_if(dimensions, [](Dimension d) { return d.stride == 0; }) > 0)
    traits.emplace_back("broadcast");
  if (std::ranges::any_of(dimensions, [](Dimension d) { return d.stride < 0; }))
    traits.emplace_back("reversed");
  std::ranges::sort(dimensions, {},
                    [](Dimension d) { return std::pair(-std::abs(d.stride), d.position); });
  if (!std::ranges::is_sorted(dimensions, {}, &Dimension::position)) {
    std::string order;
    for (Dimension d : dimensions)
      order += concat(order.empty() ? "order=" : ",", d.position);
    traits.push_back(order);
  }

  if (!dimensions.empty()) {
    if (dimensions.back().stride != 1)
      traits.emplace_back("strided");
    dimensions.pop_back();
  }
  std::uint64_t offsets = 16 | valueOf(plan::addressOf(tensor.name), values).value_or(0);
  for (Dimension d : dimensions)
    offsets |= static_cast<std::uint64_t>(d.stride) * std::max(storageBits(tensor.type) / 8, 1);
  if (offsets % 16 != 0)
    traits.push_back(offsets % 4 == 0 ? "align=4" : "align=1");
  return traits;
}

std::string flagsOf(const compiler::Request &request) {
  std::vector<std::string> flags{request.options.deterministic ? "deterministic" : "",
                                 request.options.fastAccum ? "fast-accum" : "",
                                 request.options.requireFast ? "require-fast" : ""};
  const plan::Signature &signature = request.program.signature;
  auto positionOf = [&](const std::string &name) {
    return signature.find(name) - signature.parameters.data();
  };
  for (const plan::InPlace &pair : request.options.inPlace)
    flags.push_back(concat("in-place:", positionOf(pair.input), ':', positionOf(pair.output)));
  for (const auto &[key, value] : parseFields(request.configuration))
    flags.push_back(concat(key, '=', value));
  return joinWords(flags);
}

} // namespace

std::string_view nameOf(Objective objective) {
  return objective == Objective::Energy ? "energy" : "time";
}

std::int64_t bucketOf(std::int64_t size) {
  if (size <= 2 || size > std::int64_t{1} << 62)
    return std::max<std::int64_t>(size, 0);
  auto power = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size)));
  return size <= power / 4 * 3 ? power / 4 * 3 : power;
}

CaseKey caseOf(const compiler::Request &request, std::string_view card) {
  const plan::Signature &signature = request.program.signature;
  plan::Bindings values = request.fixed;
  values.insert(request.example.begin(), request.example.end());

  std::vector<std::string> buckets, sizes, traits;
  for (const std::string &name : signature.sizes) {
    auto size = values.find(name);
    bool isKnown = size != values.end();
    buckets.push_back(name + "=" + (isKnown ? std::to_string(bucketOf(size->second)) : "?"));
    sizes.push_back(name + "=" + (isKnown ? std::to_string(size->second) : "?"));
  }
  for (const plan::Parameter &parameter : signature.parameters)
    if (!parameter.isScalar())
      for (const std::string &trait : traitsOf(parameter, values))
        traits.push_back(parameter.name + ":" + trait);

  return {.program = frontend::normalForm(request.program),
          .bucket = joinWords(buckets),
          .layout = traits.empty() ? "dense" : joinWords(traits),
          .flags = flagsOf(request),
          .arch = request.target.arch,
          .card = std::string(card),
          .smCount = request.target.smCount,
          .kernel = signature.name,
          .sizes = joinWords(sizes)};
}

std::vector<CaseKey> launchCasesOf(const CaseKey &program,
                                   const std::vector<compiler::Fingerprint> &launches) {
  std::vector<CaseKey> keys;
  for (const compiler::Fingerprint &launch : launches) {
    std::vector<std::string> buckets, sizes;
    for (std::int64_t extent : launch.extents) {
      buckets.push_back(concat('i', buckets.size(), '=', bucketOf(extent)));
      sizes.push_back(concat('i', sizes.size(), '=', extent));
    }
    CaseKey &key = keys.emplace_back(program);
    key.program = concat(launchMark, launch.structure);
    key.bucket = joinWords(buckets);
    key.layout = "";
    key.sizes = joinWords(sizes);
  }
  return keys;
}

std::string kernelKeyOf(const compiler::Request &request, const Toolchain &toolchain) {
  const compiler::Target &target = request.target;
  CaseKey key = caseOf(request, "");
  std::ostringstream text;
  text << "compiler " << toolchain.compiler << "\nassembler " << toolchain.assembler;
  // The rates choose the default schedule, and so the code.
  text << "\ntarget " << target.arch << ' ' << target.smCount << ' ' << target.sharedBytesPerBlock
       << ' ' << target.l2Bytes << ' ' << target.clockHertz << ' ' << target.memoryBytesPerSecond
       << ' ' << target.tensorOperationsPerClock << ' ' << target.scalarClockHertz << ' '
       << target.l2BytesPerClock;
  text << "\nflags " << key.flags << (request.withFallback ? " with-fallback" : "");
  text << "\nbucket " << key.bucket << "\nlayout " << key.layout << "\nfixed";
  for (const auto &[name, value] : request.fixed)
    text << ' ' << name << '=' << value;
  // A plan refers to its entry and parameters by name.
  text << "\nnames " << key.kernel;
  for (const plan::Parameter &parameter : request.program.signature.parameters)
    text << ' ' << parameter.name;
  for (const plan::Requirement &requirement : request.program.signature.requirements)
    text << "\nrequires " << requirement.holds;
  text << '\n' << frontend::exactForm(request.program);
  return text.str();
}

} // namespace heddle::tuner
