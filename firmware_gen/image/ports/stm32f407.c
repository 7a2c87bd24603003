/* Clocks and converters of the STM32F407. */
#include "stm32f407.h"
#include "port.h"

#define FLASH_WAIT_STATES 5u
#define CLOCK_FROM_PLL 2u
#define BUS_DIVIDED_BY_2 4u
#define BUS_DIVIDED_BY_4 5u
#define ANALOG_MODE 3u
#define ADC_CLOCK_DIVIDED_BY_4 1u
#define ADC_TRIGGER_TIM2 3u
#define ADC_RISING_EDGE 1u
#define ADC_SAMPLE_15_CYCLES 1u
#define DAC_TRIGGER_TIM2 4u
#define DAC_FIRST_PIN 4u /* PA4, then PA5 */

static const struct {
    volatile uint32_t *mode;
    uint8_t pin, channel;
} inputs[4] = {{&GPIOA_MODER, 1, 1}, {&GPIOB_MODER, 0, 8}, {&GPIOB_MODER, 1, 9}, {&GPIOC_MODER, 1, 11}};

/* The crystal is divided to 1 MHz, multiplied to 336 and halved. If it ever stops, an NMI halts the port. */
void stm32_start_clocks(void)
{
    const uint32_t reserved = RCC_PLLCFGR & 0xF0000000u;

    RCC_CR |= BIT(RCC_CR_HSEON);
    while (!(RCC_CR & BIT(RCC_CR_HSERDY))) {}
    RCC_PLLCFGR = reserved | BIT(RCC_PLLCFGR_PLLSRC) | FIELD(RCC_PLLCFGR_PLLM, PORT_CRYSTAL_MHZ) |
                  FIELD(RCC_PLLCFGR_PLLN, 336) | FIELD(RCC_PLLCFGR_PLLP, 0) | FIELD(RCC_PLLCFGR_PLLQ, 7);
    RCC_CR |= BIT(RCC_CR_PLLON) | BIT(RCC_CR_CSSON);
    while (!(RCC_CR & BIT(RCC_CR_PLLRDY))) {}

    /* Prefetch stays off: its supply noise degrades the ADC (ST's erratum in ES0182, and AN4073). */
    FLASH_ACR = FIELD(FLASH_ACR_LATENCY, FLASH_WAIT_STATES) | BIT(FLASH_ACR_ICEN) | BIT(FLASH_ACR_DCEN);
    while ((FLASH_ACR & 7u) != FLASH_WAIT_STATES) {}
    RCC_CFGR = FIELD(RCC_CFGR_PPRE1, BUS_DIVIDED_BY_4) | FIELD(RCC_CFGR_PPRE2, BUS_DIVIDED_BY_2);
    RCC_CFGR |= FIELD(RCC_CFGR_SW, CLOCK_FROM_PLL);
    while ((RCC_CFGR >> RCC_CFGR_SWS & 3u) != CLOCK_FROM_PLL) {}

    RCC_AHB1ENR |= BIT(RCC_AHB1ENR_GPIOAEN) | BIT(RCC_AHB1ENR_GPIOBEN) | BIT(RCC_AHB1ENR_GPIOCEN);
    RCC_APB1ENR |= BIT(RCC_APB1ENR_TIM2EN) | BIT(RCC_APB1ENR_USART2EN) | BIT(RCC_APB1ENR_DACEN);
    RCC_APB2ENR |= BIT(RCC_APB2ENR_ADC1EN);
    (void)RCC_APB2ENR; /* a peripheral ignores writes for two cycles after its clock starts */
}

void stm32_start_converters(void)
{
    uint32_t sequence = FIELD(ADC1_JSQR_JL, PORT_INPUTS - 1);

    DAC_DHR12R1 = STM32_MID_SCALE;
    DAC_DHR12R2 = STM32_MID_SCALE;
    for (unsigned i = 0; i < PORT_OUTPUTS; i++) {
        stm32_set_pin(&GPIOA_MODER, DAC_FIRST_PIN + i, ANALOG_MODE);
        /* The trigger cannot be chosen while the channel is on. */
        DAC_CR |= (FIELD(DAC_CR_TSEL1, DAC_TRIGGER_TIM2) | BIT(DAC_CR_TEN1)) << DAC_CR_EN2 * i;
        DAC_CR |= BIT(DAC_CR_EN1) << DAC_CR_EN2 * i;
    }

    for (unsigned i = 0; i < PORT_INPUTS; i++) {
        const unsigned channel = inputs[i].channel;
        stm32_set_pin(inputs[i].mode, inputs[i].pin, ANALOG_MODE);
        *(channel < 10 ? &ADC1_SMPR2 : &ADC1_SMPR1) |= ADC_SAMPLE_15_CYCLES << 3 * (channel % 10);
        /* A sequence shorter than four ends at the fourth slot, but its results still start at JDR1. */
        sequence |= channel << 5 * (4 - PORT_INPUTS + i);
    }
    C_ADC_CCR = FIELD(C_ADC_CCR_ADCPRE, ADC_CLOCK_DIVIDED_BY_4);
    ADC1_JSQR = sequence;
    ADC1_CR1 = BIT(ADC1_CR1_SCAN) | BIT(ADC1_CR1_JEOCIE);
    ADC1_CR2 = BIT(ADC1_CR2_ADON); /* it needs 3 us, and the first trigger is a period away */
    ADC1_CR2 |= FIELD(ADC1_CR2_JEXTSEL, ADC_TRIGGER_TIM2) | FIELD(ADC1_CR2_JEXTEN, ADC_RISING_EDGE);
}
