#include "console.h"

#include "port.h"

/* A ring buffer, sized for the longest report that is printed while background jobs have deadlines. */
static uint8_t *buffer;
static uint8_t read_index, write_index; /* they wrap with the buffer */

void console_init(uint8_t *memory)
{
    buffer = memory;
}

void console_poll(void)
{
    if (read_index != write_index && port_write(buffer[read_index])) read_index++;
}

static void put_char(char character)
{
    while ((uint8_t)(write_index + 1) == read_index) console_poll();
    buffer[write_index++] = (uint8_t)character;
}

void console_print_text(const char *text)
{
    for (; *text != '\0'; text++) {
        if (*text == '\n') put_char('\r');
        put_char(*text);
    }
}

void console_print_uint(uint32_t number)
{
    uint32_t divisor = 1;
    while (number / divisor >= 10) divisor *= 10;
    for (; divisor != 0; divisor /= 10) put_char((char)('0' + number / divisor % 10));
}

void console_print_tenths(int32_t tenths)
{
    const uint32_t magnitude = tenths < 0 ? 0u - (uint32_t)tenths : (uint32_t)tenths;
    put_char(tenths < 0 ? '-' : '+');
    console_print_uint(magnitude / 10);
    put_char('.');
    console_print_uint(magnitude % 10);
}

void console_flush(void)
{
    while (read_index != write_index) console_poll();
}
