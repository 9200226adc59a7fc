#include "tuner/report/Report.h"

#include "runtime/plan/Message.h"
#include "tuner/Fields.h"
#include "tuner/report/Page.h"
#include "tuner/report/Plot.h"

#include <algorithm>

namespace heddle::tuner {
namespace {

constexpr std::size_t failureLimit = 50;

std::string timeText(double seconds) {
  return seconds < 1e-3 ? rounded(seconds * 1e6) + " µs" : rounded(seconds * 1e3) + " ms";
}

std::string code(std::string_view text) { return "<code>" + escaped(text) + "</code>"; }

bool isTimed(const Measurement &measurement) {
  return measurement.outcome == Outcome::Ok && measurement.relative > 0;
}

std::string tooltipOf(const Measurement &measurement) {
  return concat(measurement.configuration, '\n',
                isTimed(measurement) ? timeText(measurement.seconds) : measurement.message);
}

Axis speedAxis(const TuneResult &result) {
  double low = 0.9, high = 1;
  for (const Measurement &measurement : result.measurements)
    if (isTimed(measurement) && !measurement.isFinalist()) {
      low = std::min(low, 1 / measurement.relative);
      high = std::max(high, 1 / measurement.relative);
    }
  return {"speed over the default's", std::max(low - 0.05, 0.0), high * 1.04};
}

std::string summary(const TuneResult &result) {
  const Tuned &best = result.best;
  std::string figures;
  auto add = [&](const std::string &figure, std::string_view meaning) {
    figures += concat("<div><b>", figure, "</b><span class='soft'>", meaning, "</span></div>");
  };
  if (best.seconds > 0) {
    add(timeText(best.seconds), "a call");
    add(rounded(best.defaultSeconds / best.seconds) + "×", "the default's speed");
    if (best.joules > 0)
      add(rounded(best.joules * 1e3) + " mJ", "a call, from " + rounded(best.defaultJoules * 1e3));
    double compute = result.peakOperations > 0 ? result.operations / result.peakOperations : 0;
    double memory = result.peakBytes > 0 ? result.bytes / result.peakBytes : 0;
    if (compute + memory > 0)
      add(rounded(100 * std::max(compute, memory) / best.seconds) + "%",
          compute > memory ? "of the compute ceiling" : "of the memory ceiling");
  }
  add(concat(best.candidatesTried, " of ", best.candidatesLegal),
      concat("configurations tried, ", result.failed, " failed"));

  constexpr std::string_view endings[] = {"from the cache", "searched to the end",
                                          "stopped by its budget", "interrupted"};
  const CaseKey &key = result.key;
  std::string html =
      concat("<h1>", escaped(key.kernel), "</h1><p class='soft'>",
             escaped(concat(joinWords({key.sizes, key.flags}), " · ", key.layout, " · ", key.card,
                            " · ", endings[static_cast<int>(result.ending)])),
             "</p><div class='figures'>", figures, "</div><p>Best: ", code(best.configuration),
             "<br>Default: ", code(result.defaultConfiguration), "</p>");
  for (const std::string &note : result.notes)
    html += concat("<p>Note: ", escaped(note), "</p>");
  return html;
}

std::string course(const TuneResult &result) {
  // Each run's clock starts anew, and here they follow one another.
  std::vector<double> times;
  double offset = 0, previous = 0;
  for (const Measurement &measurement : result.measurements) {
    offset += measurement.atSeconds < previous ? previous : 0;
    previous = measurement.atSeconds;
    times.push_back(offset + previous);
  }
  if (times.empty())
    return "";
  double end = std::max(times.back() * 1.02, 0.1);
  Plot plot(940, 300, {"seconds of search", 0, end}, speedAxis(result));
  plot.line({{0, 1}, {end, 1}}, "default");
  std::vector<Point> best{{times[0], 1}};
  for (std::size_t i = 0; i < times.size(); ++i) {
    const Measurement &measurement = result.measurements[i];
    if (!isTimed(measurement)) {
      plot.dot({times[i], 0}, "failed", tooltipOf(measurement));
    } else if (!measurement.isFinalist()) {
      double speed = 1 / measurement.relative;
      plot.dot({times[i], speed}, "tried", tooltipOf(measurement));
      if (speed > best.back().y)
        best.insert(best.end(), {{times[i], best.back().y}, {times[i], speed}});
    }
  }
  best.push_back({times.back(), best.back().y});
  plot.line(best, "best");
  return plot.svg();
}

std::string fieldEffects(const TuneResult &result) {
  // Values in the order of their numbers, and then of their text.
  using Value = std::pair<std::vector<double>, std::string>;
  std::map<std::string, std::map<Value, std::vector<const Measurement *>>> byField;
  for (const Measurement &measurement : result.measurements)
    if (isTimed(measurement) && !measurement.isFinalist())
      for (const auto &[key, value] : parseFields(measurement.configuration))
        byField[key][{numbersOf(value), value}].push_back(&measurement);

  Fields winner = parseFields(result.best.configuration);
  std::multimap<std::size_t, std::string> byHeight;
  for (const auto &[key, values] : byField) {
    if (values.size() < 2)
      continue;
    auto count = static_cast<double>(values.size());
    Axis rows{key, 0.4, count + 0.6}, speeds = speedAxis(result);
    for (const auto &[value, measurements] : values)
      rows.ticks.push_back({count - static_cast<double>(rows.ticks.size()), value.second});
    Plot plot(460, 60 + 19 * static_cast<int>(values.size()), speeds, rows);
    plot.line({{1, rows.low}, {1, rows.high}}, "default");
    auto tick = rows.ticks.begin();
    for (const auto &[value, measurements] : values) {
      for (const Measurement *each : measurements)
        plot.dot({1 / each->relative, tick->value}, "tried", tooltipOf(*each));
      const Measurement *fastest = std::ranges::min(measurements, {}, &Measurement::relative);
      if (winner[key] == value.second)
        plot.dot({1 / fastest->relative, tick->value}, "winner", tooltipOf(*fastest));
      ++tick;
    }
    byHeight.emplace(values.size(), plot.svg());
  }
  std::string plots;
  for (const auto &[height, plot] : byHeight)
    plots += plot;
  return plots.empty() ? "" : "<div class='fields'>" + plots + "</div>";
}

std::string roofline(const TuneResult &result) {
  if (std::min({result.bytes, result.peakBytes, result.best.seconds}) <= 0)
    return "";
  if (result.operations <= 0 || result.peakOperations <= 0)
    return concat(
        "<p>This kernel only moves data: ", rounded(result.bytes / result.best.seconds / 1e9),
        " of ", rounded(result.peakBytes / 1e9), " GB/s.</p>");
  double intensity = result.operations / result.bytes, peak = result.peakOperations / 1e12;
  double ridge = result.peakOperations / result.peakBytes;
  double low = std::min(intensity, ridge) / 10, high = std::max(intensity, ridge) * 10;
  auto rate = [&](double seconds) { return result.operations / seconds / 1e12; };
  double floor = std::min(peak * low / ridge, rate(result.best.defaultSeconds) / 2);
  Plot plot(620, 300, {"operations a byte", low, high, true},
            {"T operations/s", floor, 1.5 * peak, true});
  plot.line({{low, peak * low / ridge}, {ridge, peak}, {high, peak}}, "roof");
  for (auto [seconds, style, name] : {std::tuple(result.best.defaultSeconds, "plain", "default: "),
                                      std::tuple(result.best.seconds, "winner", "best: ")})
    plot.dot({intensity, rate(seconds)}, style, name + rounded(rate(seconds)) + " T/s");
  return plot.svg();
}

std::string finals(const TuneResult &result) {
  std::multimap<double, const Measurement *> ranking;
  for (auto last = result.measurements.rbegin();
       last != result.measurements.rend() && last->isFinalist() && isTimed(*last); ++last) {
    if (!ranking.empty() && last->configuration == result.defaultConfiguration)
      break; // The default closes each race, so this is the one before.
    ranking.emplace(last->relative, &*last);
  }
  if (ranking.empty())
    return "";
  std::string rows = row("th", {"Time", "Cost over the default's", "Configuration"});
  for (const auto &[relative, each] : ranking)
    rows += row("td", {timeText(each->seconds), rounded(relative), code(each->configuration)});
  return "<table>" + rows + "</table>";
}

std::string failures(const TuneResult &result) {
  std::string rows;
  std::size_t count = 0;
  for (const Measurement &each : result.measurements)
    if (each.outcome != Outcome::Ok && ++count <= failureLimit)
      rows += row("td", {std::string(nameOf(each.outcome)), code(each.configuration),
                         escaped(each.message)});
  if (count == 0)
    return "";
  return concat("<table>", row("th", {"Outcome", "Configuration", "Cause"}), rows, "</table>",
                count > failureLimit ? concat("<p>And ", count - failureLimit, " more.</p>") : "");
}

} // namespace

std::string htmlReport(const std::vector<TuneResult> &results) {
  std::string page = pageHead("Heddle tuning report");
  for (const TuneResult &result : results)
    page +=
        summary(result) +
        section("The search",
                "A dot for each configuration, with failures in red at the foot; point at one "
                "for its fields. The line is the best so far.",
                course(result)) +
        section("Finals", "Timed again in turns, on a heated card.", finals(result)) +
        section("Each field's effect",
                "The configurations that were timed, by value. The winner's values are ringed.",
                fieldEffects(result)) +
        section("Roofline", "The default (grey) and the best (blue), under the card's ceilings.",
                roofline(result)) +
        section("Failures", "These are never chosen.", failures(result));
  return page + "</html>\n";
}

} // namespace heddle::tuner
