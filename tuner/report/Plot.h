#pragma once

#include <string>
#include <vector>

/// Just enough SVG for the report. Colours come from the page's style sheet, by class.
namespace heddle::tuner {

/// Makes any text safe in HTML, also inside an attribute's quotes.
std::string escaped(std::string_view text);

/// With three significant digits and no exponent.
std::string rounded(double value);

struct Tick {
  double value;
  std::string label;
};

struct Axis {
  std::string title;
  double low, high;
  bool isLogarithmic = false;
  /// Round numbers, if none are given.
  std::vector<Tick> ticks;

  /// From 0 to 1. Values outside land on the nearer end.
  double fractionOf(double value) const;
};

struct Point {
  double x, y;
};

class Plot {
public:
  Plot(int width, int height, Axis x, Axis y);

  void dot(Point at, std::string_view style, std::string_view tooltip);
  void line(const std::vector<Point> &points, std::string_view style);
  std::string svg() const;

private:
  Point place(Point at) const;

  int width, height, left;
  Axis x, y;
  std::string marks;
};

} // namespace heddle::tuner
