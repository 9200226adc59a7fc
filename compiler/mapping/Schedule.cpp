#include "compiler/mapping/Schedule.h"

#include "runtime/plan/Message.h"

#include "llvm/ADT/StringExtras.h"

namespace heddle::compiler {

namespace {

constexpr std::array<llvm::StringRef, 3> mmaNames{"wgmma", "sync", "fma"};
constexpr std::array<llvm::StringRef, 2> copyNames{"tma", "async"};
constexpr std::array<llvm::StringRef, 3> evictNames{"normal", "first", "last"};
constexpr std::array<llvm::StringRef, 2> binsNames{"shared", "global"};
constexpr std::array<llvm::StringRef, 2> flagNames{"0", "1"};

/// Calls `numbers` or `choice` on the field called `key`.
template <typename Self, typename Numbers, typename Choice>
void visitField(Self &schedule, std::string_view key, Numbers numbers, Choice choice) {
  if (key == "tile")
    return numbers(std::span(schedule.tile), 2);
  if (key == "warps")
    return numbers(std::span(&schedule.warps, 1), 1);
  if (key == "cluster")
    return numbers(std::span(schedule.cluster), 2);
  if (key == "stages")
    return numbers(std::span(&schedule.stages, 1), 1);
  if (key == "group")
    return numbers(std::span(&schedule.group, 1), 1);
  if (key == "mma")
    return choice(schedule.mma, mmaNames);
  if (key == "copy")
    return choice(schedule.copy, copyNames);
  if (key == "evict")
    return choice(schedule.evict, evictNames);
  if (key == "swap")
    return choice(schedule.swap, flagNames);
  if (key == "pingpong")
    return choice(schedule.pingPong, flagNames);
  if (key == "repack")
    return choice(schedule.repack, flagNames);
  if (key == "overlap")
    return choice(schedule.overlap, flagNames);
  if (key == "persistent")
    return choice(schedule.persistent, flagNames);
  if (key == "chain")
    return choice(schedule.dependent, flagNames);
  if (key == "bins")
    return choice(schedule.bins, binsNames);
  if (key == "pack")
    return choice(schedule.pack, flagNames);
  fail("the configuration has an unknown field '", key, "'; `heddle configs` shows the fields");
}

} // namespace

std::string Schedule::get(std::string_view key) const {
  std::string text;
  visitField(
      *this, key,
      [&](auto values, size_t) {
        for (int value : values)
          if (value)
            text += (text.empty() ? "" : "x") + std::to_string(value);
      },
      [&](auto value, auto names) { text = names[static_cast<int>(value)]; });
  return text;
}

void Schedule::set(std::string_view key, std::string_view value) {
  constexpr int largest = 1 << 20;
  visitField(
      *this, key,
      [&](auto values, size_t fewest) {
        llvm::SmallVector<llvm::StringRef> parts;
        llvm::StringRef(value).split(parts, 'x');
        bool isValid = parts.size() >= fewest && parts.size() <= values.size();
        std::ranges::fill(values, 0);
        for (auto [part, number] : llvm::zip(parts, values))
          isValid =
              isValid && llvm::to_integer(part, number, 10) && number > 0 && number <= largest;
        if (!isValid)
          fail("the configuration has ", key, "=", value, ", but ", key, " takes ",
               fewest == 1 ? "a positive number" : "positive numbers joined by x, such as 2x1");
      },
      [&]<typename Field>(Field &field, auto names) {
        auto found = llvm::find(names, llvm::StringRef(value));
        if (found == names.end())
          fail("the configuration has ", key, "=", value, ", but ", key, " is one of ",
               llvm::join(names, ", "));
        field = static_cast<Field>(found - names.begin());
      });
}

std::string Schedule::print(std::span<const std::string_view> keys, int launch) const {
  std::string text, prefix = launch ? std::to_string(launch) + "." : "";
  for (std::string_view key : keys)
    text.append(text.empty() ? "" : " ").append(prefix).append(key) += "=" + get(key);
  return text;
}

} // namespace heddle::compiler
