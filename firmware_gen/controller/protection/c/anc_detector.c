#include "anc_detector.h"

#include "anc_arithmetic.h"

/* A frame's sum over bins, for a signal whose RMS is 2^bits of full scale. */
#define FRAME_POWER(bits) make_real(1, 2 * ((bits) + ANC_FRAME_BITS - 1))
/* -63 dBFS: twice the noise of a 12-bit converter, which no error microphone hears. */
#define MIN_REFERENCE_POWER shift_real(FRAME_POWER(-10), -1)
/* Half of a 16-bit step. A working microphone reads a lower residual as zeros. */
#define MIN_RESIDUAL_POWER FRAME_POWER(-16)
#define SILENT_ERROR_FRAMES 3
#define SILENT_REFERENCE_FRAMES 6
#define NEW_FILTER_FRAMES 3

void anc_detector_init(anc_detector_t *detector, const anc_parameters_t *parameters)
{
    for (int m = 0; m < ANC_ERROR_MICS; m++) {
        for (int b = 0; b < ANC_BANDS; b++) {
            ((volatile anc_power_t *)detector->disturbance_gain[m])[b] = parameters->disturbance_gain[m][b];
            ((volatile anc_power_t *)detector->residual_gain[m])[b] = parameters->residual_gain[m][b];
        }
    }
    detector->mean_reference = ZERO;
    detector->known_disturbance = FRAME_POWER(-7);
    detector->is_calibrated = false;
    detector->silent_reference_count = detector->filter_index = detector->new_filter_frames = 0;
    anc_detector_restart(detector);
}

void anc_detector_set_filter(anc_detector_t *detector, int filter_index)
{
    if (filter_index != detector->filter_index) detector->new_filter_frames = filter_index ? NEW_FILTER_FRAMES : 0;
    detector->filter_index = filter_index;
}

void anc_detector_restart(anc_detector_t *detector)
{
    ea_clear(detector->phases, sizeof detector->phases);
    for (int m = 0; m < ANC_ERROR_MICS; m++) {
        anc_coherence_reset(&detector->coherence[m]);
        detector->error_sum[m] = ZERO;
        detector->silent_error_count[m] = 0;
    }
    detector->reference_sum = detector->limit_sum = ZERO;
    detector->frame_count = detector->louder_count = 0;
}

static EA_NOINLINE anc_real_t sum_band(const anc_bin_t *bins) { return sum_bin_powers(bins, ANC_BAND_BINS); }

static void measure_powers(const anc_detector_t *detector, const anc_frame_t *frame, anc_analysis_t *analysis,
                           const ea_yield_callback_t *yield_callback)
{
    anc_power_t (*powers)[ANC_BANDS] = analysis->band_powers;
    int strongest_band = 0;
    analysis->reference = analysis->error = analysis->disturbance = ZERO;
    for (int b = 0; b < ANC_BANDS; b++) {
        ea_yield(yield_callback);
        const anc_real_t reference = sum_band(frame->reference.bins + b * ANC_BAND_BINS);
        powers[0][b] = store_power(reference);
        if (powers[0][b] > powers[0][strongest_band]) strongest_band = b;
        analysis->reference = add(analysis->reference, reference);
        for (int m = 0; m < ANC_ERROR_MICS; m++) {
            const anc_real_t error = sum_band(frame->errors[m].bins + b * ANC_BAND_BINS);
            powers[1 + m][b] = store_power(error);
            analysis->error = add(analysis->error, error);
            analysis->disturbance =
                add(analysis->disturbance, multiply(reference, load_power(detector->disturbance_gain[m][b])));
        }
    }
    anc_real_t peak = ZERO;
    for (int k = 0; k < ANC_BAND_BINS; k++) {
        peak = get_max(peak, get_power(load_bin(frame->reference.bins[strongest_band * ANC_BAND_BINS + k])));
    }
    /* A tone's power is at most 2.1 times that of its strongest bin. */
    analysis->broadband_reference = clamp_negative(subtract(analysis->reference, multiply(peak, FRACTION(5, 2))));
}

static void accumulate(anc_real_t *sum, anc_real_t value) { *sum = add(multiply(*sum, ANC_COHERENCE_MEMORY), value); }

