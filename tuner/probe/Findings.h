#pragma once

#include <deque>
#include <string>
#include <variant>
#include <vector>

/// What the probe found, as plain tables.
namespace heddle::probe {

/// A figure that could not be measured is NaN.
using Cell = std::variant<std::string, double>;
using Row = std::vector<Cell>;

struct Column {
  /// For scripts, and for people.
  std::string key, heading;
};

struct Table {
  std::string key, title;
  /// How it was measured.
  std::string method;
  std::vector<Column> columns;
  /// The columns to plot against the first, and the unit that they share.
  std::vector<int> plotted;
  std::string plottedUnit;
  std::vector<Row> rows;
};

struct Group {
  std::string name;
  /// Why the card has no such thing, if it has not.
  std::string lack;
  /// What stopped the group, such as a kernel's wrong result.
  std::string failure;
  /// What could not be measured, and why.
  std::vector<std::string> notes;
  std::deque<Table> tables;
  /// The runs whose results were compared with the host's.
  int checked = 0;
};

std::string textOf(const std::vector<Group> &groups);
/// One page that needs no other file.
std::string htmlOf(const std::vector<Group> &groups, const std::string &card);

} // namespace heddle::probe
