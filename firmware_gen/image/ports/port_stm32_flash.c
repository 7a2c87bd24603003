/* Erases and programs the flash of the STM32 boards (RM0090 and RM0440, embedded flash memory).
 * A read of the bank that is busy stalls until the operation ends. */
#include "port.h"
#include "stm32.h"
#include PORT_CHIP_HEADER

#define FIRST_KEY 0x45670123u
#define SECOND_KEY 0xCDEF89ABu

static void wait_until_idle(void)
{
    __asm__ volatile("dsb" ::: "memory"); /* the write that starts the operation must have arrived */
    while (FLASH_SR & BIT(FLASH_SR_BSY)) {}
}

static void begin_operation(uint32_t control)
{
    wait_until_idle();
    if (FLASH_CR & BIT(FLASH_CR_LOCK)) {
        FLASH_KEYR = FIRST_KEY;
        FLASH_KEYR = SECOND_KEY;
    }
    FLASH_SR = STM32_FLASH_ERRORS; /* a flag that is left set would refuse the operation */
    FLASH_CR = STM32_FLASH_CONTROL | control;
}

static bool finish_operation(void)
{
    wait_until_idle();
    const bool has_failed = FLASH_SR & STM32_FLASH_ERRORS;
    FLASH_CR = STM32_FLASH_CONTROL | BIT(FLASH_CR_LOCK);
    return !has_failed;
}

/* The cache can be reset only while it is off. No slot holds code, so the instruction cache stays valid. */
static void disable_data_cache(void)
{
    FLASH_ACR &= ~BIT(FLASH_ACR_DCEN);
}

static void restart_data_cache(void)
{
    FLASH_ACR |= BIT(FLASH_ACR_DCRST);
    FLASH_ACR &= ~BIT(FLASH_ACR_DCRST);
    FLASH_ACR |= BIT(FLASH_ACR_DCEN);
}

bool port_erase_flash(const void *address)
{
    if (!STM32_HAS_EXPECTED_FLASH()) return false;
    disable_data_cache();
    begin_operation(STM32_SELECT_ERASE((uint32_t)(uintptr_t)address - STM32_FLASH_ORIGIN));
    FLASH_CR |= BIT(FLASH_CR_STRT);
    const bool is_erased = finish_operation();
    restart_data_cache();
    return is_erased;
}

bool port_program_flash(const void *address, const uint32_t *words)
{
    if (!STM32_PROGRAMS_THROUGH_CACHE) disable_data_cache();
    begin_operation(BIT(FLASH_CR_PG));
    for (unsigned i = 0; i < PORT_PROGRAM_BYTES / 4; i++) {
        __asm__ volatile("dsb\n isb" ::: "memory"); /* after the control register, and in order */
        ((volatile uint32_t *)(uintptr_t)address)[i] = words[i];
    }
    const bool is_programmed = finish_operation();
    if (!STM32_PROGRAMS_THROUGH_CACHE) restart_data_cache();
    return is_programmed;
}
