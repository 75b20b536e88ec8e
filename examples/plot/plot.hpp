// Line drawings as SVG, with no background and in colours that read on light and dark pages.
#pragma once

#include <filesystem>
#include <span>
#include <sstream>
#include <string>
#include <string_view>

namespace plot {

struct Point {
  double x;
  double y;
};

struct Box {
  Point low;
  Point high;
};

// Shows a box of the data, where y runs up, in a box of the figure, where y runs down.
struct Panel {
  Box pixels;
  Box data;

  Point to_pixels(Point point) const;
};

constexpr const char *kInk = "#7a828c";

struct Pen {
  const char *colour = kInk;
  double width = 1;
  double opacity = 1;
  const char *dashes = "none";
};

// Distinct for the first 24 series.
Pen series_pen(std::size_t index);

struct Font {
  const char *colour = kInk;
  int size = 14;
  const char *anchor = "start";
  const char *weight = "normal";
};

class Figure {
 public:
  Figure(double width, double height, std::string_view title);

  // In a panel's data coordinates. A line is cut off at the panel's edge.
  void line(const Panel &panel, std::span<const Point> points, const Pen &pen);
  void dot(const Panel &panel, Point at, double radius, const char *colour);
  void axes(const Panel &panel, std::string_view x_label, std::string_view y_label);

  // In pixels.
  void text(Point at, std::string_view words, const Font &font = {});
  void key(Point at, std::string_view words, const Pen &pen);

  std::string svg() const { return out_.str() + "</svg>\n"; }

 private:
  void polyline(std::span<const Point> pixels, const Pen &pen);

  std::ostringstream out_;
};

// Throws std::system_error, naming the file.
void write_file(const std::filesystem::path &path, std::string_view content);

}  // namespace plot
