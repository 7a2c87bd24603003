/* Text to the serial line. Output is buffered, and blocks only when the buffer is full. */
#ifndef CONSOLE_H
#define CONSOLE_H

#include <stdint.h>

#define CONSOLE_BUFFER_BYTES 256

/* `memory` is CONSOLE_BUFFER_BYTES that stay valid. */
void console_init(uint8_t *memory);

void console_print_text(const char *text);
void console_print_uint(uint32_t number);
void console_print_tenths(int32_t tenths); /* with its sign, such as -0.3 */

/* Sends a byte if one is buffered and the transmitter is ready. */
void console_poll(void);

void console_flush(void);

#endif
