/* The Pico SDK, a 12-bit ADC and an MCP4922. Each poll of the console lets one period pass. */
#pragma once
#include <stdbool.h>

#include "plant.h"

#define SYS_CLK_HZ 150000000
#define PICO_SMPS_MODE_PIN 23
#define PWM_DEFAULT_IRQ_NUM() 8
enum { spi0, uart0, SPI_CPOL_0, SPI_CPHA_0, SPI_MSB_FIRST, GPIO_FUNC_SPI, GPIO_FUNC_PWM, GPIO_FUNC_UART };
enum { PICO_HIGHEST_IRQ_PRIORITY, GPIO_OUT };
typedef int pwm_config;
static void (*handler)(void);
static int16_t pins[3];
static int selected, latches[2];
static struct { bool is_software_controlled, is_output, is_high; } gpios[30];

static int ignore(int first, ...) { return first; }
#define adc_init() ignore(0)
#define pwm_get_default_config() 0
#define tight_loop_contents() abort()
#define adc_gpio_init ignore
#define gpio_pull_up ignore
#define gpio_set_function ignore
#define irq_set_enabled ignore
#define irq_set_priority ignore
#define pwm_clear_irq ignore
#define pwm_config_set_output_polarity(...) ignore(0, __VA_ARGS__)
#define pwm_gpio_to_slice_num ignore
#define pwm_init ignore
#define pwm_set_enabled ignore
#define pwm_set_gpio_level ignore
#define pwm_set_irq_enabled ignore
#define spi_init ignore
#define spi_set_format ignore
#define uart_init ignore

#define pwm_config_set_wrap(config, top) printf("%.0f Hz, blocks of 1\n", SYS_CLK_HZ / 100 / ((top) + 1.0) * 100)
#define irq_set_exclusive_handler(irq, function) (handler = function)
#define multicore_launch_core1(function) function()
#define gpio_init(pin) (gpios[pin].is_software_controlled = true, gpios[pin].is_output = gpios[pin].is_high = false)
#define gpio_set_dir(pin, direction) (gpios[pin].is_output = (direction))
#define gpio_put(pin, level) (gpios[pin].is_high = (level))
#define adc_select_input(input) (selected = (int)(input))
#define adc_read() ((uint16_t)((pins[selected] + 32768 + 8) >> 4))
#define uart_getc(uart) plant_take_key()
#define uart_is_writable(uart) true
#define uart_putc_raw(uart, byte) putchar(byte)

static void spi_write16_blocking(int spi, const uint16_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const int is_on = words[i] >> 12 & 1, gain = words[i] >> 13 & 1 ? 1 : 2;
        latches[words[i] >> 15] = (words[i] & 0xFFF) * is_on * gain * 16 - 32768;
    }
    ignore(spi);
}

static bool uart_is_readable(int uart)
{
    if (!(gpios[23].is_software_controlled && gpios[23].is_output && gpios[23].is_high)) {
        fputs("The ADC samples while GP23 is not driven high, so the regulator adds ripple.\n", stderr);
        exit(1);
    }
    plant_read_inputs(0, &pins[0], &pins[1]);
    handler();
    plant_write_outputs(latches[0], latches[1]);
    ignore(uart);
    return plant_key >= 0;
}
