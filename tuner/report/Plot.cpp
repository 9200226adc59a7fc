#include "tuner/report/Plot.h"

#include "runtime/plan/Message.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace heddle::tuner {
namespace {

constexpr int top = 10, right = 18, bottom = 40, letterWidth = 8;

std::string fixed(double value, int decimals) {
  char text[400];
  return {text, std::to_chars(text, std::end(text), value, std::chars_format::fixed, decimals).ptr};
}

std::vector<Tick> roundTicks(const Axis &axis) {
  std::vector<Tick> ticks;
  auto add = [&](double value) {
    if (value >= axis.low && value <= axis.high)
      ticks.push_back({value, rounded(value)});
  };
  if (axis.isLogarithmic && axis.high > 5 * axis.low) {
    for (int power = -12; power <= 12; ++power)
      for (int digit : {1, 2, 5})
        if (digit == 1 || axis.high < 500 * axis.low)
          add(digit * std::pow(10, power));
    return ticks;
  }
  double rough = (axis.high - axis.low) / 6, unit = std::pow(10, std::floor(std::log10(rough)));
  double step = unit * (rough > 5 * unit ? 10 : rough > 2 * unit ? 5 : 2);
  for (int i = 0; i <= 7; ++i)
    add((std::floor(axis.low / step) + i) * step);
  return ticks;
}

std::string label(double x, double y, std::string_view attributes, std::string_view text) {
  return concat("<text x='", fixed(x, 1), "' y='", fixed(y, 1), "' ", attributes, ">",
                escaped(text), "</text>");
}

std::string polyline(const std::vector<Point> &pixels, std::string_view style) {
  std::string points;
  for (Point pixel : pixels)
    points += concat(fixed(pixel.x, 1), ',', fixed(pixel.y, 1), ' ');
  return concat("<polyline class='", style, "' points='", points, "'/>");
}

} // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (char letter : text)
    if (std::string_view("&<>\"'").find(letter) == std::string_view::npos)
      safe += letter;
    else
      safe += concat("&#", static_cast<int>(letter), ';');
  return safe;
}

std::string rounded(double value) {
  int magnitude =
      std::isnormal(value) ? static_cast<int>(std::floor(std::log10(std::abs(value)))) : 2;
  std::string text = fixed(value, std::clamp(2 - magnitude, 0, 12));
  while (text.find('.') != std::string::npos && (text.back() == '0' || text.back() == '.'))
    text.pop_back();
  return text;
}

double Axis::fractionOf(double value) const {
  double fraction =
      isLogarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
  return fraction > 0 ? std::min(fraction, 1.0) : 0;
}

Plot::Plot(int width, int height, Axis xAxis, Axis yAxis)
    : width(width), height(height), x(std::move(xAxis)), y(std::move(yAxis)) {
  for (Axis *axis : {&x, &y})
    if (axis->ticks.empty())
      axis->ticks = roundTicks(*axis);
  std::size_t longest = 0;
  for (const Tick &tick : y.ticks)
    longest = std::max(longest, tick.label.size());
  left = std::min(static_cast<int>(longest) * letterWidth + (y.title.empty() ? 12 : 32), width / 2);
}

Point Plot::place(Point at) const {
  return {std::lerp(left, width - right, x.fractionOf(at.x)),
          std::lerp(height - bottom, top, y.fractionOf(at.y))};
}

void Plot::dot(Point at, std::string_view style, std::string_view tooltip) {
  Point pixel = place(at);
  marks += concat("<circle class='", style, "' r='3.5' cx='", fixed(pixel.x, 1), "' cy='",
                  fixed(pixel.y, 1), "'><title>", escaped(tooltip), "</title></circle>");
}

void Plot::line(const std::vector<Point> &points, std::string_view style) {
  std::vector<Point> pixels;
  pixels.reserve(points.size());
  for (Point point : points)
    pixels.push_back(place(point));
  marks += polyline(pixels, style);
}

std::string Plot::svg() const {
  std::string frame;
  for (const Tick &tick : x.ticks) {
    Point foot = place({tick.value, y.low});
    frame += polyline({foot, {foot.x, top}}, "grid") +
             label(foot.x, foot.y + 15, "text-anchor='middle'", tick.label);
  }
  for (const Tick &tick : y.ticks) {
    Point start = place({x.low, tick.value});
    frame += polyline({start, place({x.high, tick.value})}, "grid") +
             label(start.x - 7, start.y + 4, "text-anchor='end'", tick.label);
  }
  Point middle{(left + width - right) / 2.0, (top + height - bottom) / 2.0};
  frame += label(middle.x, height - 5, "text-anchor='middle'", x.title) +
           label(-middle.y, 13, "text-anchor='middle' transform='rotate(-90)'", y.title);
  return concat("<svg role='img' viewBox='0 0 ", std::to_string(width), ' ', std::to_string(height),
                "' width='", std::to_string(width), "'>", frame, marks, "</svg>");
}

} // namespace heddle::tuner
