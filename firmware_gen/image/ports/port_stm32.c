/* The port of the STM32 boards. Each update of TIM2 starts the ADC's injected sequence and latches the DAC,
 * and the end of the sequence raises the interrupt. So the delay from ADC to DAC is exactly one period. */
#include "port.h"
#include "port_sections.h"
#include "stm32.h"
#include PORT_CHIP_HEADER

#define CONSOLE_TX_PIN 2 /* PA2 and PA3 */
#define CONSOLE_RX_PIN 3
#define ALTERNATE_MODE 2u
#define PULL_UP 1u
#define USART2_FUNCTION 7u
#define TRIGGER_ON_UPDATE 2u
#define DAC_CHANNEL_STRIDE 3 /* registers from DHR12R1 to DHR12R2 */
#define LOWEST_PRIORITY 0xF0u
/* Set in a byte with a framing or noise error, so that it is no key. In a frame of anc_link.h, the CRC decides. */
#define NON_TEXT_BIT 0x80u

static volatile uint32_t late_sample_count;
/* It holds a whole request of the serial protocol while a background job runs. The indices wrap with it. */
static volatile uint8_t received[256], read_index, write_index;

static uint32_t divide_rounded(uint32_t dividend, uint32_t divisor)
{
    return (dividend + divisor / 2) / divisor;
}

void port_init(void)
{
    stm32_start_clocks();
    CORE_DEMCR |= BIT(CORE_DEMCR_TRCENA);
    DWT_CTRL |= BIT(DWT_CTRL_CYCCNTENA);

    GPIOA_AFRL |= USART2_FUNCTION << 4 * CONSOLE_TX_PIN | USART2_FUNCTION << 4 * CONSOLE_RX_PIN;
    stm32_set_pin(&GPIOA_PUPDR, CONSOLE_RX_PIN, PULL_UP); /* a floating input must not produce characters */
    stm32_set_pin(&GPIOA_MODER, CONSOLE_TX_PIN, ALTERNATE_MODE);
    stm32_set_pin(&GPIOA_MODER, CONSOLE_RX_PIN, ALTERNATE_MODE);
    USART2_BRR = divide_rounded(STM32_USART_HZ, PORT_BAUD);
    USART2_CR1 = BIT(USART2_CR1_UE) | BIT(USART2_CR1_TE) | BIT(USART2_CR1_RE) | BIT(USART2_CR1_RXNEIE);
    (&NVIC_IPR0)[PORT_CONSOLE_IRQ / 4] = LOWEST_PRIORITY << 8 * (PORT_CONSOLE_IRQ % 4); /* the audio pre-empts it */
    NVIC_ISER1 = BIT(PORT_CONSOLE_IRQ - 32);
}

void port_start_audio(void)
{
    stm32_start_converters();
    TIM2_ARR = divide_rounded(STM32_TIMER_HZ, PORT_SAMPLE_RATE_HZ) - 1;
    TIM2_CR2 = FIELD(TIM2_CR2_MMS, TRIGGER_ON_UPDATE);
    NVIC_ISER0 = BIT(PORT_IRQ);
    TIM2_CR1 = BIT(TIM2_CR1_CEN);
}

EA_FAST_CODE void port_interrupt(void)
{
    int16_t inputs[PORT_INPUTS], outputs[PORT_OUTPUTS];

    STM32_ACKNOWLEDGE_ADC();
    TIM2_SR = 0;
    for (unsigned i = 0; i < PORT_INPUTS; i++) inputs[i] = (int16_t)(((int32_t)(&ADC1_JDR1)[i] - STM32_MID_SCALE) * 16);
    app_sample(inputs, outputs);
    for (unsigned i = 0; i < PORT_OUTPUTS; i++) {
        const uint32_t code = (uint32_t)(outputs[i] + 32768 + 8) / 16;
        (&STM32_DAC_DATA)[DAC_CHANNEL_STRIDE * i] = code - code / 4096; /* rounding up must not wrap to zero */
    }
    if (TIM2_SR & BIT(TIM2_SR_UIF)) late_sample_count = late_sample_count + 1;
}

uint32_t port_get_late_sample_count(void)
{
    return late_sample_count;
}

bool port_write(uint8_t byte)
{
    if (!STM32_CAN_SEND()) return false;
    STM32_TX_DATA = byte;
    return true;
}

void port_receive_byte(void)
{
    if (!STM32_HAS_RECEIVED()) return;
    const uint32_t errors = STM32_RX_ERRORS(); /* before the data, whose read clears them on the F407 */
    const uint8_t byte = (uint8_t)(STM32_RX_DATA | (errors ? NON_TEXT_BIT : 0));
    const uint8_t next_index = (uint8_t)(write_index + 1);
    STM32_CLEAR_RX_ERRORS(errors);
    if (next_index == read_index) return;
    received[write_index] = byte;
    write_index = next_index;
}

int port_read(void)
{
    if (read_index == write_index && STM32_HAS_RECEIVED()) { /* as in an emulator that lacks the interrupt */
        NVIC_ICER1 = BIT(PORT_CONSOLE_IRQ - 32);
        __asm__ volatile("dsb\n isb" ::: "memory");
        port_receive_byte();
        NVIC_ISER1 = BIT(PORT_CONSOLE_IRQ - 32);
    }
    if (read_index == write_index) return -1;
    const uint8_t byte = received[read_index];
    read_index = (uint8_t)(read_index + 1);
    return byte;
}

void port_handle_nmi(void)
{
#ifdef STM32_CLEAR_ECC_ERROR
    if (STM32_CLEAR_ECC_ERROR()) return;
#endif
    port_halt();
}

void port_halt(void)
{
    __asm__ volatile("cpsid i" ::: "memory");
    for (unsigned i = 0; i < PORT_OUTPUTS; i++) (&STM32_DAC_DATA)[DAC_CHANNEL_STRIDE * i] = STM32_MID_SCALE;
    for (;;) {}
}
