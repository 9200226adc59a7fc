#pragma once

#include "heddle/heddle.h"

namespace heddle::tool {

/// Shows a search on standard error: one line redrawn on a terminal, and elsewhere a plain line for
/// each tenth of the way.
class ProgressBar {
public:
  ProgressBar();
  ProgressBar(const ProgressBar &) = delete;
  ~ProgressBar() { erase(); }

  void start(std::string title);
  void show(const TuneProgress &progress);
  /// Makes way for other output.
  void erase();

private:
  bool isTerminal;
  bool isDrawn = false;
  std::string title;
  int lastStep = -1;
};

} // namespace heddle::tool
