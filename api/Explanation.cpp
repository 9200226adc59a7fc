#include "api/Explanation.h"

#include "api/CommaList.h"
#include "runtime/plan/Message.h"

namespace heddle::api {
namespace {

constexpr std::string_view tellingInstructions[] = {"wgmma.mma_async",
                                                    "mma.",
                                                    "cp.async.bulk.tensor",
                                                    "cp.async.bulk.shared",
                                                    "cp.async.c",
                                                    "cp.reduce",
                                                    "ldmatrix.",
                                                    "stmatrix.",
                                                    "ld.global",
                                                    "st.global",
                                                    "atom.",
                                                    "red.",
                                                    "redux.",
                                                    "shfl."};

std::map<std::string, int> countInstructions(std::string_view ptx, const std::string &entry) {
  std::map<std::string, int> counts;
  std::size_t start = ptx.find(".entry " + entry + "(");
  if (start == std::string_view::npos)
    return counts;
  std::istringstream words(std::string(ptx.substr(start, ptx.find(".entry ", start + 1) - start)));
  for (std::string word; words >> word;)
    for (std::string_view prefix : tellingInstructions)
      if (word.starts_with(prefix) && !word.ends_with(';'))
        ++counts[word];
  return counts;
}

/// The copies run before the first launch, and slow down the whole call.
void addCopies(const Aliasing &aliasing, const compiler::Target &target,
               compiler::Compiled &compiled) {
  std::vector<std::string> names;
  double bytes = 0;
  const std::vector<plan::Parameter> &parameters = compiled.plan.signature.parameters;
  for (std::size_t index = 0; index < parameters.size(); ++index)
    if (Extent extent = aliasing.extentOf(index); aliasing.copyOffsetOf(index)) {
      names.push_back("'" + parameters[index].name + "'");
      bytes += static_cast<double>(extent.end - extent.first);
    }
  if (names.empty() || compiled.launches.empty())
    return;
  compiler::Cause copy = compiled.launches.front().source;
  copy.kind = "copy";
  copy.message = concat("each call first copies ", compiler::describeBytes(bytes), " of ",
                        commaList(names), ", since an output is the same buffer");
  copy.seconds = compiler::launchSeconds + 2 * bytes / target.memoryBytesPerSecond;
  compiled.launches.front().predictedSeconds += copy.seconds;
  double whole = 0;
  for (const compiler::LaunchReport &launch : compiled.launches)
    whole += launch.predictedSeconds;
  compiled.launches.front().add(copy, whole);
}

Json jsonOf(const compiler::Cause &cause) {
  return Json::object({{"kind", cause.kind},
                       {"message", cause.message},
                       {"file", cause.file},
                       {"line", cause.line},
                       {"column", cause.column},
                       {"seconds", cause.seconds},
                       {"slowdown", cause.slowdown}});
}

} // namespace

std::string describeSizes(const plan::Bindings &sizes) {
  std::string text;
  for (const auto &[name, value] : sizes)
    text += concat(text.empty() ? "" : " ", name, "=", value);
  return text;
}

plan::Bindings sizesAmong(const plan::Bindings &values, const plan::Signature &signature) {
  plan::Bindings sizes = values;
  std::erase_if(sizes,
                [&](auto &each) { return !std::ranges::count(signature.sizes, each.first); });
  return sizes;
}

Explanation::Explanation(KernelBuilder &builder, const plan::Bindings &example,
                         const std::vector<plan::InPlace> &inPlace, const Aliasing *aliasing) {
  const plan::Signature &signature = builder.program.signature;
  Platform platform = Platform::assumed(builder.options);
  auto [compiled, source] =
      builder.compile(platform, builder.requestFor(platform, example, inPlace));
  plan::Bindings values = compiled.example;
  values.insert(builder.fixed.begin(), builder.fixed.end());

  kernel = signature.name;
  arch = platform.target.arch;
  configuration = compiled.configuration;
  origin = source;
  sizes = sizesAmong(values, signature);
  for (const std::string &size : signature.sizes)
    if (!example.contains(size) && !builder.fixed.contains(size))
      assumed.push_back(size);

  compiler::Assembly assembly;
  if (std::optional<compiler::Assembler> assembler = compiler::Assembler::find())
    assembly = builder.assemble(*assembler, platform.cubinArch.empty() ? arch : platform.cubinArch,
                                compiled);
  const plan::Variant &variant = compiled.plan.variants.at(0);
  workspaceBytes = variant.workspaceBytes.evaluate(values);
  if (aliasing) {
    workspaceBytes = static_cast<std::int64_t>(aliasing->workspaceBytes(workspaceBytes));
    addCopies(*aliasing, platform.target, compiled);
    if (builder.options.requireFast)
      compiler::requireFast(compiled.launches);
  }
  for (const plan::Launch &launch : variant.launches) {
    const compiler::EntryResources *resources = assembly.find(launch.entry);
    launches.push_back(
        {compiled.launches.at(launches.size()), launch, launch.clusters.evaluate(values),
         countInstructions(compiled.ptx, launch.entry),
         resources ? std::optional(*resources) : std::nullopt,
         Occupancy::of(launch, resources ? resources->registers : 0, platform.target)});
    std::vector<std::string> &notes = launches.back().report.notes;
    if (resources)
      for (const std::string &note : resources->performanceNotes)
        notes.push_back("ptxas: " + note);
  }
}

Json Explanation::json() const {
  std::vector<Json> list;
  for (const auto &[report, plan, clusters, instructions, resources, occupancy] : launches) {
    auto resource = [&](int compiler::EntryResources::*field) {
      return resources ? Json((*resources).*field) : Json();
    };
    std::vector<Json> causes;
    std::ranges::transform(report.causes, std::back_inserter(causes), jsonOf);
    // Those who read only the notes are told too.
    std::vector<std::string> notes = report.notes;
    for (const compiler::Cause &cause : report.causes)
      if (cause.kind != "form")
        notes.push_back(cause.place() + ": " + cause.describe());
    list.push_back(Json::object({
        {"entry", report.entry},
        {"form", report.form},
        {"equations", Json::arrayOf(report.equations)},
        {"configuration", report.configuration},
        {"clusters", clusters},
        {"persistent", plan.isPersistent},
        {"blocks_per_cluster", plan.blocksPerCluster},
        {"threads_per_block", plan.threadsPerBlock},
        {"shared_bytes", plan.sharedBytes},
        {"registers", resource(&compiler::EntryResources::registers)},
        {"stack_bytes", resource(&compiler::EntryResources::stackBytes)},
        {"spill_store_bytes", resource(&compiler::EntryResources::spillStoreBytes)},
        {"spill_load_bytes", resource(&compiler::EntryResources::spillLoadBytes)},
        {"occupancy", Json::object({{"blocks_per_sm", occupancy.blocks},
                                    {"warps_per_sm", occupancy.warps},
                                    {"most_warps_per_sm", occupancy.mostWarps},
                                    {"limited_by", Json::arrayOf(occupancy.limits)}})},
        {"instructions", Json::objectOf(instructions)},
        {"operations", report.operations},
        {"bytes", report.bytes},
        {"predicted_seconds", report.predictedSeconds},
        {"least_seconds", report.leastSeconds},
        {"causes", Json::array(causes)},
        {"notes", Json::arrayOf(notes)},
    }));
  }
  return Json::object({{"kernel", kernel},
                       {"arch", arch},
                       {"sizes", Json::objectOf(sizes)},
                       {"assumed_sizes", Json::arrayOf(assumed)},
                       {"configuration", configuration},
                       {"configuration_origin", origin},
                       {"workspace_bytes", workspaceBytes},
                       {"launches", Json::array(list)}});
}

std::string Explanation::text() const {
  std::ostringstream out;
  out << kernel << " for " << arch << (sizes.empty() ? "" : " at ") << describeSizes(sizes);
  if (!assumed.empty())
    out << " (assumed: " << commaList(assumed) << ")";
  out << "\nconfiguration: " << origin << "\nworkspace: " << workspaceBytes << " bytes\n";
  int number = 0;
  for (const auto &[report, plan, clusters, instructions, resources, occupancy] : launches) {
    out << "\nlaunch " << ++number << ": " << report.form << ", computing "
        << commaList(report.equations) << "\n";
    out << "  time           " << compiler::describeSeconds(report.predictedSeconds)
        << " predicted; its operations and bytes need "
        << compiler::describeSeconds(report.leastSeconds) << "\n";
    for (const compiler::Cause &cause : report.causes)
      out << "  cause          " << cause.place() << ": " << cause.describe() << "\n";
    out << "  entry          " << report.entry << "\n";
    out << "  configuration  " << report.configuration << "\n";
    out << "  grid           " << (plan.isPersistent ? "persistent, up to " : "")
        << clusters * plan.blocksPerCluster << " blocks of " << plan.threadsPerBlock << " threads";
    if (plan.blocksPerCluster > 1)
      out << ", in clusters of " << plan.blocksPerCluster;
    out << "\n  shared memory  " << plan.sharedBytes << " bytes\n";
    if (resources)
      out << "  registers      " << resources->registers << ", with " << resources->spillStoreBytes
          << " bytes spilled\n";
    out << "  occupancy      " << occupancy.warps << " of an SM's " << occupancy.mostWarps
        << " warps, in " << occupancy.blocks << (occupancy.blocks == 1 ? " block" : " blocks")
        << "; limited by " << commaList(occupancy.limits)
        << (resources ? "" : " (without ptxas, registers are not counted)") << "\n";
    std::string_view label = "  instructions   ";
    for (const auto &[instruction, count] : instructions)
      out << std::exchange(label, "                 ") << count << " x " << instruction << "\n";
    for (const std::string &note : report.notes)
      out << "  note           " << note << "\n";
  }
  return out.str();
}

} // namespace heddle::api
