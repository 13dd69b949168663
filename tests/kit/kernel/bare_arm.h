// The little of a C library that replay.c needs, for Arm Linux. Building a real one takes minutes.

#include <stddef.h>

static long call_system(long number, long first, long second, long third) {
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = first;
    register long x1 __asm__("x1") = second;
    register long x2 __asm__("x2") = third;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
    return x0;
}

#define read(file, data, size) call_system(63, file, (long)(data), size)
#define write(file, data, size) call_system(64, file, (long)(data), size)

static void *calloc(long size, int one) {
    static long long heap[1 << 25], *next = heap;
    next += size / 8 + 1;
    return next - (size / 8 + 1);
}

void *memcpy(void *to, const void *from, size_t size) {
    while (size--) ((char *)to)[size] = ((const char *)from)[size];
    return to;
}

int main(void);

void _start(void) {
    call_system(93, main(), 0, 0);
}
