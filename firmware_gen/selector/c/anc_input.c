#include "anc_input.h"

#include "anc_input_tables.h"
#include "anc_integer.h"
#include "edge_anc_dsp.h"

#define RECIPROCAL_BITS 24
#define TAP_BITS 15

/* A value v is normalised to (256 max(v, min_value) - centre) * reciprocal >> RECIPROCAL_BITS. */
typedef struct {
    int32_t min_value, centre;
    uint32_t reciprocal;
} normalizer_t;

void anc_input_init(anc_input_t *input)
{
    ea_clear(input, sizeof *input);
#if ANC_INPUT_RESAMPLES
    /* The first output waits until the history is full. */
    input->phase = (ANC_INPUT_PHASE_TAPS - 1) * ANC_INPUT_INTERPOLATION;
#endif
#if ANC_INPUT_IS_LOG_MEL
    input->frame_countdown = ANC_INPUT_WINDOW;
#endif
}

EA_INLINE void advance_frame(anc_input_t *input)
{
    if (++input->next_frame < ANC_INPUT_FRAMES) return;
    input->next_frame = 0;
    input->is_full = true;
}

/* Takes one sample at the model's rate. Returns the number of spectrogram frames computed, 0 or 1. */
EA_INLINE uint32_t store_sample(anc_input_t *input, int16_t sample)
{
#if ANC_INPUT_IS_LOG_MEL
    input->samples[input->write_index] = sample;
    input->write_index = input->write_index + 1 < ANC_INPUT_WINDOW ? input->write_index + 1 : 0;
    if (--input->frame_countdown != 0) return 0;
    input->frame_countdown = ANC_INPUT_HOP;
    anc_spectrogram_compute_frame(&input->spectrogram, input->samples, input->write_index,
                                  input->values + input->next_frame * ANC_INPUT_BANDS);
#else
    input->values[input->next_frame] = sample;
#endif
    advance_frame(input);
    return ANC_INPUT_IS_LOG_MEL;
}

/* Takes one sample at the controller's rate. Returns the number of spectrogram frames computed. */
EA_INLINE uint32_t convert_sample(anc_input_t *input, int16_t sample)
{
#if ANC_INPUT_RESAMPLES
    input->history[input->history_index] = input->history[input->history_index + ANC_INPUT_PHASE_TAPS] = sample;
    input->history_index = input->history_index + 1 < ANC_INPUT_PHASE_TAPS ? input->history_index + 1 : 0;
    const int16_t *const window = input->history + input->history_index;
    uint32_t frame_count = 0;
    for (; input->phase < ANC_INPUT_INTERPOLATION; input->phase += ANC_INPUT_DECIMATION) {
        const int16_t *const taps = anc_input_phase_taps + input->phase * ANC_INPUT_PHASE_TAPS;
        int64_t sum = 1 << (TAP_BITS - 1);
        for (int n = 0; n < ANC_INPUT_PHASE_TAPS; n++) sum = ea_smlal(taps[n], window[n], sum);
        frame_count += store_sample(input, (int16_t)ea_ssat((int32_t)(sum >> TAP_BITS), 16));
    }
    input->phase -= ANC_INPUT_INTERPOLATION;
    return frame_count;
#else
    return store_sample(input, sample);
#endif
}

void anc_input_push(anc_input_t *input, const int16_t *ring, uint32_t size, uint32_t start, uint32_t count,
                    bool forces_worst_case)
{
    uint32_t frame_count = 0;
    for (uint32_t n = 0; n < count; n++, start = start + 1 < size ? start + 1 : 0) {
        frame_count += convert_sample(input, ring[start]);
    }
#if ANC_INPUT_IS_LOG_MEL
    const uint32_t frame_period = (uint32_t)ANC_INPUT_HOP * ANC_INPUT_DECIMATION;
    for (; forces_worst_case && frame_count * frame_period < count * ANC_INPUT_INTERPOLATION; frame_count++) {
        anc_spectrogram_compute_frame(&input->spectrogram, input->samples, 0, input->discarded_levels);
    }
#else
    (void)forces_worst_case, (void)frame_count;
#endif
}

EA_INLINE int32_t max_int32(int32_t a, int32_t b)
{
    return a > b ? a : b;
}

