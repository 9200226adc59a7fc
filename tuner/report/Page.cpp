#include "tuner/report/Page.h"

#include "runtime/plan/Message.h"

namespace heddle::tuner {

constexpr std::string_view head = R"html(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<style>
:root { color-scheme: light dark; --ink: #1d2329; --soft: #5c6670; --rule: #dde2e6; --paper: #fff;
        --blue: #1b6ca8; --red: #c8501e; --green: #2c8a57; --violet: #8a56c2 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8eb; --soft: #9aa5ae; --rule: #343b42; --paper: #15191d; --blue: #62aee6;
          --red: #f08a5a; --green: #5fc48d; --violet: #bd94ea } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 960px; margin: 2em auto; padding: 0 1em }
h1 { margin: 1.5em 0 0 } h2 { margin: 1.6em 0 0; font-size: 1.15em } p { margin: .3em 0 .8em }
.soft, th, svg text { color: var(--soft); fill: var(--soft) }
.figures, .fields { display: flex; flex-wrap: wrap; gap: .6em 2.2em }
.figures b { display: block; font-size: 1.6em } .fields { gap: .6em 1em; align-items: start }
table { border-collapse: collapse; width: 100% } code { overflow-wrap: anywhere }
td, th { text-align: left; padding: .2em 1em .2em 0; border-bottom: 1px solid var(--rule) }
td:first-child { white-space: nowrap }
svg { max-width: 100%; font-size: 12px } polyline { fill: none; stroke-width: 2 }
.grid { stroke: var(--rule); stroke-width: 1 } .best { stroke: var(--blue) }
.default { stroke: var(--soft); stroke-dasharray: 5 4; stroke-width: 1.5 }
.roof { stroke: var(--ink) } .tried { fill: var(--blue); opacity: .4 } .failed { fill: var(--red) }
.plain { fill: var(--soft) } .winner { fill: var(--blue); stroke: var(--ink); stroke-width: 1.5 }
.series0 { color: var(--blue) } .series1 { color: var(--red) } .series2 { color: var(--green) }
.series3 { color: var(--violet) } circle[class^=series] { fill: currentColor }
polyline[class^=series] { stroke: currentColor }
</style>
)html";

std::string pageHead(std::string_view title) {
  return concat(head, "<title>", title, "</title>\n");
}

std::string section(std::string_view title, std::string_view caption, const std::string &body) {
  return body.empty() ? ""
                      : concat("<h2>", title, "</h2><p class='soft'>", caption, "</p>", body, '\n');
}

std::string row(std::string_view tag, const std::vector<std::string> &cells) {
  std::string html = "<tr>";
  for (const std::string &cell : cells)
    html += concat('<', tag, '>', cell, "</", tag, '>');
  return html + "</tr>";
}

} // namespace heddle::tuner