static void update_gain(anc_power_t *gain, anc_real_t output, anc_real_t input, anc_real_t weight)
{
    if (input.exponent > ZERO_EXPONENT) *gain = store_power(approach(load_power(*gain), divide(output, input), weight));
}

static void analyze_error_mic(anc_detector_t *detector, int m, const anc_frame_t *frame, anc_analysis_t *analysis,
                              bool is_muted, const ea_yield_callback_t *yield_callback)
{
    anc_power_t (*powers)[ANC_BANDS] = analysis->band_powers;
    anc_coherence_t *coherence = &detector->coherence[m];
    anc_real_t error_total = ZERO, disturbance_total = ZERO, expected_total = ZERO, missing_total = ZERO;
    int missing_band_count = 0;
    anc_coherence_forget(coherence);
    for (int b = 0; b < ANC_BANDS; b++) {
        ea_yield(yield_callback);
        const int first = b * ANC_BAND_BINS;
        const anc_real_t reference = load_power(powers[0][b]), error = load_power(powers[1 + m][b]);
        const anc_real_t disturbance = multiply(reference, load_power(detector->disturbance_gain[m][b]));
        const anc_real_t expected = multiply(reference, load_power(detector->residual_gain[m][b]));
        const anc_real_t coherent = anc_coherence_add_band(coherence, frame->errors[m].bins + first,
            frame->reference.bins + first, detector->phases[m] + first, load_power(detector->disturbance_gain[m][b]),
            reference);
        /* Leakage through the window hides about a fifth of the coherent power. */
        const int32_t fraction = ea_clamp(convert_to_fixed(divide(coherent, error), 6), -64, 64) * 5 / 4;
        analysis->coherent_fractions[m][b] = (int8_t)(detector->frame_count && fraction < 64 ? fraction : 64);
        if (is_muted && is_greater(coherent, multiply(error, FRACTION(3, 5)))) {
            const anc_real_t measured = get_min(multiply(coherent, FRACTION(5, 4)), error);
            update_gain(&detector->disturbance_gain[m][b], measured, reference, FRACTION(2, 3));
        }
        error_total = add(error_total, error);
        disturbance_total = add(disturbance_total, disturbance);
        expected_total = add(expected_total, expected);
        if (!is_greater(expected, multiply(error, FRACTION(6, 1)))) continue;
        missing_total = add(missing_total, expected);
        missing_band_count++;
    }
    accumulate(&detector->error_sum[m], error_total);
    if (detector->frame_count == 0) {
        /* The first frame has no phases to compare with. */
        coherence->disturbance = detector->error_sum[m] = ZERO;
    }
    if (is_muted) return;

    const bool is_coherent = anc_coherence_exceeds(coherence, shift_real(detector->error_sum[m], -2), ONE) &&
                             is_greater(error_total, shift_real(coherence->power, -6));
    /* After boot, a fall in a few bands is more likely a tone that is cancelled better. */
    const bool is_starting = !detector->is_calibrated && detector->frame_count < 2 * SILENT_ERROR_FRAMES;
    const bool is_silent = is_greater(shift_real(missing_total, 1), expected_total) && !is_coherent &&
                           is_greater(disturbance_total, shift_real(error_total, 2)) &&
                           (is_starting || missing_band_count >= 4) && !detector->new_filter_frames &&
                           is_greater(expected_total, MIN_RESIDUAL_POWER);
    detector->silent_error_count[m] = is_silent ? detector->silent_error_count[m] + 1 : 0;
    for (int b = 0; b < ANC_BANDS && !is_silent; b++) {
        /* It follows the lower values, so that speech and the probe hardly raise it. */
        const anc_real_t reference = load_power(powers[0][b]);
        const anc_real_t gain = add(multiply(load_power(detector->residual_gain[m][b]), FRACTION(41, 40)),
                                    shift_real(load_power(detector->disturbance_gain[m][b]), -14));
        const anc_real_t error = get_min(load_power(powers[1 + m][b]), multiply(reference, gain));
        update_gain(&detector->residual_gain[m][b], error, reference,
                    detector->new_filter_frames ? ONE : FRACTION(1, 2));
    }
}

static anc_real_t get_louder_threshold(const anc_detector_t *detector)
{
    return multiply(detector->limit_sum, FRACTION(11, 10));
}

