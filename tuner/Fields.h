#pragma once

#include <map>
#include <string>
#include <vector>

/// Configurations, size lists and buckets are all written as `key=value` fields between spaces.
namespace heddle::tuner {

using Fields = std::map<std::string, std::string>;

/// A word without `=` is a key with an empty value. Of equal keys the last counts.
Fields parseFields(std::string_view text);

/// The words that are not empty, between spaces.
std::string joinWords(const std::vector<std::string> &words);

/// The numbers of a value such as "4" or "128x256x64", or none if it is of another kind.
std::vector<double> numbersOf(std::string_view value);

} // namespace heddle::tuner
