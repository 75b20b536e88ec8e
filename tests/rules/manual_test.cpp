// The tables of docs/rules.md are generated from the library.
#include <iomanip>

#include "rules/committed_file.hpp"
#include "rules/formats.hpp"
#include "rules/reference/reference.hpp"
#include "support/listing.hpp"

namespace optstep::test {
namespace {

// The same in every rule, so the manual gives them once.
bool is_common(const opt_option_info &option) {
  const std::string_view name = option.name;
  return name == "maximize" || name == "frozen" || name == "state_bits" ||
         name == "master_weights" || name == "param_min" || name == "param_max";
}

const char *when_set(const opt_option_info &option) {
  if ((option.flags & OPT_OPTION_CREATION_ONLY) != 0) return "at creation";
  return (option.flags & OPT_OPTION_SCHEDULABLE) != 0 ? "any time, or by schedule" : "any time";
}

// A bare bar would end the column.
std::string cell(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '|') escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string option_table(const std::string &rule, bool common) {
  std::ostringstream table;
  table << "| Option | Default | Accepted | Set | Meaning |\n|---|---|---|---|---|\n";
  for (const opt_option_info &option : group_options(rule)) {
    if (is_common(option) != common) continue;
    table << "| `" << option.name << "` | " << option.default_value << " | "
          << cell(option.accepted) << " | " << when_set(option) << " | " << cell(option.help)
          << " |\n";
  }
  return table.str();
}

// Measured on a matrix so large that rows, columns and records do not show in one decimal.
double bytes_per_parameter(const std::string &rule, const Options &options, int bits) {
  constexpr size_t kSide = 512;
  const Handle handle(Format{OPT_F32, OPT_F32, bits}.model(rule, options, {{kSide, kSide}}));
  return handle.get("state_bytes") / (kSide * kSide);
}

// The arrays that a matrix has. One that is kept wider than `state_bits` asks shows it by giving
// back a value that needs the bits.
std::string array_list(const std::string &rule, const Options &options) {
  const int bits = narrows(rule, options) ? 8 : 32;
  Handle handle(Format{OPT_F32, OPT_F32, bits}.model(rule, options, {{2, 3}}));
  std::vector<float> params(6, 1);
  handle.step(params, std::vector(6, 1.0F)).or_throw();
  const auto keeps = [&](const std::string &name, const std::vector<double> &values) {
    call(opt_write_state, handle.raw(), 0, name.c_str(), values.data(), OPT_F64, values.size())
        .or_throw();
    return handle.state().at(name) == values;
  };
  std::string list;
  for (const auto &[name, values] : handle.state()) {
    if (values.size() == 1) continue;
    list += (list.empty() ? "`" : ", `") + name + "`";
    if (keeps(name, std::vector(values.size(), 1 + 0x1p-23))) {
      list += " (32)";
    } else if (keeps(name, std::vector(values.size(), 1 + 0x1p-7))) {
      list += " (16)";
    }
  }
  return list.empty() ? "none" : list;
}

std::string state_row(const std::string &rule, const Options &options) {
  std::ostringstream row;
  row << std::fixed << std::setprecision(1) << "| `" << rule << '`';
  for (const opt_option &option : options) row << " with `" << option.name << '`';
  row << " | " << array_list(rule, options);
  for (const int bits : {32, 16, 8}) {
    if (bits == 32 || narrows(rule, options)) {
      row << " | " << bytes_per_parameter(rule, options, bits);
    } else {
      row << " | refused";
    }
  }
  return row.str() + " |\n";
}

std::string state_table() {
  std::string table = "| Rule | Arrays | 32 | 16 | 8 |\n|---|---|---|---|---|\n";
  for (const std::string &rule : stochastic_rules()) {
    table += state_row(rule, {});
    for (const Move &move : reference_for(rule).moves) {
      if (move.context.empty() && array_list(rule, {move.option}) != array_list(rule, {})) {
        table += state_row(rule, {move.option});
      }
    }
  }
  return table;
}

void replace_block(std::string &page, const std::string &name, const std::string &text) {
  const std::string opening = "<!-- generated: " + name + " -->\n";
  const size_t found = page.find(opening);
  const size_t end = page.find("<!-- end -->", found);
  ASSERT_NE(end, std::string::npos) << "docs/rules.md lacks " << opening << "<!-- end -->";
  const size_t begin = found + opening.size();
  page.replace(begin, end - begin, text);
}

TEST(Manual, AgreesWithTheLibrary) {
  const CommittedFile file("docs/rules.md");
  std::string page = file.read();
  replace_block(page, "common options", option_table("adam", true));
  replace_block(page, "state", state_table());
  for (const std::string &rule : all_rules()) replace_block(page, rule, option_table(rule, false));
  file.expect(page);
}

}  // namespace
}  // namespace optstep::test
