// A file that is cut, damaged or forged gets an error that names the cause, and changes nothing.
#include "checkpoint/document.hpp"
#include "checkpoint/trainer.hpp"

namespace optstep::test {
namespace {

class Damage : public testing::Test {
 protected:
  void TearDown() override { EXPECT_TRUE(handle_.save() == before_); }

  Outcome load(const std::string &bytes, Params params = Params::with) {
    return handle_.load(bytes, 0, params);
  }

  // With checksums that hold.
  template <class Edit>
  Outcome load_forged(const Edit &edit) {
    Document document(good_);
    edit(document);
    return load(document.seal().bytes());
  }

  const std::string good_ = varied_run().save();

 private:
  Trainer handle_{varied_model()};
  const std::string before_ = handle_.train(1, 50).save();
};

TEST_F(Damage, ARewrittenFileIsNotDamaged) {
  Document document(good_);
  document.metadata["format"] = "pt";
  Trainer other(varied_model());
  ASSERT_OK(other.load(document.bytes()));
  EXPECT_TRUE(other.save() == good_);
}

TEST_F(Damage, EveryTruncationIsNamed) {
  for (size_t size = 0; size < good_.size(); ++size) {
    ASSERT_THAT(load(good_.substr(0, size)), fails(OPT_ERR_CORRUPT, "truncated")) << size;
  }
  EXPECT_THAT(load(good_ + 'x'), fails(OPT_ERR_CORRUPT, "follow its data"));
}

TEST_F(Damage, EveryFlippedBitIsFound) {
  const size_t version = good_.find("version\":\"") + 10;
  for (size_t bit = 0; bit < 8 * good_.size(); ++bit) {
    std::string bytes = good_;
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ 1 << bit % 8);
    // Even in parameters that are not asked for.
    const Outcome outcome = load(bytes, bit % 2 == 0 ? Params::with : Params::without);
    if (bit / 8 == version && outcome.status == OPT_ERR_VERSION) continue;
    ASSERT_THAT(outcome, fails(OPT_ERR_CORRUPT)) << "bit " << bit;
  }
}

TEST_F(Damage, ABadArrayIsNamed) {
  Document document(good_);
  document.entries.at("exp_avg.bases/w").data[0] ^= 1;
  EXPECT_THAT(load(document.bytes()), fails(OPT_ERR_CORRUPT, "'exp_avg' of tensor 'w'"));
}

TEST(Checksum, DependsOnWhereEachPieceIs) {
  Trainer run(model_of("adam", {}, {}, {{"w", {8192}}}));
  Document document(run.train(1).save());
  std::string &data = document.entries.at("exp_avg/w").data;
  data = data.substr(data.size() / 2) + data.substr(0, data.size() / 2);
  EXPECT_THAT(run.load(document.bytes()), fails(OPT_ERR_CORRUPT, "checksum"));
}

TEST_F(Damage, ANewerVersionIsToldBeforeAllElse) {
  Document document(good_);
  document.metadata = {{"optstep.version", "3"}};
  document.entries["new"] = {"F4", {2}, "x"};
  EXPECT_THAT(load(document.bytes()), fails(OPT_ERR_VERSION, "version 3"));
}

TEST_F(Damage, OtherFilesAreToldApart) {
  EXPECT_THAT(load("PK\3\4 and the rest of a zip"), fails(OPT_ERR_CORRUPT, "not an optstep"));
  EXPECT_THAT(load(with_length("{}")), fails(OPT_ERR_CORRUPT, "not an optstep"));
  EXPECT_THAT(load(std::string(8, '\xff') + "{}"), fails(OPT_ERR_CORRUPT, "limit"));
  for (const std::string &header :
       {R"({"a":{"shape":)" + std::string(1000000, '['), std::string(R"({"a":{"a":{"a":{}}}})"),
        std::string(R"({"a":{"dtype":"F32","shape":[-1],"data_offsets":[0,0]}})"),
        std::string(R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[4,0]}})"),
        std::string(R"({"a":{"dtype":"F32"}})"), std::string(R"({"__metadata__":{"a":1}})")}) {
    EXPECT_THAT(load(with_length(header)), fails(OPT_ERR_CORRUPT, "departs from safetensors"));
  }
}

