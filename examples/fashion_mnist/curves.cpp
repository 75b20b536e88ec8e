#include "curves.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>

#include "plot.hpp"

namespace fashion {

void write_csv(const std::filesystem::path &path, const std::vector<Curve> &curves) {
  std::ostringstream csv;
  csv << "run,epoch,train_loss,test_accuracy\n";
  for (const Curve &curve : curves) {
    for (const Sample &sample : curve.samples) {
      csv << std::quoted(curve.label, '"', '"') << ',' << sample.epoch << ',' << sample.loss << ',';
      if (sample.accuracy) csv << *sample.accuracy;
      csv << '\n';
    }
  }
  plot::write_file(path, csv.str());
}

void write_plot(const std::filesystem::path &path, const std::vector<Curve> &curves) {
  // A little above the cross-entropy of guessing, so that a run which diverges squashes no other.
  constexpr double kHighestShown = 2.4;
  plot::Point top{0, 0};
  for (const Curve &curve : curves) {
    for (const Sample &sample : curve.samples) {
      top = {std::max(top.x, sample.epoch), std::max(top.y, std::fmin(sample.loss, kHighestShown))};
    }
  }
  if (top.x == 0 || top.y == 0) top = {1, 1};

  constexpr double kLegendTop = 450;
  constexpr double kLegendPitch = 22;
  plot::Figure figure(800, kLegendTop + kLegendPitch * curves.size(), "Training loss by epoch");
  const plot::Panel panel{.pixels = {{60, 36}, {780, 380}},
                          .data = {{0, 0}, {top.x, 1.05 * top.y}}};
  figure.axes(panel, "epoch", "training loss");
  for (std::size_t i = 0; i < curves.size(); ++i) {
    std::vector<plot::Point> points;
    std::ostringstream result;
    for (const Sample &sample : curves[i].samples) {
      points.push_back({sample.epoch, std::fmin(sample.loss, 100 * top.y)});  // NaN goes high too
      if (!sample.accuracy) continue;
      result.str("");
      result << ": " << std::fixed << std::setprecision(2) << 100 * *sample.accuracy << "% on test";
    }
    figure.line(panel, points, plot::series_pen(i));
    figure.key({60, kLegendTop + kLegendPitch * i}, curves[i].label + result.str(),
               plot::series_pen(i));
  }
  plot::write_file(path, figure.svg());
}

}  // namespace fashion
