/* The controller on a Raspberry Pi Pico 2, with an MCP4922 DAC. Core 0 runs the audio interrupt and nothing else.
 * Core 1 does the background work and serves the console, whose keys are in example.h.
 *
 *   GP26         reference microphone      GP17  the DAC's CS
 *   GP27, GP28   error microphones 1, 2    GP18  SCK
 *   GP0, GP1     console out and in,       GP19  SDI
 *                at TIMED_BAUD             GP20  LDAC; outputs A and B are loudspeakers 1 and 2
 *
 * A PWM slice pulses LDAC and raises the interrupt at the same moment. So a drive reaches the output one period
 * after its reference was sampled, whatever it cost to compute.
 */
#include "hardware/adc.h"
#include "hardware/gpio.h"
#include "hardware/irq.h"
#include "hardware/pwm.h"
#include "hardware/spi.h"
#include "hardware/uart.h"
#include "pico/multicore.h"

#include "example.h"

#if SYS_CLK_HZ != TIMED_CLOCK_HZ
#error "The controller was timed at another clock than SYS_CLK_HZ."
#endif

enum { CONSOLE_OUT_PIN = 0, CONSOLE_IN_PIN, CS_PIN = 17, SCK_PIN, SDI_PIN, LDAC_PIN, FIRST_ADC_PIN = 26 };
#define INPUTS (1 + ANC_ERROR_MICS)
#define PERIOD_CYCLES ((SYS_CLK_HZ + ANC_SAMPLE_RATE_HZ / 2) / ANC_SAMPLE_RATE_HZ)
#define LDAC_CYCLES (SYS_CLK_HZ / 5000000) /* 200 ns, twice the minimum */
#define SPI_HZ 20000000                    /* the DAC's limit */
#define DAC_ON_AT_UNITY_GAIN 0x3000u

app_memory_t app_memory;

static uint16_t encode_dac_command(unsigned output, int16_t drive)
{
    const unsigned code = (unsigned)(drive + 32768 + 8) / 16;
    return (uint16_t)(output << 15 | DAC_ON_AT_UNITY_GAIN | (code < 4095 ? code : 4095));
}

static void audio_interrupt(void)
{
    int16_t inputs[INPUTS], drive[ANC_SPEAKERS];
    uint16_t commands[ANC_SPEAKERS];

    pwm_clear_irq(pwm_gpio_to_slice_num(LDAC_PIN));
    for (unsigned i = 0; i < INPUTS; i++) {
        adc_select_input(i);
        inputs[i] = (int16_t)((adc_read() - 2048) * 16);
    }
    example_process_audio(inputs, inputs + 1, drive, 1);
    for (unsigned i = 0; i < ANC_SPEAKERS; i++) commands[i] = encode_dac_command(i, drive[i]);
    spi_write16_blocking(spi0, commands, ANC_SPEAKERS);
}

/* The UART's FIFO of 32 bytes holds a request while a background job runs. */
static int read_byte(void *context)
{
    (void)context;
    return uart_is_readable(uart0) ? (uint8_t)uart_getc(uart0) : -1;
}

static bool write_byte(void *context, uint8_t byte)
{
    (void)context;
    if (!uart_is_writable(uart0)) return false;
    uart_putc_raw(uart0, (char)byte);
    return true;
}

static void core1_main(void)
{
    for (;;) example_poll();
}

static void start_converters(void)
{
#ifdef PICO_SMPS_MODE_PIN
    /* GP23 high keeps the regulator in PWM mode, which has less ripple on the converters' 3.3 V reference. */
    gpio_init(PICO_SMPS_MODE_PIN);
    gpio_set_dir(PICO_SMPS_MODE_PIN, GPIO_OUT);
    gpio_put(PICO_SMPS_MODE_PIN, true);
#endif
    adc_init();
    for (unsigned i = 0; i < INPUTS; i++) adc_gpio_init(FIRST_ADC_PIN + i);

    /* In this mode the SPI raises CS after each word, as the DAC needs. */
    spi_init(spi0, SPI_HZ);
    spi_set_format(spi0, 16, SPI_CPOL_0, SPI_CPHA_0, SPI_MSB_FIRST);
    for (unsigned pin = CS_PIN; pin <= SDI_PIN; pin++) gpio_set_function(pin, GPIO_FUNC_SPI);
}

static void start_timer(void)
{
    const unsigned slice = pwm_gpio_to_slice_num(LDAC_PIN);
    pwm_config config = pwm_get_default_config();

    pwm_config_set_wrap(&config, PERIOD_CYCLES - 1);
    pwm_config_set_output_polarity(&config, true, true); /* low for the first LDAC_CYCLES */
    pwm_init(slice, &config, false);
    pwm_set_gpio_level(LDAC_PIN, LDAC_CYCLES);
    gpio_set_function(LDAC_PIN, GPIO_FUNC_PWM);

    pwm_clear_irq(slice);
    pwm_set_irq_enabled(slice, true);
    irq_set_exclusive_handler(PWM_DEFAULT_IRQ_NUM(), audio_interrupt);
    irq_set_priority(PWM_DEFAULT_IRQ_NUM(), PICO_HIGHEST_IRQ_PRIORITY);
    irq_set_enabled(PWM_DEFAULT_IRQ_NUM(), true);
    pwm_set_enabled(slice, true);
}

int main(void)
{
    const anc_line_t line = {read_byte, write_byte, NULL};

    example_init(&line);
    uart_init(uart0, TIMED_BAUD);
    gpio_pull_up(CONSOLE_IN_PIN); /* a floating input must not produce characters */
    gpio_set_function(CONSOLE_OUT_PIN, GPIO_FUNC_UART);
    gpio_set_function(CONSOLE_IN_PIN, GPIO_FUNC_UART);
    start_converters();
    start_timer();
    multicore_launch_core1(core1_main);
    for (;;) tight_loop_contents();
}
