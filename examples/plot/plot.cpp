#include "plot.hpp"

#include <array>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <system_error>
#include <vector>

namespace plot {
namespace {

std::string escape(std::string_view words) {
  std::string escaped;
  for (const char c : words) {
    escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
  }
  return escaped;
}

// Up to nine round numbers between `low` and `high`.
std::vector<double> ticks(double low, double high) {
  const double least = (high - low) / 8;
  const double decade = std::pow(10, std::floor(std::log10(least)));
  const double ratio = least / decade;
  const double pitch = decade * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
  std::vector<double> values;
  for (int i = std::ceil(low / pitch); i <= high / pitch + 1e-9; ++i) values.push_back(i * pitch);
  return values;
}

std::string tick_label(double value) {
  std::ostringstream label;
  label << value;
  return label.str();
}

}  // namespace

Point Panel::to_pixels(Point point) const {
  return {
      std::lerp(pixels.low.x, pixels.high.x, (point.x - data.low.x) / (data.high.x - data.low.x)),
      std::lerp(pixels.high.y, pixels.low.y, (point.y - data.low.y) / (data.high.y - data.low.y))};
}

Pen series_pen(std::size_t index) {
  constexpr std::array kColours{"#e5534b", "#3b82e6", "#c08400", "#1f9d6b",
                                "#a066e0", "#1a9bb0", "#db5aa5", kInk};
  constexpr std::array kDashes{"none", "7 5", "1 4"};
  return {.colour = kColours[index % kColours.size()],
          .width = 1.75,
          .dashes = kDashes[index / kColours.size() % kDashes.size()]};
}

Figure::Figure(double width, double height, std::string_view title) {
  out_ << std::fixed << std::setprecision(1)
       << R"(<svg xmlns="http://www.w3.org/2000/svg" role="img" width=")" << width
       << R"(" height=")" << height << R"(" viewBox="0 0 )" << width << ' ' << height
       << R"(" font-family="Helvetica, Arial, sans-serif" stroke-linejoin="round">)"
       << "\n<title>" << escape(title) << "</title>\n";
}

void Figure::line(const Panel &panel, std::span<const Point> points, const Pen &pen) {
  // A nested <svg> clips what it holds.
  const auto [low, high] = panel.pixels;
  out_ << R"(<svg x=")" << low.x << R"(" y=")" << low.y << R"(" width=")" << high.x - low.x
       << R"(" height=")" << high.y - low.y << R"(">)";
  std::vector<Point> pixels;
  for (const Point point : points) {
    const auto [x, y] = panel.to_pixels(point);
    pixels.push_back({x - low.x, y - low.y});
  }
  polyline(pixels, pen);
  out_ << "</svg>\n";
}

void Figure::dot(const Panel &panel, Point at, double radius, const char *colour) {
  const auto [x, y] = panel.to_pixels(at);
  out_ << R"(<circle cx=")" << x << R"(" cy=")" << y << R"(" r=")" << radius << R"(" fill=")"
       << colour << "\"/>\n";
}

void Figure::axes(const Panel &panel, std::string_view x_label, std::string_view y_label) {
  const auto [low, high] = panel.pixels;
  constexpr Pen kGrid{.opacity = 0.3};
  for (const double value : ticks(panel.data.low.x, panel.data.high.x)) {
    const double x = panel.to_pixels({value, 0}).x;
    polyline({{{x, low.y}, {x, high.y}}}, kGrid);
    text({x, high.y + 20}, tick_label(value), {.anchor = "middle"});
  }
  for (const double value : ticks(panel.data.low.y, panel.data.high.y)) {
    const double y = panel.to_pixels({0, value}).y;
    polyline({{{low.x, y}, {high.x, y}}}, kGrid);
    text({low.x - 8, y + 5}, tick_label(value), {.anchor = "end"});
  }
  text({(low.x + high.x) / 2, high.y + 42}, x_label, {.anchor = "middle"});
  text({low.x, low.y - 14}, y_label);
}

void Figure::text(Point at, std::string_view words, const Font &font) {
  out_ << R"(<text x=")" << at.x << R"(" y=")" << at.y << R"(" fill=")" << font.colour
       << R"(" font-size=")" << font.size << R"(" text-anchor=")" << font.anchor
       << R"(" font-weight=")" << font.weight << R"(">)" << escape(words) << "</text>\n";
}

void Figure::key(Point at, std::string_view words, const Pen &pen) {
  polyline({{{at.x, at.y - 5}, {at.x + 28, at.y - 5}}}, pen);
  text({at.x + 36, at.y}, words);
}

void Figure::polyline(std::span<const Point> pixels, const Pen &pen) {
  out_ << R"(<polyline fill="none" stroke=")" << pen.colour << R"(" stroke-width=")" << pen.width
       << R"(" stroke-opacity=")" << pen.opacity << R"(" stroke-dasharray=")" << pen.dashes
       << R"(" points=")";
  for (const auto [x, y] : pixels) out_ << x << ',' << y << ' ';
  out_ << "\"/>";
}

void write_file(const std::filesystem::path &path, std::string_view content) {
  std::ofstream file(path);
  file << content;
  file.close();
  if (!file) throw std::system_error(errno, std::generic_category(), path.string());
}

}  // namespace plot
