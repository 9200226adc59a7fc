#include "compiler/frontend/Source.h"

#include "runtime/plan/Message.h"

#include <algorithm>
#include <numeric>

namespace heddle::frontend {
namespace {

/// How many bytes of a long line are shown on each side of the fault.
constexpr std::size_t context = 120;

bool isLineBreak(char c) { return c == '\n' || c == '\r'; }
bool isContinuation(char c) { return (c & 0xc0) == 0x80; }

/// The text with `?` for each control character and each byte that is not part of UTF-8.
std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    auto lead = static_cast<unsigned char>(text.front());
    std::size_t length = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    std::string_view character = text.substr(0, length);
    bool isValid = length == 1 ? (lead >= ' ' && lead != 0x7f) || lead == '\t'
                               : lead >= 0xc2 && lead <= 0xf4 && character.size() == length &&
                                     std::ranges::all_of(character.substr(1), isContinuation);
    if (character != "\xef\xbb\xbf")
      shown += isValid ? character : "?";
    text.remove_prefix(isValid ? length : 1);
  }
  return shown;
}

/// One `fill` under each character, but a tab under a tab.
std::string underline(std::string_view text, char fill) {
  std::string line;
  for (char c : text)
    if (!isContinuation(c))
      line += c == '\t' ? c : fill;
  return line;
}

/// Counts insertions, deletions, replacements and swaps of neighbours, and ignores case.
std::size_t editDistance(std::string_view a, std::string_view b) {
  auto same = [](char x, char y) { return (x | 0x20) == (y | 0x20); };
  std::vector<std::size_t> older(b.size() + 1), previous(older), row(older);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] =
          std::min({previous[j] + 1, row[j - 1] + 1, previous[j - 1] + !same(a[i - 1], b[j - 1])});
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

} // namespace

std::string Source::describe(Span at, std::string_view message, std::string_view hint) const {
  if (at.source != this)
    return at.source->describe(at, message, hint);
  std::size_t first = at.offset, last = at.offset;
  while (first > 0 && !isLineBreak(text[first - 1]) && at.offset - first < context)
    --first;
  while (last < text.size() && !isLineBreak(text[last]) && last - at.offset < context)
    ++last;
  bool startsLate = first > 0 && !isLineBreak(text[first - 1]);
  bool endsEarly = last < text.size() && !isLineBreak(text[last]);

  std::string before = (startsLate ? "..." : "") + printable(text.substr(first, at.offset - first));
  std::string_view after = text.substr(at.offset, last - at.offset);
  std::string marks = underline(printable(after.substr(0, at.length)), '~');
  return concat(name, ':', at.position.line, ':', at.position.column, ": error: ", message, '\n',
                before, printable(after), endsEarly ? "...\n" : "\n", underline(before, ' '), '^',
                marks.substr(!marks.empty()), hint.empty() ? "" : "\nhint: ", hint);
}

void Source::refuse(Span at, std::string_view message, std::string_view hint) const {
  throw Error(describe(at, message, hint));
}

std::string noteAt(Span at, std::string_view message) {
  return concat('\n', at.source->name, ':', at.position.line, ':', at.position.column,
                ": note: ", message);
}

std::string quote(std::string_view name) { return "'" + std::string(name) + "'"; }

std::string countOf(std::size_t count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

std::string suggest(std::string_view misspelled, const std::vector<std::string_view> &names) {
  constexpr std::size_t longestCompared = 64;
  std::string_view nearest;
  std::size_t distanceToBeat = (misspelled.size() + 1) / 3 + 1;
  for (std::string_view name : names) {
    // A single letter is near to too much.
    if (std::max(name.size(), misspelled.size()) > longestCompared ||
        (name.size() == 1 && misspelled.size() > 1))
      continue;
    if (std::size_t distance = editDistance(misspelled, name); distance < distanceToBeat) {
      nearest = name;
      distanceToBeat = distance;
    }
  }
  return nearest.empty() ? "" : concat("did you mean ", quote(nearest), '?');
}

} // namespace heddle::frontend
