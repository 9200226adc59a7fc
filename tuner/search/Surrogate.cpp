#include "tuner/search/Surrogate.h"

#include "tuner/Fields.h"

#include <algorithm>
#include <cmath>

namespace heddle::tuner {
namespace {

// Standard deviations of the parts of the model's error, in the logarithm of time.
constexpr double commonError = 0.1, errorByField = 0.05, localError = 0.08, slopeError = 0.3;
/// What remains of `likeness` when one feature differs entirely.
constexpr double likenessAcrossFeature = 0.6;
/// An update costs observations times candidates, and beyond this many it teaches little.
constexpr std::size_t observationLimit = 500;

double square(double x) { return x * x; }

double closenessOf(const std::string &a, const std::string &b) {
  std::vector<double> x = numbersOf(a), y = numbersOf(b);
  if (x.size() != 1 || y.size() != 1)
    return a == b;
  return std::exp(-1.5 * std::abs(std::log2((x[0] + 0.5) / (y[0] + 0.5))));
}

} // namespace

Surrogate::Surrogate(const std::vector<compiler::Candidate> &candidates, double noise)
    : noise(noise) {
  std::map<std::pair<std::string, std::size_t>, std::vector<std::string>> columns;
  for (std::size_t c = 0; c < candidates.size(); ++c) {
    auto put = [&](const std::string &key, std::size_t part, std::string value) {
      std::vector<std::string> &column = columns[{key, part}];
      column.resize(candidates.size());
      column[c] = std::move(value);
    };
    for (const auto &[key, value] : parseFields(candidates[c].configuration)) {
      std::vector<double> numbers = numbersOf(value);
      if (numbers.empty())
        put(key, 0, value);
      for (std::size_t part = 0; part < numbers.size(); ++part)
        put(key, part, std::to_string(std::llround(numbers[part])));
    }
    double ratio = candidates[c].predictedSeconds / candidates[0].predictedSeconds;
    predicted.push_back(std::isnormal(ratio) && ratio > 0 ? std::log(ratio) : 0);
  }
  for (const auto &[name, values] : columns)
    addFeature(values);
  means = predicted;
  for (std::size_t c = 0; c < candidates.size(); ++c)
    variances.push_back(covariance(c, c));
}

void Surrogate::addFeature(const std::vector<std::string> &values) {
  std::map<std::string, std::size_t> distinct;
  Feature feature;
  for (const std::string &value : values)
    feature.valueOf.push_back(distinct.emplace(value, distinct.size()).first->second);
  if (distinct.size() == 1)
    return;
  feature.closeness.assign(distinct.size(), std::vector<double>(distinct.size()));
  for (const auto &[a, i] : distinct)
    for (const auto &[b, j] : distinct)
      feature.closeness[i][j] = closenessOf(a, b);
  features.push_back(std::move(feature));
}

double Surrogate::likeness(std::size_t a, std::size_t b) const {
  double product = 1;
  for (const Feature &feature : features)
    product *= std::lerp(likenessAcrossFeature, 1.0, feature.between(a, b));
  return product;
}

double Surrogate::covariance(std::size_t a, std::size_t b) const {
  double shared = 0;
  for (const Feature &feature : features)
    shared += feature.between(a, b);
  return square(commonError) + square(errorByField) * shared + square(localError) * likeness(a, b) +
         square(slopeError) * predicted[a] * predicted[b];
}

void Surrogate::observe(std::size_t candidate, double logCost) {
  if (explained.size() >= observationLimit)
    return;
  std::vector<double> column(means.size());
  for (std::size_t c = 0; c < column.size(); ++c)
    column[c] = covariance(candidate, c);
  for (const std::vector<double> &earlier : explained)
    for (std::size_t c = 0; c < column.size(); ++c)
      column[c] -= earlier[candidate] * earlier[c];

  double deviation = std::sqrt(std::max(column[candidate], 0.0) + square(noise));
  double surprise = (logCost - means[candidate]) / deviation;
  for (std::size_t c = 0; c < column.size(); ++c) {
    column[c] /= deviation;
    means[c] += column[c] * surprise;
    variances[c] = std::max(variances[c] - square(column[c]), 0.0);
  }
  explained.push_back(std::move(column));
}

} // namespace heddle::tuner
