#include "table.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iomanip>
#include <random>
#include <sstream>
#include <utility>

namespace bench {
namespace {

// Long enough for the clock, and short enough for the machine to stay the same through a round.
constexpr double kTurnSeconds = 2e-3;

double time_calls(const Entrant &entrant, size_t calls) {
  if (entrant.prepare) entrant.prepare();
  const auto start = std::chrono::steady_clock::now();
  for (size_t i = 0; i < calls; ++i) entrant.call();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(calls);
}

size_t calls_per_turn(const Entrant &entrant) {
  time_calls(entrant, 1);  // the first call maps pages
  size_t calls = 1;
  if (entrant.prepare) return calls;
  // Asks twice, since one interruption could make a turn seem long enough.
  for (int long_enough = 0; long_enough < 2;) {
    if (time_calls(entrant, calls) * static_cast<double>(calls) < kTurnSeconds) {
      calls *= 2;
    } else {
      ++long_enough;
    }
  }
  return calls;
}

std::map<std::string, Table> &tables() {
  static std::map<std::string, Table> all;
  return all;
}

// The row that is running, kept from one repetition to the next.
class CurrentRow {
 public:
  Round play(const std::string &name, const std::function<Trial()> &set_up) {
    if (name != name_ || !trial_) {
      trial_ = nullptr;  // free the last row's memory first
      trial_ = set_up();
      name_ = name;
    }
    return trial_();
  }

 private:
  std::string name_;
  Trial trial_;
};

std::string format(double value, Unit unit) {
  if (std::isnan(value)) return "-";
  std::ostringstream text;
  if (unit == Unit::kNumber) {
    text << std::fixed << std::setprecision(2) << value;
    return text.str();
  }
  const double size = std::abs(value);
  const auto [scale, suffix] = size < 1e-6   ? std::pair{1e9, " ns"}
                               : size < 1e-3 ? std::pair{1e6, " µs"}
                                             : std::pair{1e3, " ms"};
  const int decimals = size * scale < 10 ? 2 : size * scale < 100 ? 1 : 0;
  text << std::fixed << std::setprecision(decimals) << value * scale << suffix;
  return text.str();
}

class MarkdownReporter : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context & /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run> &runs) override {
    for (const Run &run : runs) {
      if (run.aggregate_name == "median" || run.repetitions == 1) print_row(run);
    }
  }

  [[nodiscard]] bool failed() const { return failed_; }

 private:
  void print_row(const Run &run) {
    const std::string &name = run.run_name.function_name;
    const size_t slash = name.find('/');
    const Table &table = tables().at(name.substr(0, slash));
    if (std::exchange(table_, &table) != &table) print_heading(table);
    std::ostream &out = GetOutputStream();
    out << "| " << name.substr(slash + 1) << " |";
    if (run.report_label.empty()) {
      for (const Column &column : table.columns) {
        const auto cell = run.counters.find(column.heading);
        out << ' ' << format(cell == run.counters.end() ? NAN : cell->second.value, column.unit)
            << " |";
      }
    } else {
      out << " failed: " << run.report_label << " |";
      failed_ = true;
    }
    out << '\n' << std::flush;
  }

  void print_heading(const Table &table) {
    std::ostream &out = GetOutputStream();
    out << '\n' << table.caption << "\n\n| " << table.name << " |";
    for (const Column &column : table.columns) out << ' ' << column.heading << " |";
    out << "\n|---|";
    for (size_t i = 0; i < table.columns.size(); ++i) out << "--:|";
    out << '\n';
  }

  const Table *table_ = nullptr;
  bool failed_ = false;
};

}  // namespace

Trial race(std::vector<Entrant> entrants, Round facts) {
  std::vector<std::pair<Entrant, size_t>> turns;
  for (Entrant &entrant : entrants) {
    const size_t calls = calls_per_turn(entrant);
    turns.emplace_back(std::move(entrant), calls);
  }
  return [turns = std::move(turns), round = std::move(facts),
          random = std::minstd_rand(std::random_device()())]() mutable {
    std::shuffle(turns.begin(), turns.end(), random);
    for (const auto &[entrant, calls] : turns) {
      if (calls > 1) time_calls(entrant, calls / 2);  // win the cache back
      round[entrant.name] = time_calls(entrant, calls);
    }
    return round;
  };
}

double find(const Round &round, const std::string &name) {
  const auto found = round.find(name);
  return found == round.end() ? NAN : found->second;
}

Column seconds(const std::string &name) {
  return {name, Unit::kSeconds, [=](const Round &round) { return find(round, name); }};
}

Column number(const std::string &name) { return {name, Unit::kNumber, seconds(name).value}; }

Column ratio(const std::string &numerator, const std::string &denominator) {
  return {numerator + " / " + denominator, Unit::kNumber,
          [=](const Round &round) { return find(round, numerator) / find(round, denominator); }};
}

Column difference(const std::string &minuend, const std::string &subtrahend) {
  return {minuend + " - " + subtrahend, Unit::kSeconds,
          [=](const Round &round) { return find(round, minuend) - find(round, subtrahend); }};
}

void Table::add_row(const std::string &label, std::function<Trial()> set_up) const {
  const std::string row = name + "/" + label;
  const auto play = [this, row, set_up = std::move(set_up)](benchmark::State &state) {
    static CurrentRow current;
    while (state.KeepRunning()) {
      try {
        const Round round = current.play(row, set_up);
        for (const Column &column : columns) {
          const double value = column.value(round);
          if (!std::isnan(value)) state.counters[column.heading] = value;
        }
      } catch (const std::exception &error) {
        state.SetLabel(error.what());
      }
    }
  };
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the registry owns it
  benchmark::RegisterBenchmark(row.c_str(), play)->Iterations(1);
}

Table &add_table(Table table) {
  Table &stored = tables()[table.name];
  return stored = std::move(table);
}

bool print_tables() {
  MarkdownReporter reporter;
  return benchmark::RunSpecifiedBenchmarks(&reporter) > 0 && !reporter.failed();
}

}  // namespace bench
