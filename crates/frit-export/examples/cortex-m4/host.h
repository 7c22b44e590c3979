/* The host's files and console, by Arm's semihosting, which QEMU and debuggers answer. */
#ifndef HOST_H
#define HOST_H

#include <stddef.h>
#include <stdint.h>

enum host_mode { HOST_READ = 1, HOST_WRITE = 5 };

static inline uintptr_t host_call(uintptr_t operation, uintptr_t argument)
{
    register uintptr_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

/* A handle, or -1. */
static inline int host_open(const char *name, size_t length, enum host_mode mode)
{
    const uintptr_t block[] = {(uintptr_t)name, mode, length};
    return (int)host_call(0x01, (uintptr_t)block);
}

static inline void host_print(const char *text)
{
    host_call(0x04, (uintptr_t)text);
}

/* These two give the number of bytes that were not moved. */
static inline size_t host_write(int file, const void *bytes, size_t size)
{
    const uintptr_t block[] = {(uintptr_t)file, (uintptr_t)bytes, size};
    return host_call(0x05, (uintptr_t)block);
}

static inline size_t host_read(int file, void *bytes, size_t size)
{
    const uintptr_t block[] = {(uintptr_t)file, (uintptr_t)bytes, size};
    return host_call(0x06, (uintptr_t)block);
}

static inline void host_exit(int has_failed)
{
    const uintptr_t application_exit = 0x20026, run_time_error = 0x20023;
    for (;;)
        host_call(0x18, has_failed ? run_time_error : application_exit);
}

#endif
