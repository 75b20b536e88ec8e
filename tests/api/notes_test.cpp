#include "api/suites.hpp"

namespace optstep::test {
namespace {

TEST(Notes, AreCopiedReplacedKeptByResetAndRemoved) {
  const Handle handle("sgd", 1);
  std::string value = "époque 3";
  ASSERT_OK(call(opt_set_note, handle.raw(), "position", "earlier"));
  ASSERT_OK(call(opt_set_note, handle.raw(), "position", value.c_str()));
  ASSERT_OK(call(opt_reset, handle.raw()));
  value.back() = '4';

  size_t length = 0;
  ASSERT_OK(call(opt_get_note, handle.raw(), "position", nullptr, 0, &length));
  ASSERT_EQ(length, value.size() + 1);
  std::vector<char> out(length, '?');
  const auto get = [&](size_t capacity) {
    return call(opt_get_note, handle.raw(), "position", out.data(), capacity, &length);
  };
  EXPECT_THAT(get(out.size() - 1), fails(OPT_ERR_ARGUMENT, "capacity"));
  EXPECT_THAT(out, testing::Each('?'));
  ASSERT_OK(get(out.size()));
  EXPECT_STREQ(out.data(), "époque 3");

  for (int i = 0; i < 2; ++i) ASSERT_OK(call(opt_set_note, handle.raw(), "position", nullptr));
  EXPECT_THAT(get(out.size()), fails(OPT_ERR_NAME, "position"));
}

TEST(Notes, MustBeText) {
  const Handle handle("sgd", 1);
  EXPECT_THAT(call(opt_set_note, handle.raw(), "", "x"), fails(OPT_ERR_ARGUMENT, "key"));
  EXPECT_THAT(call(opt_set_note, handle.raw(), "\xff", "x"), fails(OPT_ERR_ARGUMENT, "UTF-8"));
  EXPECT_THAT(call(opt_set_note, handle.raw(), "x", "\xff"), fails(OPT_ERR_ARGUMENT, "UTF-8"));
}

}  // namespace
}  // namespace optstep::test
