#pragma once

#include "tuner/Tuning.h"
#include "tuner/measure/Measurer.h"

/// A GPU that has rested runs up to 15% faster than one at its power limit, so whatever is timed
/// first looks best. Times taken at different moments are therefore never compared. Contenders run
/// in mirrored rounds, A B C C B A, in which any steady drift falls equally on all, and only their
/// ratios within a round count.
namespace heddle::tuner {

struct Screening {
  double seconds;
  /// Over the baseline's time.
  double relative;
};

/// A few milliseconds' look at a candidate beside the baseline; longer if it may beat
/// `bestRelative`.
Screening screen(Measurer &measurer, const Contender &candidate, const Contender &baseline,
                 double bestRelative);

/// Each piece's part of a program's time. There are none if the pieces, run alone, take a time
/// unlike the program's, as happens when one does its work only on what another has just left.
std::vector<double> sharesOfPieces(Measurer &measurer, const Contender &program, double seconds);

/// How many contenders, with calls of that length, can be raced soundly in `seconds`.
std::size_t raceCapacity(double seconds, double callSeconds, Objective objective);

/// Heats the card, then times all contenders in rounds, for about `seconds` in all.
std::vector<Timing> race(Measurer &measurer, const std::vector<Contender> &contenders,
                         double seconds, Objective objective);

} // namespace heddle::tuner
