/* From reset to main, on Cortex-M and RISC-V. */
#include "port.h"
#include "port_sections.h"

typedef struct {
    const uint32_t *stored;
    volatile uint32_t *start; /* volatile, or the loops below become calls of a memcpy that is not in place yet */
    const uint32_t *end;
} section_t;

extern const section_t startup_sections[], startup_sections_end[];
extern volatile uint32_t startup_bss[], startup_bss_end[];
extern uint32_t startup_stack_top[];

int main(void);
void startup_reset(void);

PORT_BOOT_CODE static void load_memory(void)
{
    for (const section_t *section = startup_sections; section != startup_sections_end; section++) {
        const uint32_t *from = section->stored;
        if (from == section->start) continue;
        for (volatile uint32_t *to = section->start; to != section->end; to++) *to = *from++;
    }
    for (volatile uint32_t *word = startup_bss; word != startup_bss_end; word++) *word = 0;
}

#if defined(__riscv)

void startup_main(void);

PORT_BOOT_CODE void startup_main(void)
{
    load_memory();
    (void)main();
    port_halt();
}

__asm__(".pushsection .boot.vectors, \"ax\"\n"
        ".global startup_reset\n"
        "startup_reset:\n"
        "    la sp, startup_stack_top\n"
        "    j startup_main\n"
        ".popsection\n");

#else

#define SCB_VTOR (*(volatile uint32_t *)0xE000ED08u)

typedef void (*handler_t)(void);

#ifdef PORT_CONSOLE_IRQ
#define LAST_IRQ (PORT_CONSOLE_IRQ > PORT_IRQ ? PORT_CONSOLE_IRQ : PORT_IRQ)
#define INTERRUPTS {[PORT_IRQ] = port_interrupt, [PORT_CONSOLE_IRQ] = port_receive_byte}
#else
#define LAST_IRQ PORT_IRQ
#define INTERRUPTS {[PORT_IRQ] = port_interrupt}
#define port_handle_nmi port_halt
#endif

/* The other interrupts are never enabled. */
__attribute__((section(".boot.vectors"), used)) static const struct {
    uint32_t *stack_top;
    handler_t reset;
    handler_t faults[14];
    handler_t interrupts[LAST_IRQ + 1];
} vectors = {
    startup_stack_top,
    startup_reset,
    {port_handle_nmi, port_halt, port_halt, port_halt, port_halt, port_halt, port_halt,
     port_halt, port_halt, port_halt, port_halt, port_halt, port_halt, port_halt},
    INTERRUPTS,
};

PORT_BOOT_CODE void startup_reset(void)
{
    SCB_VTOR = (uint32_t)(uintptr_t)&vectors;
    load_memory();
    __asm__ volatile("dsb\n isb" ::: "memory"); /* some of what was copied is code */
    (void)main();
    port_halt();
}

#endif
