#include "plot.hpp"

#include <gmock/gmock.h>

namespace plot {
namespace {

using testing::HasSubstr;

TEST(Plot, TextStaysText) {
  Figure figure(10, 10, "a&b");
  figure.text({0, 0}, "</text><script>");
  EXPECT_THAT(figure.svg(), HasSubstr("<title>a&amp;b</title>"));
  EXPECT_THAT(figure.svg(), HasSubstr(">&lt;/text&gt;&lt;script&gt;</text>"));
}

TEST(Plot, AFailedWriteNamesTheFile) {
  EXPECT_THAT([] { write_file("no/such/place.svg", ""); },
              testing::ThrowsMessage<std::system_error>(HasSubstr("no/such/place.svg")));
}

}  // namespace
}  // namespace plot
