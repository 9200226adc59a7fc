// The commands that need a GPU: tune and bench.

#include "api/Explanation.h"
#include "api/commands/Case.h"
#include "api/commands/Outputs.h"
#include "api/jit/Search.h"
#include "runtime/plan/Message.h"
#include "tuner/Tuner.h"
#include "tuner/report/Report.h"

#include <iomanip>

namespace heddle::commands {
namespace {

using api::Json;

/// Holding the result keeps the context, which is slow to make, alive.
runtime::Device requireGpu(std::string_view command) {
  try {
    return runtime::Device(runtime::nvidiaDriver());
  } catch (const Error &fault) {
    fail("`heddle ", command, "` measures on a GPU, and there is none: ", fault.what(),
         "\nWithout one, `heddle configs` lists the legal configurations, best guess first.");
  }
}

std::string rounded(double value, int decimals) {
  return concat(std::fixed, std::setprecision(decimals), value);
}

/// The work of one call, and how long it would take at the card's ceilings.
struct Work {
  double operations = 0, bytes = 0, computeSeconds = 0, memorySeconds = 0;

  std::string describe(double seconds) const {
    return concat("  compute        ", rounded(operations / seconds / 1e12, 2), " T operations/s, ",
                  rounded(100 * computeSeconds / seconds, 1), "% of the ceiling\n",
                  "  memory         ", rounded(bytes / seconds / 1e9, 0), " GB/s, ",
                  rounded(100 * memorySeconds / seconds, 1), "% of the ceiling\n");
  }

  void addTo(Json::Members &members, double seconds) const {
    members.insert(members.end(), {{"operations", operations},
                                   {"bytes", bytes},
                                   {"compute_share", computeSeconds / seconds},
                                   {"memory_share", memorySeconds / seconds}});
  }
};

double secondsAt(double amount, double rate) { return rate > 0 ? amount / rate : 0; }

Work workOf(const tuner::TuneResult &result) {
  return {result.operations, result.bytes, secondsAt(result.operations, result.peakOperations),
          secondsAt(result.bytes, result.peakBytes)};
}

std::string_view nameOf(tuner::TuneResult::Ending ending) {
  constexpr std::string_view names[] = {"cache-hit", "exhausted", "out-of-budget", "interrupted"};
  return names[static_cast<int>(ending)];
}

std::string summarise(const tuner::TuneResult &result, const plan::Bindings &sizes) {
  using Ending = tuner::TuneResult::Ending;
  const tuner::Tuned &best = result.best;
  std::ostringstream out;
  out << result.key.kernel << " " << api::describeSizes(sizes) << " on " << result.key.card << "\n";
  if (best.seconds == 0)
    return out.str() + "  interrupted before anything was timed\n";
  out << "  configuration  " << best.configuration << "\n";
  out << "  time           " << formatSeconds(best.seconds) << ", against "
      << formatSeconds(best.defaultSeconds) << " untuned ("
      << rounded(best.defaultSeconds / best.seconds, 2) << "x)\n";
  if (best.joules > 0)
    out << "  energy         " << best.joules << " J, against " << best.defaultJoules << " J\n";
  if (result.bytes > 0)
    out << workOf(result).describe(best.seconds);
  out << "  search         ";
  if (result.ending == Ending::CacheHit)
    return concat(out.str(), "cache hit, measured at ", best.sizes,
                  "; a larger --budget resumes, and --fresh starts again\n");
  out << best.candidatesTried << " of " << best.candidatesLegal << " configurations in "
      << formatSeconds(result.elapsedSeconds) << ", " << result.failed << " failed";
  if (result.resumed)
    out << ", " << result.resumed << " measurements from earlier runs";
  out << (result.ending == Ending::Cancelled ? ", interrupted" : "")
      << (result.isStored ? "" : ", not stored") << "\n";
  return out.str();
}

Json jsonOf(const tuner::TuneResult &result, const plan::Bindings &sizes) {
  const tuner::Tuned &best = result.best;
  Json::Members members{{"kernel", result.key.kernel},
                        {"sizes", Json::objectOf(sizes)},
                        {"device", result.key.card},
                        {"arch", result.key.arch},
                        {"configuration", best.configuration},
                        {"seconds", best.seconds},
                        {"default_seconds", best.defaultSeconds},
                        {"joules", best.joules > 0 ? Json(best.joules) : Json()},
                        {"measured_at", best.sizes},
                        {"ending", nameOf(result.ending)},
                        {"measured", best.candidatesTried},
                        {"legal", best.candidatesLegal},
                        {"failed", result.failed},
                        {"resumed", result.resumed},
                        {"elapsed_seconds", result.elapsedSeconds},
                        {"unverified", Json::arrayOf(result.unverified)},
                        {"stored", result.isStored}};
  if (result.bytes > 0)
    workOf(result).addTo(members, best.seconds);
  return Json::object(members);
}

runtime::OutputFiles claimOutputs(const Job &job, const TuneSettings &settings) {
  runtime::OutputFiles files = outputsSparing(job.options.cache, job.file);
  if (!settings.reportFile.empty())
    files.claim(settings.reportFile, runtime::FileKind::TuningReport, "the report");
  if (!settings.recordFile.empty())
    files.claim(settings.recordFile, runtime::FileKind::Recording, "the recording");
  return files;
}

/// Returns the fault, if any, since it must not cost the user the printed results.
std::string writeOutputs(runtime::OutputFiles &files, const TuneSettings &settings,
                         const std::vector<tuner::TuneResult> &results) {
  // A page that shows nothing must not replace an earlier search's.
  if (std::ranges::none_of(results, [](const auto &result) {
        return result.best.seconds > 0 || !result.measurements.empty();
      }))
    return "";
  std::string failure;
  try {
    if (!settings.recordFile.empty())
      files.put(settings.recordFile, tuner::recordingOf(results.front()));
  } catch (const Error &fault) {
    failure = fault.what();
  }
  try {
    if (!settings.reportFile.empty())
      files.put(settings.reportFile, tuner::htmlReport(results));
    files.commit();
  } catch (const Error &fault) {
    failure = fault.what();
  }
  return failure;
}

} // namespace

std::string formatSeconds(double seconds) {
  auto [scale, unit] = seconds < 1e-3 ? std::pair(1e6, " us")
                       : seconds < 1  ? std::pair(1e3, " ms")
                                      : std::pair(1.0, " s");
  return rounded(seconds * scale, seconds * scale < 10 ? 2 : 1) + unit;
}

Report tune(const std::vector<Job> &jobs, const TuneSettings &settings) {
  runtime::OutputFiles files = claimOutputs(jobs.empty() ? Job() : jobs.front(), settings);
  Report report;
  std::vector<tuner::TuneResult> results;
  std::vector<Json> cases;
  std::optional<runtime::Device> gpu;
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const Job &job = jobs[index];
    if (!settings.onStart(index))
      break;
    frontend::Program program = api::readProgram(job.file, job.options.kernel);
    try {
      Case bound(job, std::move(program));
      gpu = requireGpu("tune");
      bound.complete();
      DeviceCase onGpu(bound, Device::gpu);
      api::Binding binding(onGpu.kernel->layout, onGpu.arguments, {});
      results.push_back(api::search(*onGpu.kernel, binding, settings.search, settings.jobs));
      for (const std::string &note : results.back().notes)
        job.note(note);
      plan::Bindings sizes = api::sizesAmong(bound.call.bindings(), bound.program.signature);
      report.text += summarise(results.back(), sizes);
      cases.push_back(jsonOf(results.back(), sizes));
    } catch (const Error &fault) {
      if (jobs.size() == 1 || !hasGpu())
        throw;
      // One bad case must not cost a long sweep the others.
      job.note(concat("case ", index + 1, " failed: ", fault.what()));
      report.failure = "not every case of the sweep could be tuned";
    }
  }
  report.json = Json::object({{"cases", Json::array(cases)}}).str();
  if (std::string failure = writeOutputs(files, settings, results); !failure.empty())
    report.failure = failure;
  return report;
}

