/* Preloaded into a benchmark's process, this hides AVX-512, VNNI and AMX from that process alone.
 *
 * ONNX Runtime has no option for that. On a CPU with `cpuid_fault`, Linux lets a process make its
 * own CPUID instructions fault. The handler answers each, less those features.
 */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const unsigned char *instruction = (const unsigned char *)registers[REG_RIP];
    if (info->si_code != SI_KERNEL || instruction[0] != 0x0F || instruction[1] != 0xA2) {
        signal(number, SIG_DFL); /* A real fault, which happens again on return. */
        return;
    }
    unsigned leaf = registers[REG_RAX], part = registers[REG_RCX], a, b, c, d;
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, part, a, b, c, d);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    if (leaf == 7 && part == 0) {
        b &= ~0xDC230000; /* AVX-512 F, DQ, IFMA, PF, ER, CD, BW and VL */
        c &= ~0x00005842; /* VBMI, VBMI2, VNNI, BITALG and VPOPCNTDQ */
        d &= ~0x03C0010C; /* 4VNNIW, 4FMAPS, VP2INTERSECT, FP16 and AMX */
    } else if (leaf == 7) {
        a = b = c = d = 0; /* AVX-VNNI, BF16, AVX10 and all that is newer */
    }
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSEGV, &action, NULL) || syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0)) {
        perror("This process cannot mask its CPUID");
        _exit(1);
    }
}
