#include "compiler/assembler/Assembler.h"

#include "compiler/assembler/Process.h"
#include "runtime/io/Files.h"
#include "runtime/plan/Message.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <map>
#include <mutex>

#include <sys/stat.h>
#include <unistd.h>

namespace heddle::compiler {
namespace {

std::string environmentValue(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

bool isProgram(const std::string &path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         ::access(path.c_str(), X_OK) == 0;
}

std::vector<std::string> placesToLook() {
  std::string here = runtime::folderOfThisBinary();
  // The second is where NVIDIA's wheel puts it, seen from ours.
  std::vector<std::string> places = {here + "/ptxas", here + "/../../nvidia/cu13/bin/ptxas",
                                     HEDDLE_BUILD_PTXAS};
  if (std::string home = environmentValue("CUDA_HOME"); !home.empty())
    places.push_back(home + "/bin/ptxas");
  std::istringstream path(environmentValue("PATH"));
  for (std::string folder; std::getline(path, folder, ':');)
    if (folder.starts_with('/'))
      places.push_back(folder + "/ptxas");
  return places;
}

/// A private folder for the two files of one run.
class Scratch {
public:
  Scratch() {
    for (const std::string &parent : {environmentValue("TMPDIR"), std::string("/tmp"),
                                      std::string("/var/tmp"), std::string("/dev/shm")}) {
      folder = parent + "/heddle-XXXXXX";
      if (parent.starts_with('/') && ::mkdtemp(folder.data()))
        return;
    }
    fail("ptxas needs a folder for temporary files: set TMPDIR to one that can be written");
  }
  Scratch(const Scratch &) = delete;
  Scratch &operator=(const Scratch &) = delete;
  ~Scratch() {
    ::unlink(input().c_str());
    ::unlink(output().c_str());
    ::rmdir(folder.c_str());
  }

  std::string input() const { return folder + "/kernel.ptx"; }
  std::string output() const { return folder + "/kernel.cubin"; }

private:
  std::string folder;
};

/// The text after `marker` up to `end`, or nothing.
std::optional<std::string_view> between(std::string_view line, std::string_view marker, char end) {
  std::size_t at = line.find(marker);
  if (at == std::string_view::npos)
    return std::nullopt;
  line.remove_prefix(at + marker.size());
  return line.substr(0, line.find(end));
}

/// Reads the 8 of "8 bytes spill stores", if the line has that `unit`.
void readCount(std::string_view line, std::string_view unit, int &count) {
  if (std::size_t end = line.find(unit); end != std::string_view::npos && end > 0)
    std::from_chars(line.data() + (line.rfind(' ', end - 1) + 1), line.data() + end, count);
}

} // namespace

std::vector<EntryResources> parseAssemblerLog(std::string_view log) {
  std::vector<EntryResources> entries;
  std::vector<std::string> notes;
  std::istringstream lines{std::string(log)};
  for (std::string line; std::getline(lines, line);) {
    if (std::size_t at = line.find("Potential Performance Loss"); at != std::string::npos) {
      notes.push_back(line.substr(at));
    } else if (auto name = between(line, "Compiling entry function '", '\'')) {
      entries.push_back({std::string(*name)});
    } else if (!entries.empty()) {
      // The functions that an entry calls are listed after it, and count as its own.
      EntryResources &entry = entries.back(), more;
      readCount(line, " registers", entry.registers);
      readCount(line, " bytes stack frame", more.stackBytes);
      readCount(line, " bytes spill stores", more.spillStoreBytes);
      readCount(line, " bytes spill loads", more.spillLoadBytes);
      entry.stackBytes += more.stackBytes;
      entry.spillStoreBytes += more.spillStoreBytes;
      entry.spillLoadBytes += more.spillLoadBytes;
    }
  }
  // A note may come before its entry, or name none.
  for (const std::string &note : notes) {
    auto isNamed = [&](const EntryResources &entry) {
      return note.find("'" + entry.entry + "'") != std::string::npos;
    };
    bool namesOne = std::ranges::any_of(entries, isNamed);
    for (EntryResources &entry : entries)
      if (!namesOne || isNamed(entry))
        entry.performanceNotes.push_back(note);
  }
  return entries;
}

const EntryResources *Assembly::find(std::string_view entry) const {
  auto found = std::ranges::find(entries, entry, &EntryResources::entry);
  return found == entries.end() ? nullptr : &*found;
}

std::optional<Assembler> Assembler::find(const std::function<bool(const Assembler &)> &suits) {
  std::vector<std::string> places = placesToLook();
  if (std::string chosen = environmentValue("HEDDLE_PTXAS"); !chosen.empty()) {
    if (chosen == "none")
      return std::nullopt;
    if (!isProgram(chosen))
      fail("HEDDLE_PTXAS is '", chosen, "', which is not the path of a program");
    places = {chosen};
  }
  for (const std::string &place : places)
    if (isProgram(place) && (!suits || suits(Assembler(place))))
      return Assembler(place);
  return std::nullopt;
}

std::string Assembler::version() const {
  static std::mutex mutex;
  static std::map<std::string, std::string> known;
  std::scoped_lock lock(mutex);
  if (auto found = known.find(program); found != known.end())
    return found->second;
  ProcessResult result = runProcess({program, "--version"}, std::chrono::seconds(30));
  auto version = between(result.output, ", V", '\n');
  if (!version)
    fail("'", program, "' does not answer --version as ptxas does");
  return known[program] = *version;
}

std::pair<int, int> Assembler::release() const {
  std::pair<int, int> numbers;
  char dot = 0;
  std::istringstream(version()) >> numbers.first >> dot >> numbers.second;
  return numbers;
}

Assembly Assembler::assemble(std::string_view ptx, std::string_view arch,
                             std::optional<std::chrono::duration<double>> timeout) const {
  Scratch scratch;
  runtime::writeFile(scratch.input(), ptx);
  std::vector<std::string> command = {
      program, concat("--gpu-name=", arch), "--verbose", "-o", scratch.output(), scratch.input()};
  // Entries are assembled on all cores, to the same code.
  if (ptx.find(".entry") != ptx.rfind(".entry") && release().first >= 13)
    command.emplace_back("--split-compile=0");
  ProcessResult result = runProcess(command, timeout);
  if (result.timedOut)
    throw AssemblerTimeout(concat("ptxas was stopped after ", timeout->count(), " s"));
  if (!result.failure.empty() || ::access(scratch.output().c_str(), R_OK) != 0) {
    bool isOld = result.output.find("Unsupported .version") != std::string::npos ||
                 result.output.find("not defined for option 'gpu-name'") != std::string::npos;
    fail("'", program, "' ", result.failure.empty() ? "wrote no cubin" : result.failure, ":\n",
         result.output.substr(0, 4000),
         isOld
             ? concat("its version, ", version(), ", may be too old for PTX ",
                      between(ptx, ".version ", '\n').value_or("?"), " on ", arch,
                      ": set HEDDLE_PTXAS to a newer one, or to 'none' to let the driver assemble")
             : "");
  }
  return {runtime::readFile(scratch.output()), parseAssemblerLog(result.output), result.output};
}

} // namespace heddle::compiler
