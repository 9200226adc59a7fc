#pragma once

#include "heddle/error.h"

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::compiler {

/// What `ptxas` says of one entry.
struct EntryResources {
  std::string entry;
  int registers = 0;
  int stackBytes = 0, spillStoreBytes = 0, spillLoadBytes = 0;
  /// Its "Potential Performance Loss" notes, such as products that it had to serialise.
  std::vector<std::string> performanceNotes;
};

struct Assembly {
  std::string cubin;
  std::vector<EntryResources> entries;
  /// All that `ptxas` printed.
  std::string log;

  const EntryResources *find(std::string_view entry) const;
};

class AssemblerTimeout : public Error {
public:
  using Error::Error;
};

/// NVIDIA's `ptxas`, run as a child process. Any number of threads may use one at once.
class Assembler {
public:
  /// Looks at `HEDDLE_PTXAS`, beside the library, where the build found it, in `CUDA_HOME` and on
  /// `PATH`. With none, give the PTX to the driver instead. `HEDDLE_PTXAS=none` asks for that; any
  /// other value that is no program is an `Error`. Those that do not `suit` are passed over.
  static std::optional<Assembler> find(const std::function<bool(const Assembler &)> &suits = {});

  explicit Assembler(std::string path) : program(std::move(path)) {}

  const std::string &path() const { return program; }
  /// Such as "13.0.88". Each program is asked once.
  std::string version() const;
  /// Its first two numbers.
  std::pair<int, int> release() const;

  /// Throws `Error` with the words of `ptxas`, or `AssemblerTimeout` after stopping it.
  Assembly assemble(std::string_view ptx, std::string_view arch,
                    std::optional<std::chrono::duration<double>> timeout = {}) const;

private:
  std::string program;
};

/// Reads what `ptxas --verbose` prints.
std::vector<EntryResources> parseAssemblerLog(std::string_view log);

} // namespace heddle::compiler
