#include "settings.hpp"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <charconv>
#include <filesystem>
#include <iomanip>
#include <map>
#include <optstep/opt.hpp>
#include <set>
#include <sstream>
#include <system_error>

namespace fashion {
namespace {

constexpr const char *kExamples = R"(Examples:
  fashion_mnist
  fashion_mnist muon lr=0.02 biases.lr=0.003 clip_norm=1 --epochs 3
  fashion_mnist adamw muon lr=0.02 soap max_precond_dim=256 --epochs 3 --plot race.svg
  fashion_mnist sgd lr=0.1 momentum rmsprop lr=0.001 adam --csv race.csv --plot race.svg
  fashion_mnist sgd lr=0.5 --network textbook --batch 10 --schedule constant --epochs 3
  fashion_mnist rprop lr=0.001 --batch full --epochs 50
  fashion_mnist adamw state_bits=8 --params bf16
  fashion_mnist --checkpoint run.safetensors --stop-after 3
  fashion_mnist --resume run.safetensors

Weights and biases are separate groups. The biases follow the weights' rule and options, but have
no weight decay; beside muon and normuon they are under adamw. biases.NAME=VALUE is for them alone.
)";

bool is_common(const opt_option_info &option) {
  const std::set<std::string_view> common{"maximize", "frozen", "state_bits", "master_weights"};
  return common.contains(option.name);
}

void describe(std::ostream &out, const opt_option_info &option) {
  std::ostringstream assignment;
  assignment << option.name << '=' << option.default_value;
  out << "    " << std::setw(27) << assignment.str() << ' ' << option.help << '\n';
}

std::string list_rules_and_options() {
  std::ostringstream out;
  out << std::left << "Rules, with their options' defaults:\n";
  for (const opt_rule_info &rule : optstep::rules()) {
    out << "  " << rule.name << ": " << rule.help << '\n';
    for (const opt_option_info &option : optstep::options(rule.name)) {
      if (!is_common(option)) describe(out, option);
    }
  }
  out << "  With any rule:\n";
  for (const opt_option_info &option : optstep::options("adamw")) {
    if (is_common(option)) describe(out, option);
  }
  for (const opt_option_info &option : optstep::options()) {
    if ((option.flags & OPT_OPTION_READ_ONLY) == 0) describe(out, option);
  }
  return out.str();
}

// CLI11 alone would read 010 as octal, and not say what is wrong with 1,000.
CLI::Validator whole_number(std::uint32_t least) {
  const auto normalize = [least](std::string &text) -> std::string {
    std::uint32_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || *end != '\0' || value < least) {
      return "'" + text + "' is not a whole number from " + std::to_string(least) + " to " +
             std::to_string(UINT32_MAX) + ", in digits alone";
    }
    text = std::to_string(value);
    return "";
  };
  return {normalize, ""};
}

std::string complaint(const CLI::App * /*app*/, const CLI::Error &error) {
  const bool unknown_flag = error.get_exit_code() == static_cast<int>(CLI::ExitCodes::ExtrasError);
  return std::string("fashion_mnist: ") + error.what() +
         (unknown_flag ? "\nWrite the options of a rule without dashes, as in: adam lr=0.01" : "") +
         "\nSee --help.\n";
}

// Refuses what would fail only after training, or would lose a file.
void check_files(const Settings &settings) {
  namespace fs = std::filesystem;
  if (!settings.checkpoint.empty() && settings.recipes.size() > 1) {
    throw std::invalid_argument("a checkpoint holds one run, so a race cannot have one");
  }
  if (settings.checkpoint != settings.resume && fs::exists(settings.checkpoint)) {
    throw std::invalid_argument(settings.checkpoint +
                                " exists: go on from it with --resume, or choose another name");
  }
  std::set<fs::path> outputs;
  for (const std::string &name : {settings.checkpoint, settings.csv, settings.plot}) {
    if (name.empty()) continue;
    const fs::path path = fs::weakly_canonical(fs::absolute(name));
    if (!outputs.insert(path).second) throw std::invalid_argument(name + " is named twice");
    if (fs::is_directory(path)) throw std::invalid_argument(name + " is a directory");
    if (access(fs::exists(path) ? path.c_str() : path.parent_path().c_str(), W_OK) != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot write " + name);
    }
    if (!settings.resume.empty() && name != settings.checkpoint && fs::exists(path)) {
      throw std::invalid_argument(name + " would lose its earlier epochs: choose another name");
    }
  }
}

}  // namespace