/* Q8. The sum is of values made positive by 2^15. */
static int32_t compute_mean(const int16_t *values, int32_t min_value)
{
    uint32_t sum = 0;
    for (int32_t n = 0; n < ANC_INPUT_SIZE; n++) sum += (uint32_t)(max_int32(values[n], min_value) + 32768);
    return (int32_t)anc_integer_divide((uint64_t)sum << 8, ANC_INPUT_SIZE) - (1l << 23);
}

/* The RMS distance from normalizer->centre, Q8. The mean square is at most 2^46, and there are at most 2^16 values. */
static int32_t compute_deviation(const int16_t *values, const normalizer_t *normalizer)
{
    int64_t sum = 0;
    for (int32_t n = 0; n < ANC_INPUT_SIZE; n++) {
        const int32_t distance = 256 * max_int32(values[n], normalizer->min_value) - normalizer->centre;
        sum += (int64_t)distance * distance;
    }
    return (int32_t)anc_integer_compute_square_root(anc_integer_divide((uint64_t)sum, ANC_INPUT_SIZE));
}

/* A mode that divides gives a ratio in Q16. The others give a value in Q8. */
static normalizer_t compute_normalizer(const int16_t *values)
{
    int32_t low = INT16_MAX, high = INT16_MIN, divisor = 0;
    for (int32_t n = 0; n < ANC_INPUT_SIZE; n++) {
        if (values[n] < low) low = values[n];
        if (values[n] > high) high = values[n];
    }
    normalizer_t normalizer = {max_int32(low, high - ANC_INPUT_MAX_RANGE), 0, 1ul << RECIPROCAL_BITS};
    low = normalizer.min_value;
    switch (ANC_INPUT_NORMALIZATION) {
    case ANC_INPUT_NORMALIZE_MAX:
        normalizer.centre = 256 * high;
        return normalizer;
    case ANC_INPUT_NORMALIZE_PEAK:
        divisor = 256 * max_int32(high, -low);
        break;
    case ANC_INPUT_NORMALIZE_RANGE:
        divisor = 256 * (high - low);
        break;
    case ANC_INPUT_NORMALIZE_MINMAX:
        normalizer.centre = 256 * low;
        divisor = 256 * (high - low);
        break;
    case ANC_INPUT_NORMALIZE_RMS:
        divisor = compute_deviation(values, &normalizer);
        break;
    case ANC_INPUT_NORMALIZE_STANDARD:
        normalizer.centre = compute_mean(values, low);
        divisor = compute_deviation(values, &normalizer);
        break;
    default:
        return normalizer;
    }
    /* A divisor under one step of the values is silence. */
    divisor = max_int32(divisor, 257);
    normalizer.reciprocal = (uint32_t)anc_integer_divide(1ull << (RECIPROCAL_BITS + 16), (uint32_t)divisor);
    return normalizer;
}

void anc_input_compute_tensor(const anc_input_t *input, anc_input_element_t tensor[ANC_INPUT_SIZE])
{
    const normalizer_t normalizer = compute_normalizer(input->values);
    uint32_t frame = input->next_frame;
    for (int32_t column = 0; column < ANC_INPUT_FRAMES; column++) {
        const int16_t *const values = input->values + frame * ANC_INPUT_BANDS;
        for (int32_t band = 0; band < ANC_INPUT_BANDS; band++) {
            const int32_t value = max_int32(values[band], normalizer.min_value);
            const int32_t normalized =
                (int32_t)((int64_t)(256 * value - normalizer.centre) * normalizer.reciprocal >> RECIPROCAL_BITS);
            const int64_t scaled = (int64_t)normalized * anc_input_gains[band] + anc_input_biases[band];
            tensor[ANC_INPUT_IS_TIME_MAJOR ? column * ANC_INPUT_BANDS + band : band * ANC_INPUT_FRAMES + column] =
                (anc_input_element_t)ea_clamp(ea_narrow(scaled >> ANC_INPUT_GAIN_BITS), ANC_INPUT_MIN, ANC_INPUT_MAX);
        }
        frame = frame + 1 < ANC_INPUT_FRAMES ? frame + 1 : 0;
    }
}
