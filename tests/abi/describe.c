/* Prints, one fact a line and some more than once, what callers rely on and abidiff cannot see. */
#include <optstep/opt.h>
#include <stdio.h>
#include <string.h>

static void print_options(const char *rule) {
  const opt_option_info *option = nullptr;
  for (size_t i = 0; (option = opt_option_at(rule, i)) != nullptr; ++i) {
    printf("option %s.%s default %.15g flags %u\n", rule ? rule : "handle", option->name,
           option->default_value, (unsigned)option->flags);
  }
}

/* The names of a bf16 tensor's state after one step, with `extra` set if the rule has it. They are
 * the keys of checkpoints too. */
static void print_state(const char *rule, size_t rank, opt_option extra) {
  const size_t shape[] = {2, 2};
  const opt_tensor tensor = {"w", nullptr, shape, rank, OPT_BF16, OPT_BF16};
  const opt_option average = {"swa", 1};
  uint16_t params[4] = {0}, grads[4] = {0};
  const opt_buffers buffers = {params, 2 * rank, grads, 2 * rank, OPT_BF16, OPT_BF16};
  opt_builder *builder = nullptr;
  opt_optimizer *opt = nullptr;
  if (!(opt_builder_create(&builder, nullptr) ||
        opt_builder_add_group(builder, "all", rule, &extra, 1, nullptr) ||
        opt_builder_add_tensor(builder, &tensor, sizeof tensor, nullptr) ||
        opt_builder_build(builder, &average, 1, &opt, nullptr) ||
        opt_step_tensors(opt, &buffers, 1, sizeof buffers, nullptr))) {
    const char *name = nullptr;
    size_t count = 0;
    for (size_t i = 0; opt_state_at(opt, 0, i, &name, &count, nullptr) == OPT_OK && name; ++i) {
      printf("state %s.%s\n", rule, name);
    }
  }
  opt_destroy(opt);
  opt_builder_destroy(builder);
}

int main(void) {
#define CONSTANT(name) printf("constant %s %llu\n", #name, (unsigned long long)(name));
  /* Every one in opt.h, listed by CMake. */
  CONSTANTS

  const opt_option extras[] = {
      {"master_weights", 1}, {"momentum", 0.5}, {"centered", 1}, {"amsgrad", 1}};
  print_options(nullptr);
  const opt_rule_info *rule = nullptr;
  for (size_t i = 0; (rule = opt_rule_at(i)) != nullptr; ++i) {
    printf("rule %s\n", rule->name);
    print_options(rule->name);
    for (size_t extra = 0; extra < sizeof extras / sizeof *extras; ++extra) {
      for (size_t rank = 1; rank <= 2; ++rank) print_state(rule->name, rank, extras[extra]);
    }
  }
  return 0;
}
