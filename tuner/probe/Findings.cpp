#include "tuner/probe/Findings.h"

#include "runtime/plan/Message.h"
#include "tuner/report/Page.h"
#include "tuner/report/Plot.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

namespace heddle::probe {
namespace {

using tuner::escaped;
using Line = std::vector<std::string>;

std::string textOf(const Cell &cell) {
  const double *number = std::get_if<double>(&cell);
  return !number               ? std::get<std::string>(cell)
         : std::isnan(*number) ? "-"
                               : tuner::rounded(*number);
}

/// The headings, and then the rows.
std::vector<Line> linesOf(const Table &table) {
  std::vector<Line> lines(1);
  for (const Column &column : table.columns)
    lines[0].push_back(column.heading);
  for (const Row &row : table.rows)
    std::ranges::transform(row, std::back_inserter(lines.emplace_back()),
                           [](const Cell &cell) { return textOf(cell); });
  return lines;
}

std::string textOf(const Table &table) {
  std::vector<Line> lines = linesOf(table);
  std::vector<std::size_t> widths(table.columns.size());
  for (const Line &line : lines)
    for (std::size_t i = 0; i < line.size(); ++i)
      widths[i] = std::max(widths[i], line[i].size());
  std::ostringstream out;
  out << "\n" << table.title << "\n";
  for (const Line &line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i) {
      bool isText = std::holds_alternative<std::string>(table.rows[0][i]);
      bool isPadded = !isText || i + 1 < line.size();
      out << "  " << (isText ? std::left : std::right) << std::setw(isPadded ? widths[i] : 0)
          << line[i];
    }
    out << "\n";
  }
  return out.str();
}

Line remarksOf(const Group &group) {
  Line remarks = group.notes;
  if (!group.lack.empty())
    remarks.push_back("Not on this card: " + group.lack);
  else if (!group.failure.empty())
    remarks.push_back("Failed: " + group.failure);
  else if (group.tables.empty())
    remarks.push_back(concat("Results checked and right: ", group.checked, ". Nothing was timed."));
  return remarks;
}

/// Curves over the first column if it holds numbers, and else a line of dots for each row.
std::string plotOf(const Table &table) {
  bool isCurve = std::holds_alternative<double>(table.rows[0][0]);
  double rows = table.rows.size();
  auto placeOf = [&](const Row &row) {
    return isCurve ? std::get<double>(row[0]) : rows - (&row - table.rows.data());
  };
  tuner::Axis values{table.plottedUnit, 0, 0}, places{"", 0.5, rows + 0.5};
  if (isCurve)
    places = {table.columns[0].heading, placeOf(table.rows[0]) / 1.2,
              placeOf(table.rows.back()) * 1.2, true};
  for (const Row &row : table.rows) {
    if (!isCurve || rows < 9)
      places.ticks.push_back({placeOf(row), textOf(row[0])});
    for (int column : table.plotted)
      values.high = std::fmax(values.high, 1.08 * std::get<double>(row[column]));
  }
  if (values.high == 0)
    return "";

  tuner::Plot plot = isCurve ? tuner::Plot(720, 280, places, values)
                             : tuner::Plot(720, 50 + 22 * rows, values, places);
  std::string legend;
  for (const int &column : table.plotted) {
    std::string style = concat("series", &column - table.plotted.data());
    const std::string &heading = table.columns[column].heading;
    legend += concat("<span class='", style, "'>● ", escaped(heading), "</span>");
    std::vector<tuner::Point> points;
    for (const Row &row : table.rows)
      if (double value = std::get<double>(row[column]); !std::isnan(value)) {
        points.push_back(isCurve ? tuner::Point{placeOf(row), value}
                                 : tuner::Point{value, placeOf(row)});
        plot.dot(points.back(), style, concat(heading, ": ", tuner::rounded(value)));
      }
    if (isCurve)
      plot.line(points, style);
  }
  return concat("<p class='figures'>", legend, "</p>", plot.svg());
}

std::string htmlOf(const Table &table) {
  std::string rows;
  for (Line &line : linesOf(table)) {
    std::ranges::transform(line, line.begin(), escaped);
    rows += tuner::row(rows.empty() ? "th" : "td", line);
  }
  return tuner::section(escaped(table.title), escaped(table.method),
                        concat(plotOf(table), "<table>", rows, "</table>"));
}

} // namespace

std::string textOf(const std::vector<Group> &groups) {
  std::string text;
  for (const Group &group : groups) {
    text += concat(text.empty() ? "" : "\n", "== ", group.name, "\n");
    for (const std::string &remark : remarksOf(group))
      text += remark + "\n";
    for (const Table &table : group.tables)
      text += textOf(table);
  }
  return text;
}

std::string htmlOf(const std::vector<Group> &groups, const std::string &card) {
  std::string page = tuner::pageHead("Heddle probe") + concat("<h1>", escaped(card), "</h1>\n");
  for (const Group &group : groups) {
    page += concat("<h1 class='soft'>", group.name, "</h1>");
    for (const std::string &remark : remarksOf(group))
      page += concat("<p>", escaped(remark), "</p>");
    for (const Table &table : group.tables)
      page += htmlOf(table);
  }
  return page + "</html>\n";
}

} // namespace heddle::probe
