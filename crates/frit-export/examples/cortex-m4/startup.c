/* From reset to main on a Cortex-M, with no C library. It also measures the stack. */
#include "host.h"

/* From link.ld. Being volatile, the loops over them do not become calls of memcpy and memset. */
extern volatile uint32_t stack_start[], stack_end[], data_image[], data_start[], data_end[], bss_start[], bss_end[];

int main(void);
void reset(void);

/* What the stack holds where it has never been. */
#define PAINT 0xdeadbeef

static void print_number(uint32_t number)
{
    char digits[11], *first = &digits[10];
    *first = '\0';
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    host_print(first);
}

void reset(void)
{
    volatile uint32_t *word, *top, *image = data_image;
    for (word = data_start; word < data_end; word++)
        *word = *image++;
    for (word = bss_start; word < bss_end; word++)
        *word = 0;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (word = stack_start; word < top; word++)
        *word = PAINT;

    const int status = main();

    for (word = stack_start; *word == PAINT; word++)
        continue;
    host_print("stack: ");
    print_number((uint32_t)(stack_end - word) * sizeof *word);
    host_print(word == stack_start ? " bytes, which is all of it\n" : " bytes\n");
    host_exit(status != 0 || word == stack_start);
}

static void fault(void)
{
    host_print("fault\n");
    host_exit(1);
}

__attribute__((used, section(".vectors"))) static const struct {
    volatile uint32_t *stack;
    void (*reset)(void), (*non_maskable_interrupt)(void), (*hard_fault)(void);
} vectors = {stack_end, reset, fault, fault};
