/* The board interface of an application, and the one callback that the application implements. */
#ifndef PORT_H
#define PORT_H

#include <stdbool.h>
#include <stdint.h>

#include "port_config.h"

/* Clocks, console and cycle counter. Call it first. */
void port_init(void);

/* From now on, app_sample is called from an interrupt at PORT_SAMPLE_RATE_HZ. */
void port_start_audio(void);

/* The application's: it reads PORT_INPUTS samples, the reference first, and writes PORT_OUTPUTS.
 * They reach the DAC at the next tick of the timer that triggers the ADC, however early they are written. */
void app_sample(const int16_t *inputs, int16_t *outputs);

/* Interrupts that finished after the tick that should have latched their outputs. */
uint32_t port_get_late_sample_count(void);

/* Sends a byte to the console, or returns false if the transmitter is busy. Never blocks. */
bool port_write(uint8_t byte);

/* A byte from the console, or -1 if none was received. Never blocks. */
int port_read(void);

/* The core's cycles, modulo 2^32. On a Cortex-M chip, that is DWT_CYCCNT. */
#ifdef PORT_CHIP_HEADER
static inline uint32_t port_get_cycles(void) { return *(volatile uint32_t *)0xE0001004u; }
#else
uint32_t port_get_cycles(void);
#endif

/* For the start-up code: the audio interrupt, and what a fault does. port_halt silences the DAC and never returns. */
void port_interrupt(void);
void port_halt(void);

#ifdef PORT_CONSOLE_IRQ
/* For the start-up code too: the console's receive interrupt, and the non-maskable interrupt. */
void port_receive_byte(void);
void port_handle_nmi(void);
#endif

#ifdef PORT_ERASE_BYTES
/* Erase PORT_ERASE_BYTES, or program PORT_PROGRAM_BYTES, at an address aligned to that. Each blocks, can stall the
 * audio interrupt, and returns false on a failure. PORT_PROGRAM_STALL_US is defined if audio can play meanwhile. */
bool port_erase_flash(const void *address);
bool port_program_flash(const void *address, const uint32_t *words);
#endif

#endif
