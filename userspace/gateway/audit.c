#include "gateway/audit.h"

#include "base/text.h"
#include "gateway/report.h"

static bool stays_shut(const struct subject *subject)
{
    if (subject->name && text_is(subject->name, HOST_LOOPBACK_NAME))
        return true;
    return subject->address &&
           (bly_is_metadata(subject->address) || bly_is_loopback(subject->address));
}

struct ruling audit_ruling(struct gateway *gateway, struct ruling ruling, struct subject subject)
{
    if (ruling.allowed || !gateway->audits || stays_shut(&subject))
        return ruling;
    if (subject.target)
        report_excused(gateway, subject.kind, subject.operation, subject.target, ruling);
    return (struct ruling){.allowed = true, .opened = ruling.opened, .rule = "audit-mode"};
}
