#pragma once

#include <string>

namespace heddle::tuner {

/// One GPU in NVIDIA's management library, which is loaded only here.
class Nvml {
public:
  static constexpr const char *defaultLibrary = "libnvidia-ml.so.1";

  /// Throws `Error` if the library is missing or does not know the GPU.
  explicit Nvml(const std::string &pciBusId, const std::string &library = defaultLibrary);

  /// Calls a function that takes the GPU and fills `answers`. Returns NVML's status, 0 for success.
  template <typename... Answers>
  int ask(const char *function, Answers *...answers) const {
    return call(function, device, answers...);
  }

  /// Throws `Error` with NVML's words unless `status` is 0.
  void check(int status, std::string_view doing) const;

private:
  template <typename Result = int, typename... Arguments>
  Result call(const char *function, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(find(function))(arguments...);
  }
  void *find(const char *function) const;

  void *library, *device = nullptr;
};

} // namespace heddle::tuner
