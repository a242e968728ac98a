#include "sandbox/image.h"

int image_prepare(const struct policy *policy, const struct caller *caller, struct image *out)
{
    (void)caller;
    (void)out;
    return policy_value(policy, SETTING_IMAGE) ? fail(ENOTSUP, "images are not supported yet") : 0;
}