TEST_F(Damage, AKeyThatIsGivenTwiceIsRefused) {
  // The checksum is a sum, so that of two equal items follows from those of files with and without.
  const auto checksum = [](Document &document) {
    return std::stoull(document.seal().metadata.at("optstep.checksum"), nullptr, 16);
  };
  Document document(good_);
  const uint64_t without = checksum(document);
  document.metadata["optstep.note/a"] = "twin";
  const uint64_t with = checksum(document);
  document.metadata["optstep.note/b"] = "twin";
  document.metadata["optstep.checksum"] = hexadecimal(2 * with - without);
  std::string bytes = document.bytes();
  bytes.replace(bytes.find("note/b"), 6, "note/a");
  EXPECT_THAT(load(bytes), fails(OPT_ERR_CORRUPT, "'optstep.note/a' is given twice"));
}

TEST_F(Damage, ForgedValuesAreCheckedAsASettersAre) {
  struct Case {
    std::string key;
    const char *field;
    const char *value;
    opt_status status;
    const char *cause;
  };
  const std::vector<Case> cases{
      {"options", "clip_norm", "-1", OPT_ERR_CORRUPT, "clip_norm must be"},
      {"options", "swa", "1", OPT_ERR_CORRUPT, "swa"},
      {"options", "threads", "1000", OPT_ERR_CORRUPT, "threads"},
      {"options", "warp", "1", OPT_ERR_VERSION, "option 'warp'"},
      {"progress", "step", "-1", OPT_ERR_CORRUPT, "'step'"},
      {"progress", "step", "18446744073709551615", OPT_ERR_CORRUPT, "'step'"},
      {"progress", "loss_scale", "0", OPT_ERR_CORRUPT, "'loss_scale'"},
      {"progress", "skipped", "2", OPT_ERR_CORRUPT, "'skipped'"},
      {"progress", "accumulated_weight", "nan", OPT_ERR_CORRUPT, "'accumulated_weight'"},
      {"progress", "accumulated_weight", "0", OPT_ERR_CORRUPT, "no weight"},
      {"group/narrow", "beta1", "1", OPT_ERR_CORRUPT, "beta1 must be"},
      {"group/narrow", "lr", "0,01", OPT_ERR_CORRUPT, "malformed"},
      {"group/narrow", "reserved", "amsgrad", OPT_ERR_CORRUPT, "amsgrad"},
      {"group/narrow", "id", "1", OPT_ERR_CORRUPT, "'id'"},
      {"schedule/lr/wide", "from", "-1", OPT_ERR_CORRUPT, "from must be"},
      {"schedule/lr/wide", "curve", "spiral", OPT_ERR_VERSION, "curve"},
      {"tensor/x", "group", "3", OPT_ERR_CORRUPT, "'group'"},
      {"tensor/x", "step", "1.5", OPT_ERR_CORRUPT, "step of tensor 'x'"},
      {"tensor/x", "mu_product", "inf", OPT_ERR_CORRUPT, "mu_product"},
      {"tensor/x", "checksum.ax", "0", OPT_ERR_CORRUPT, "lacks 'ax/x'"}};
  for (const Case &c : cases) {
    EXPECT_THAT(
        load_forged([&](Document &d) { d.set_field("optstep." + c.key, c.field, c.value); }),
        fails(c.status, c.cause));
  }
  EXPECT_THAT(load_forged([](Document &d) { d.metadata["optstep.note/n"] = std::string(1, '\0'); }),
              fails(OPT_ERR_CORRUPT, "zero byte"));
}

TEST_F(Damage, ForgedArraysCannotOverrun) {
  const std::string four(4, '\0');
  const std::vector<std::pair<const char *, Document::Entry>> cases{
      {"exp_avg/x", {"F64", {}, four}},
      {"exp_avg/x", {"F16", {2}, four}},
      {"params/x", {"F64", {2}, std::string(16, '\0')}},
      {"accumulated/x", {"F32", {0}, ""}},
      {"exp_avg/x", {"F32", {size_t{1} << 62U}, ""}},
      {"exp_avg/x", {"U8", {}, "a"}},
      {"exp_avg.bases/w", {"U16", {2}, four}},
      {"extra.bases/w", {"U16", {2}, four}}};
  for (const auto &c : cases) {
    EXPECT_THAT(load_forged([&](Document &d) { d.entries[c.first] = c.second; }),
                fails(OPT_ERR_CORRUPT, "damaged"));
  }
}

}  // namespace
}  // namespace optstep::test