std::variant<Settings, int> parse_command_line(int argc, char **argv) {
  const std::map<std::string, opt_type> types{
      {"f32", OPT_F32}, {"f64", OPT_F64}, {"bf16", OPT_BF16}, {"f16", OPT_F16}};
  const CLI::Validator type_aliases =
      CLI::Transformer({{"fp32", "f32"}, {"fp64", "f64"}, {"fp16", "f16"}}).description("");
  Settings settings;
  std::vector<std::string> words;
  std::string network = "mlp";
  std::string params = "f32";
  std::string grads;

  CLI::App app("Trains a network on Fashion-MNIST with optstep.", "fashion_mnist");
  app.footer([] { return list_rules_and_options() + '\n' + kExamples; });
  app.failure_message(complaint);
  const auto add_count = [&](const char *flag, auto &value, const char *help) {
    return app.add_option(flag, value, help)->type_name("N")->transform(whole_number(1));
  };
  const auto add_file = [&](const char *flag, std::string &path, const char *help) {
    app.add_option(flag, path, help)->type_name("FILE");
  };
  app.add_option("rules", words, "RULE [NAME=VALUE]...; adamw by default. Several rules race.");
  app.add_option("--network", network,
                 "mlp: 784-256-128-10, ReLU, cross-entropy (default)\n"
                 "textbook: 784-100-10, sigmoid, squared error")
      ->check(CLI::IsMember({"mlp", "textbook"}));
  add_count("--epochs", settings.epochs, "Passes over the training set")->capture_default_str();
  add_count("--batch", settings.batch, "Examples in a step, from 1 to 'full'")
      ->transform([](const std::string &text) {
        return text == "full" ? std::to_string(UINT32_MAX) : text;
      })
      ->capture_default_str();
  app.add_option("--schedule", settings.schedule,
                 "Of lr; cosine by default, if the rule takes one. Decays follow a warm-up.")
      ->check(CLI::IsMember({"cosine", "linear", "constant"}));
  app.add_option("--seed", settings.seed, "Of the first weights, the order and the rounding")
      ->type_name("N")
      ->transform(whole_number(0))
      ->capture_default_str();
  app.add_option("--params", params, "How parameters are stored; f32 by default")
      ->transform(type_aliases)
      ->check(CLI::IsMember(types));
  app.add_option("--grads", grads, "How gradients are stored; as the parameters by default")
      ->transform(type_aliases)
      ->check(CLI::IsMember(types));
  app.add_option("--data", settings.data, "Holds the four gzipped IDX files")
      ->type_name("DIR")
      ->capture_default_str();
  add_count("--examples", settings.examples, "Use only the first N training and test examples");
  add_file("--checkpoint", settings.checkpoint, "Save the run here after each epoch");
  add_file("--resume", settings.resume, "Go on with this run, and keep saving to it");
  add_count("--stop-after", settings.stop_after, "Stop at this epoch, to resume later");
  add_file("--csv", settings.csv, "Write the loss and accuracy as CSV");
  add_file("--plot", settings.plot, "Draw the loss curves as SVG");
  CLI11_PARSE(app, argc, argv);

  if (grads.empty()) grads = params;
  if (settings.checkpoint.empty()) settings.checkpoint = settings.resume;
  settings.recipes = parse_recipes(words);
  settings.architecture = network == "mlp" ? Architecture::kMlp : Architecture::kTextbook;
  settings.param_type = types.at(params);
  settings.grad_type = types.at(grads);
  settings.defining_flags = "--network " + network + " --params " + params + " --grads " + grads +
                            " --seed " + std::to_string(settings.seed);
  check_files(settings);
  return settings;
}

}  // namespace fashion
