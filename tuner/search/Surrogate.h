#pragma once

#include "compiler/Compiler.h"

/// The cost model knows the physics and misses the details, so what the search learns is the
/// model's *error*: log(measured / predicted), as a Gaussian process over a launch's candidates.
///
/// Two candidates' errors are taken to be alike
///   - field by field (if `cluster=2x1` disappointed once, it will with other tiles too),
///   - all the more when they differ in little (which is how fields' interplay is learnt), and
///   - along the prediction itself (the model may over- or understate all differences).
///
/// Fields mean nothing here. Numbers, as in `4` or `128x256x64`, are near when their logarithms
/// are, and other values are equal or not. So a new schedule field needs no change in the tuner.
namespace heddle::tuner {

class Surrogate {
public:
  /// `candidates` is not empty. `noise` is the relative error of one measurement.
  Surrogate(const std::vector<compiler::Candidate> &candidates, double noise);

  /// Costs are logarithms, with the first candidate's predicted cost at 0.
  void observe(std::size_t candidate, double logCost);
  double mean(std::size_t candidate) const { return means[candidate]; }
  double variance(std::size_t candidate) const { return variances[candidate]; }

  /// From 0 to 1: how much a measurement of one would say about the other.
  double likeness(std::size_t a, std::size_t b) const;

private:
  double covariance(std::size_t a, std::size_t b) const;

  /// A field, or one of its numbers.
  struct Feature {
    /// For each candidate, which of the feature's values it has.
    std::vector<std::size_t> valueOf;
    std::vector<std::vector<double>> closeness;
    double between(std::size_t a, std::size_t b) const { return closeness[valueOf[a]][valueOf[b]]; }
  };
  void addFeature(const std::vector<std::string> &values);

  std::vector<Feature> features;
  std::vector<double> predicted, means, variances;
  /// One for each observation: the covariance that it explained is this vector's outer product.
  std::vector<std::vector<double>> explained;
  double noise;
};

} // namespace heddle::tuner
