/* The rules that an ordinary user sends baileyd to compile. */
#include <string.h>

#include "policy/compile/compile.h"
#include "policy/compile/decide.h"
#include "policy/compile/rule_bytes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    path_rules rules = {0};
    struct bly_table table;
    struct blob again;

    if (rules_from_bytes(&arena, (struct blob){(const char *)data, size}, &rules) < 0)
        return 0;
    if (rules_to_bytes(&arena, &rules, &again) == 0 && again.size != size)
        abort();
    if (compile(&arena, &rules, NULL, &table) == 0)
        VEC_EACH (rule, &rules)
            decide_path(&table, rule->path, BLY_READ);
    return 0;
}
