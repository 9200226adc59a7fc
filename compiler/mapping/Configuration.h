#pragma once

#include <span>
#include <string>
#include <vector>

namespace heddle::compiler {

/// Fields of schedules, written `tile=128x256x64 2.warps=8`. Only the mapper knows what they mean.
class Configuration {
public:
  struct Field {
    /// Counted from 1; 0 if it was not said.
    int launch = 0;
    std::string key, value;

    /// As in `2.warps`.
    std::string name() const;
    auto operator<=>(const Field &) const = default;
  };

  Configuration() = default;
  /// Throws `Error` on a malformed field.
  explicit Configuration(std::string_view text);
  /// For stored text, which is only advice: if it is malformed, it has no fields.
  static Configuration parseOrEmpty(std::string_view text);
  /// Numbers the fields of each launch, unless there is only one.
  static Configuration join(std::span<const Configuration> launches);

  const std::vector<Field> &fields() const { return list; }
  bool empty() const { return list.empty(); }
  /// Whether a field without a launch's number is one that only products have.
  bool schedulesProduct() const;
  std::string str() const;
  auto operator<=>(const Configuration &) const = default;

  /// The fields of one launch, counted from 0, without their number. Those that have none are taken
  /// to be for the first.
  Configuration ofLaunch(std::size_t launch) const;
  /// Of two values for one field, the later counts.
  void append(const Configuration &other);

private:
  std::vector<Field> list;
};

} // namespace heddle::compiler
