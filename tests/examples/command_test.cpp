// Runs the example programs as a user would, on a little of the real data.
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <cstdlib>
#include <optstep/opt.hpp>

#include "scratch.hpp"
#include "support/listing.hpp"

namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

struct Command : InScratchDirectory {
  // Returns all that it prints.
  static std::string run(const std::string &command, bool succeeds = true) {
    const int status = std::system(("\"$EXAMPLES\"/" + command + " >output 2>&1").c_str());
    EXPECT_TRUE(WIFEXITED(status) && (WEXITSTATUS(status) == 0) == succeeds) << command << '\n'
                                                                             << contents("output");
    return contents("output");
  }

  static std::string demo(const std::string &arguments, bool succeeds = true) {
    return run("fashion_mnist --examples 1100 " + arguments, succeeds);
  }

  static double last(const std::string &output, const std::string &label) {
    return std::stod(output.substr(output.rfind(label) + label.size()));
  }
};

TEST_F(Command, TheCommittedValleyIsWhatTheProgramDraws) {
  if (optstep::Optimizer("sgd", 1).isa() == "sse2") GTEST_SKIP() << "SSE2 rounds differently";
  run("valley");
  EXPECT_TRUE(contents("valley.svg") ==
              contents(std::string(std::getenv("DOCS")) + "/images/valley.svg"));
}

TEST_F(Command, HelpListsEveryRuleAndOption) {
  const std::string help = demo("--help");
  EXPECT_THAT(help, HasSubstr("clip_norm="));
  for (const opt_rule_info &rule : optstep::rules()) {
    EXPECT_THAT(help, HasSubstr(rule.name + std::string(": ") + rule.help));
    for (const opt_option_info &option : optstep::options(rule.name)) {
      EXPECT_THAT(help, HasSubstr(option.name + std::string("=")));
    }
  }
}

TEST_F(Command, NamesTheIsa) {
  const std::string isa(optstep::Optimizer("sgd", 1).isa());
  EXPECT_THAT(demo("--epochs 1"), HasSubstr("adamw on " + isa));
}

// Chance is 10%.
TEST_F(Command, LearnsInEveryMode) {
  for (const char *mode : {
           "--epochs 3",
           "--epochs 1 sgd lr=0.01 --batch 1",
           "--epochs 10 rprop lr=0.001 --batch full",
           "--epochs 3 sgd lr=0.5 --network textbook --batch 10 --schedule constant",
           "--epochs 2 muon lr=0.02 biases.lr=0.003 clip_norm=1",
           "--epochs 2 soap max_precond_dim=256",
           "--epochs 3 nag lr=0.03 ema_decay=0.5 --schedule linear",
           "--epochs 3 --params f64",
           "--epochs 3 --params bf16 state_bits=8",
           "--epochs 3 --params fp16 master_weights=1 dynamic_loss_scale=1 loss_scale=1e6",
       }) {
    EXPECT_GT(last(demo(mode), "accuracy"), 60) << mode;
  }
}

TEST_F(Command, EveryRuleRunsWithItsDefaults) {
  std::string rules;
  for (const std::string &rule : optstep::test::stochastic_rules()) rules += " " + rule;
  const std::string output = run("fashion_mnist --examples 32 --batch 16 --epochs 1" + rules);
  for (const std::string &rule : optstep::test::stochastic_rules()) {
    EXPECT_THAT(output, HasSubstr(rule + " on "));
  }
}

TEST_F(Command, TheSeedFixesTheRun) {
  demo("--epochs 1 --seed 10 --csv a");
  demo("--epochs 1 --seed 010 --csv b");
  demo("--epochs 1 --seed 8 --csv c");
  EXPECT_EQ(contents("a"), contents("b"));
  EXPECT_NE(contents("a"), contents("c"));
}

TEST_F(Command, ARaceOutlivesARunThatDiverges) {
  EXPECT_THAT(demo("sgd lr=1e18 adam --epochs 2 --csv race.csv --plot race.svg", false),
              HasSubstr("sgd lr=1e18 diverged"));
  EXPECT_THAT(contents("race.csv"), testing::StartsWith("run,epoch,train_loss,test_accuracy\n"));
  EXPECT_THAT(contents("race.csv"), ContainsRegex("\n\"adam\",2,[0-9.]+,0\\.[0-9]+\n"));
  EXPECT_THAT(contents("race.svg"), ContainsRegex(">adam: [0-9.]+% on test<"));
  EXPECT_THAT(contents("race.svg"), testing::Not(ContainsRegex("[ ,\"](nan|inf)")));
}

TEST_F(Command, ResumesExactly) {
  for (const std::string mode : {"", "--params f16 state_bits=8 dynamic_loss_scale=1 swa=1"}) {
    demo(mode + " --epochs 3 --checkpoint whole");
    demo(mode + " --epochs 3 --checkpoint parts --stop-after 1");
    EXPECT_FALSE(contents("whole") == contents("parts")) << mode;
    demo(mode + " --epochs 3 --resume parts");
    EXPECT_TRUE(contents("whole") == contents("parts")) << mode;
    std::filesystem::remove("whole");
    std::filesystem::remove("parts");
  }
}

TEST_F(Command, LosesNoSavedRun) {
  demo("--epochs 1 --checkpoint saved --csv curve");
  const std::string saved = contents("saved");
  EXPECT_THAT(demo("--checkpoint saved", false), HasSubstr("--resume"));
  EXPECT_THAT(demo("--resume saved lr=0.5", false), HasSubstr("another run"));
  EXPECT_THAT(demo("--resume saved --plot ./saved", false), HasSubstr("named twice"));
  EXPECT_THAT(demo("--resume saved --csv curve", false), HasSubstr("earlier epochs"));
  EXPECT_TRUE(contents("saved") == saved);
}

TEST_F(Command, NamesTheCauseOfBadInputBeforeTraining) {
  const std::pair<const char *, const char *> cases[] = {
      {"lr=0,01", "decimal point"},
      {"lr=0.1,beta1=0.8", "space between options"},
      {"lr=fast", "must be a number"},
      {"lr=1e-3x", "must be a number"},
      {"adam lr= 0.1", "NAME=VALUE"},
      {"adam lr 0.1", "lr=VALUE"},
      {"adam --lr 0.1", "without dashes"},
      {"lr=0.1 sgd", "after its rule"},
      {"sgd adamm", "adamm"},
      {"sgd adam beta1=1.5", "beta1"},
      {"biases.lrr=1", "lrr"},
      {"--batch 0", "whole number"},
      {"--batch 1,000", "whole number"},
      {"--epochs -1", "whole number"},
      {"--params int8", "bf16"},
      {"--data nowhere", "nowhere/train-images"},
      {"--csv nowhere/race.csv", "No such file or directory"},
      {"--resume nothing", "nothing"},
      {"sgd adam --checkpoint race", "a race"},
  };
  for (const auto &[arguments, cause] : cases) {
    const std::string output = demo(arguments, false);
    EXPECT_THAT(output, HasSubstr(cause)) << arguments;
    EXPECT_THAT(output, testing::Not(HasSubstr("accuracy"))) << arguments;
  }
}

}  // namespace
