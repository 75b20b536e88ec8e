// The record of a run, and the files made from it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace fashion {

struct Sample {
  double epoch;  // with its fraction
  double loss;   // the mean since the previous sample
  std::optional<double> accuracy;
};

struct Curve {
  std::string label;
  std::vector<Sample> samples;
};

void write_csv(const std::filesystem::path &path, const std::vector<Curve> &curves);
void write_plot(const std::filesystem::path &path, const std::vector<Curve> &curves);

}  // namespace fashion
