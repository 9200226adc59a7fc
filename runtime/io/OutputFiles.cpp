#include "runtime/io/OutputFiles.h"

#include "runtime/plan/Message.h"

#include <algorithm>
#include <filesystem>
#include <list>
#include <stdexcept>

namespace heddle::runtime {

void OutputFiles::Claim::checkKind() const {
  if (destination.isStream)
    return;
  if (FileKind old = kindOfFile(destination.path); old != FileKind::Empty && old != kind)
    fail("cannot write ", role, " to '", destination.path, "': ", describe(kind), " would replace ",
         describe(old), "; choose another path, or remove that file first");
}

void OutputFiles::spare(std::string path, std::string role) {
  spared.emplace_back(std::move(path), std::move(role));
}

void OutputFiles::claim(const std::string &path, FileKind kind, std::string role) {
  Place place = placeOf(path);
  std::error_code absent;
  for (const auto &[other, otherRole] : spared)
    if (placeOf(other) == place || std::filesystem::equivalent(other, path, absent))
      fail("cannot write ", role, " to '", path, "': it is ", otherRole, "; choose another path");
  // Any number of outputs may go to /dev/null.
  if (auto other = std::ranges::find(claims, place, &Claim::place);
      other != claims.end() && !std::filesystem::is_character_file(path, absent))
    fail(other->role, " and ", role, " would both be written to '", path, "'");
  Claim claim{Destination(path), place, kind, std::move(role)};
  claim.checkKind();
  claims.push_back(std::move(claim));
}

void OutputFiles::put(const std::string &path, std::string contents) {
  put(path, [contents = std::move(contents)](NewFile &file) { file.write(contents); });
}

void OutputFiles::put(const std::string &path, Writer writer) {
  auto claim = std::ranges::find_if(
      claims, [&](const Claim &each) { return each.destination.path == path && !each.writer; });
  if (claim == claims.end())
    throw std::logic_error("an output was not claimed: " + path);
  claim->writer = std::move(writer);
}

void OutputFiles::commit() {
  std::vector<Claim> due = std::exchange(claims, {});
  std::erase_if(due, [](const Claim &claim) { return !claim.writer; });
  // All processes take their files in one order, so no two wait for each other.
  std::ranges::sort(due, {}, &Claim::place);
  std::list<NewFile> files;
  for (const Claim &claim : due) {
    NewFile &file = files.emplace_back(claim.destination);
    // The work may have taken hours.
    claim.checkKind();
    claim.writer(file);
    file.flush();
  }
  for (NewFile &file : files)
    file.publish();
}

} // namespace heddle::runtime