void anc_detector_analyze(anc_detector_t *detector, const anc_parameters_t *parameters, const anc_frame_t *frame,
                          bool is_muted, anc_analysis_t *analysis, const ea_yield_callback_t *yield_callback)
{
    measure_powers(detector, frame, analysis, yield_callback);

    const bool is_unexplained = is_greater(shift_real(detector->known_disturbance, -8), analysis->disturbance) &&
                                is_greater(analysis->error, shift_real(detector->known_disturbance, -2));
    if (!is_unexplained) detector->silent_reference_count = 0;
    else if (detector->silent_reference_count < SILENT_REFERENCE_FRAMES) detector->silent_reference_count++;

    analysis->is_informative = is_greater(analysis->reference, multiply(detector->mean_reference, FRACTION(1, 10))) &&
                               is_greater(analysis->disturbance, FRAME_POWER(-14)) &&
                               is_greater(analysis->reference, MIN_REFERENCE_POWER);
    detector->mean_reference = approach(detector->mean_reference, analysis->reference, FRACTION(1, 4));
    if (!analysis->is_informative) return;

    for (int m = 0; m < ANC_ERROR_MICS; m++) analyze_error_mic(detector, m, frame, analysis, is_muted, yield_callback);
    if (detector->new_filter_frames) detector->new_filter_frames--;
    if (detector->frame_count) {
        const int row = ANC_IS_FIXED_FILTER(detector->filter_index) ? (int)detector->filter_index : 0;
        anc_real_t limit = ZERO;
        for (int b = 0; b < ANC_BANDS; b++) {
            const anc_real_t reference = load_power(analysis->band_powers[0][b]);
            limit = add(limit, multiply(reference, load_power(parameters->residual_limit[row][b])));
        }
        accumulate(&detector->limit_sum, detector->is_calibrated ? analysis->disturbance : limit);
        accumulate(&detector->reference_sum, analysis->reference);
    }
    if (detector->frame_count < INT32_MAX) detector->frame_count++;

    const anc_coherence_t coherence = anc_detector_get_coherence(detector);
    const bool seems_louder = anc_coherence_exceeds(&coherence, get_louder_threshold(detector), FRACTION(2, 1));
    detector->louder_count = seems_louder && !is_muted ? detector->louder_count + 1 : 0;
    if (anc_coherence_exceeds(&coherence, ZERO, FRACTION(3, 1))) detector->known_disturbance = analysis->disturbance;
}

anc_coherence_t anc_detector_get_coherence(const anc_detector_t *detector)
{
    anc_coherence_t total;
    anc_coherence_reset(&total);
    for (int m = 0; m < ANC_ERROR_MICS; m++) {
        total.power = add(total.power, detector->coherence[m].power);
        total.variance = add(total.variance, detector->coherence[m].variance);
        total.disturbance = add(total.disturbance, detector->coherence[m].disturbance);
    }
    return total;
}

bool anc_detector_is_louder(const anc_detector_t *detector)
{
    const anc_coherence_t coherence = anc_detector_get_coherence(detector);
    /* Narrowband noise has few bins, so its evidence has to persist instead. */
    return anc_coherence_exceeds(&coherence, get_louder_threshold(detector), FRACTION(3, 1)) ||
           detector->louder_count >= 6;
}

bool anc_detector_suspects_error_mic(const anc_detector_t *detector)
{
    for (int m = 0; m < ANC_ERROR_MICS; m++) {
        if (detector->silent_error_count[m] >= SILENT_ERROR_FRAMES) return true;
    }
    return false;
}

bool anc_detector_is_reference_silent(const anc_detector_t *detector)
{
    return detector->silent_reference_count == SILENT_REFERENCE_FRAMES;
}

int anc_detector_find_failed_error_mic(const anc_detector_t *detector)
{
    for (int m = 0; m < ANC_ERROR_MICS; m++) {
        const anc_coherence_t *coherence = &detector->coherence[m];
        const anc_real_t error = detector->error_sum[m];
        if (is_greater(coherence->disturbance, shift_real(error, 2)) &&
            !anc_coherence_exceeds(coherence, shift_real(error, -4), FRACTION(2, 1))) return m;
    }
    return -1;
}

void anc_detector_calibrate(anc_detector_t *detector)
{
    detector->is_calibrated = true;
    ea_clear(detector->residual_gain, sizeof detector->residual_gain);
}
