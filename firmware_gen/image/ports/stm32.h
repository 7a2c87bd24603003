/* What the STM32 ports share. A register has ST's name and its address; a field has ST's name and its lowest bit. */
#ifndef STM32_H
#define STM32_H

#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address##u))
#define BIT(field) (1u << (field))
#define FIELD(field, value) ((uint32_t)(value) << (field))

#define TIM2_CR1 REGISTER(0x40000000)
#define TIM2_CR1_CEN 0
#define TIM2_CR2 REGISTER(0x40000004)
#define TIM2_CR2_MMS 4
#define TIM2_SR REGISTER(0x40000010)
#define TIM2_SR_UIF 0
#define TIM2_ARR REGISTER(0x4000002C)

/* The core's own, from the Armv7-M Architecture Reference Manual. */
#define NVIC_ISER0 REGISTER(0xE000E100)
#define NVIC_ISER1 REGISTER(0xE000E104)
#define NVIC_ICER1 REGISTER(0xE000E184)
#define NVIC_IPR0 REGISTER(0xE000E400)
#define CORE_DEMCR REGISTER(0xE000EDFC)
#define CORE_DEMCR_TRCENA 24
#define DWT_CTRL REGISTER(0xE0001000)
#define DWT_CTRL_CYCCNTENA 0

#define STM32_MID_SCALE 2048
#define STM32_FLASH_ORIGIN 0x08000000u

/* Each chip supplies these. */
void stm32_start_clocks(void);
void stm32_start_converters(void); /* they then wait for TIM2's trigger */

/* Gives two bits of MODER, or of PUPDR, for each pin. */
static inline void stm32_set_pin(volatile uint32_t *port_register, unsigned pin, uint32_t value)
{
    *port_register = (*port_register & ~(3u << 2 * pin)) | value << 2 * pin;
}

#endif
