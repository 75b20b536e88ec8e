// Benchmarks as tables. A row is one Google benchmark and a repetition of it is one round, in
// which everything that the row compares is timed in a random order. Memory bandwidth drifts, so
// a ratio is taken within each round and a cell is the median over rounds.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace bench {

// One round's measurements by name. Times are in seconds.
using Round = std::map<std::string, double>;
// Plays a round, and owns what that needs.
using Trial = std::function<Round()>;

struct Entrant {
  std::string name;
  std::function<void()> call;
  std::function<void()> prepare;  // if set, runs untimed before every call
};

// Times one call of each entrant, and adds `facts` to every round.
Trial race(std::vector<Entrant> entrants, Round facts = {});

enum class Unit { kSeconds, kNumber };

struct Column {
  std::string heading;
  Unit unit;
  std::function<double(const Round &)> value;
};

// NaN, which prints as a dash, if the round has no such measurement.
double find(const Round &round, const std::string &name);

Column seconds(const std::string &name);
Column number(const std::string &name);
Column ratio(const std::string &numerator, const std::string &denominator);
Column difference(const std::string &minuend, const std::string &subtrahend);

struct Table {
  std::string name;
  std::string caption;
  std::vector<Column> columns;

  // Registers the benchmark "name/label". Only one row at a time is set up, to bound memory.
  void add_row(const std::string &label, std::function<Trial()> set_up) const;
};

Table &add_table(Table table);

// Runs the rows that the command line selects and prints Markdown. False if any failed.
bool print_tables();

void add_step_tables();
void add_model_tables();
void add_feature_tables();
void add_living_tables();
void add_checkpoint_tables();

}  // namespace bench
