/* Prints, one fact a line, what callers rely on and abidiff cannot see. */
#include <optstep/opt.h>
#include <stdio.h>

static void print_options(const char *rule) {
  const opt_option_info *option = NULL;
  for (size_t i = 0; (option = opt_option_at(rule, i)) != NULL; ++i) {
    printf("option %s.%s default %.15g flags %u\n", rule ? rule : "handle", option->name,
           option->default_value, (unsigned)option->flags);
  }
}

int main(void) {
#define CONSTANT(name) printf("constant %s %llu\n", #name, (unsigned long long)(name));
  /* Every one in opt.h, listed by CMake. */
  CONSTANTS

  print_options(NULL);
  const opt_rule_info *rule = NULL;
  for (size_t i = 0; (rule = opt_rule_at(i)) != NULL; ++i) {
    printf("rule %s\n", rule->name);
    print_options(rule->name);
  }
  return 0;
}
