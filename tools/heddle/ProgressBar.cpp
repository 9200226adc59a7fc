#include "tools/heddle/ProgressBar.h"

#include "api/commands/Commands.h"
#include "runtime/plan/Message.h"

#include <cstdio>
#include <sys/ioctl.h>
#include <unistd.h>
#include <utility>

namespace heddle::tool {
namespace {

constexpr int barWidth = 20;
constexpr const char *eraseLine = "\r\033[K";

std::size_t terminalWidth() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80;
}

} // namespace

ProgressBar::ProgressBar() {
  const char *terminal = std::getenv("TERM");
  isTerminal = isatty(STDERR_FILENO) && terminal && std::string_view(terminal) != "dumb";
}

void ProgressBar::start(std::string next) {
  title = std::move(next);
  lastStep = -1;
}

void ProgressBar::show(const TuneProgress &progress) {
  int percent = std::clamp(static_cast<int>(progress.fraction * 100), 0, 100);
  int step = isTerminal ? percent + progress.measured : percent / 10;
  if (std::exchange(lastStep, step) == step)
    return;
  std::string state = concat(percent, "%, ", progress.measured, " measured");
  if (progress.bestSeconds > 0)
    state += ", best " + commands::formatSeconds(progress.bestSeconds);
  if (!isTerminal) {
    std::fprintf(stderr, "%s: %s\n", title.c_str(), state.c_str());
    return;
  }
  std::string bar(percent * barWidth / 100, '#');
  bar.resize(barWidth, '.');
  std::string line = concat("[", bar, "] ", state, "  ", title).substr(0, terminalWidth() - 1);
  std::fprintf(stderr, "%s%s", eraseLine, line.c_str());
  isDrawn = true;
}

void ProgressBar::erase() {
  if (std::exchange(isDrawn, false))
    std::fputs(eraseLine, stderr);
}

} // namespace heddle::tool