Report bench(const Job &job, double seconds, Objective objective) {
  Case bound(job);
  runtime::Device gpu = requireGpu("bench");
  bound.complete();
  DeviceCase onGpu(bound, Device::gpu);
  runtime::Device::Scope scope(gpu);
  api::Binding binding(onGpu.kernel->layout, onGpu.arguments, {});
  binding.call.finish();
  gpu.synchronize();

  api::KernelBuilder &builder = onGpu.kernel->builder;
  api::Platform platform = api::Platform::on(gpu, job.options);
  compiler::Request request = builder.requestFor(platform, binding.call.bindings(), bound.inPlace);
  auto [compiled, origin] = builder.compile(platform, request);
  Work work;
  for (const compiler::LaunchReport &launch : compiled.launches) {
    work.operations += launch.operations;
    work.bytes += launch.bytes;
    work.computeSeconds += secondsAt(launch.operations, launch.peakOperations);
  }
  work.memorySeconds = secondsAt(work.bytes, platform.target.memoryBytesPerSecond);
  tuner::Timing timing =
      tuner::bench(api::tunerCallFor(request, binding.call, gpu, platform),
                   builder.assemble(platform, compiled), seconds, api::toTuner(objective));

  const plan::Signature &signature = bound.program.signature;
  plan::Bindings sizes = api::sizesAmong(request.example, signature);
  Report report;
  report.text =
      concat(signature.name, " ", api::describeSizes(sizes), " on ", platform.card, "\n",
             "  configuration  ", compiled.configuration, " (", origin, ")\n", "  time           ",
             formatSeconds(timing.seconds), " (rounds from ", formatSeconds(timing.fastest), " to ",
             formatSeconds(timing.slowest), ")\n", work.describe(timing.seconds));
  if (timing.joules > 0)
    report.text += concat("  energy         ", timing.joules, " J\n");
  Json::Members members{{"kernel", signature.name},
                        {"sizes", Json::objectOf(sizes)},
                        {"device", platform.card},
                        {"arch", platform.target.arch},
                        {"configuration", compiled.configuration},
                        {"configuration_origin", origin},
                        {"seconds", timing.seconds},
                        {"fastest_seconds", timing.fastest},
                        {"slowest_seconds", timing.slowest},
                        {"joules", timing.joules > 0 ? Json(timing.joules) : Json()}};
  work.addTo(members, timing.seconds);
  report.json = Json::object(members).str();
  return report;
}

} // namespace heddle::commands
