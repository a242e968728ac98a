#include "enforce/kvm.h"

#include <linux/kvm.h>
#include <sys/ioctl.h>

#include "base/fd.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool processor_virtualizes(void)
{
    const unsigned vmx = 1 << 5, svm = 1 << 2;
    unsigned other, basic = 0, extended = 0;

    __get_cpuid(1, &other, &other, &basic, &other);
    __get_cpuid(0x80000001, &other, &other, &extended, &other);
    return basic & vmx || extended & svm;
}
#else
static bool processor_virtualizes(void)
{
    return false;
}
#endif

/* Some hosts have a /dev/kvm in software, under which an ordinary kernel never boots. */
int kvm_open(void)
{
    if (!processor_virtualizes())
        return fail(ENOTSUP, "the processor offers no virtualization; turn on VT-x or AMD-V in the "
                             "firmware, or in a virtual machine turn on nested virtualization");
    SCOPED_FD kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (kvm < 0 && errno == EACCES)
        return fail(ENOTSUP, "you may not open /dev/kvm; join the group kvm, or use sudo");
    if (kvm < 0 && (errno == ENOENT || errno == ENODEV || errno == ENXIO || errno == EPERM))
        return fail(ENOTSUP, "there is no /dev/kvm to use; load the module kvm_intel or kvm_amd, "
                             "or in a container pass the device in");
    if (kvm < 0)
        return fail_errno("cannot open /dev/kvm");
    if (ioctl(kvm, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
        return fail(ENOTSUP, "/dev/kvm is not the KVM that QEMU knows");
    return fd_take(&kvm);
}
