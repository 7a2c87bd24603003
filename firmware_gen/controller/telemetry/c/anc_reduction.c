#include "anc_reduction.h"

#include "anc_arithmetic.h"
#if ANC_ADAPTS
#include "anc_speaker_paths.h"
#endif

/* The newest frame's weight, Q8, for a time constant of 0.5 s. */
#define FRACTION_WEIGHT (256 * ANC_JOB_PERIOD_SAMPLES / (ANC_SAMPLE_RATE_HZ / 2 + ANC_JOB_PERIOD_SAMPLES))
/* A frame's sum over bins at -63 dBFS. A lower reference may be the converter's own noise. */
#define MIN_REFERENCE_POWER make_real(1, 2 * ANC_FRAME_BITS - 23)
/* An octave with less than this fraction of the disturbance holds the window's leakage from the others. */
#define MIN_OCTAVE_BITS (-17)

typedef struct {
    anc_real_t error, coherent_disturbance, coherent_error;
} powers_t;

/* The first bin above an octave's upper edge, 44.19 * 2^octave Hz. */
static int get_end_bin(int octave)
{
    const int32_t half_bins = (int32_t)((707u * ANC_FRAME_SAMPLES / 8 << octave) / ANC_SAMPLE_RATE_HZ);
    return octave == ANC_OCTAVES - 1 ? ANC_BINS : (int)ea_clamp((half_bins + 1) / 2, 1, ANC_BINS);
}

/* The primary path's power gain to error microphone m at bin k. */
EA_INLINE anc_real_t get_primary_gain(const anc_reduction_input_t *input, int m, int k)
{
#if ANC_ADAPTS
    const anc_estimate_t *estimate = input->job->estimate;
    anc_complex_t primary;
    if (estimate->has_measurements || input->detector->is_calibrated) {
        primary = load_bin(estimate->residual[m][k]);
        for (int s = 0; s < ANC_SPEAKERS; s++) {
            const anc_complex_t secondary = anc_get_path(input->job, anc_get_speaker_path(s, m), k).response;
            primary = complex_subtract(primary, complex_multiply(secondary, load_bin(estimate->filter[s][k])));
        }
    } else {
        primary = anc_model_get_response(&estimate->model, input->parameters, anc_get_primary_path(m), k, NULL);
    }
    return get_power(primary);
#else
    return load_power(input->parameters->primary_gain[m][k]);
#endif
}

/* The factor on get_primary_gain in band b. */
static anc_real_t get_gain_correction(const anc_reduction_input_t *input, int m, int b)
{
#if ANC_ADAPTS
    /* Until a probe or a mute has told them apart, a stronger primary path is taken for a weaker loudspeaker. */
    const anc_estimate_t *estimate = input->job->estimate;
    (void)m, (void)b;
    if (estimate->has_measurements || input->detector->is_calibrated) return ONE;
    return divide(ONE, get_max(ONE, square(estimate->model.gains[ANC_PRIMARY][0])));
#else
    return divide(load_power(input->detector->disturbance_gain[m][b]),
                  load_power(input->parameters->disturbance_gain[m][b]));
#endif
}

/* The power at error microphone m that the reference causes without control, over bins within one band. */
static anc_real_t sum_disturbance(const anc_reduction_input_t *input, int m, int first, int end)
{
    anc_real_t sum = ZERO;
    for (int k = first; k < end; k++) {
        const anc_complex_t reference = load_bin(input->frame->reference.bins[k]);
        sum = add(sum, multiply(dot(reference, reference), get_primary_gain(input, m, k)));
    }
    return multiply(sum, get_gain_correction(input, m, first / ANC_BAND_BINS));
}

/* Adds bins within one band. */
static void add_bins(powers_t *powers, const anc_reduction_input_t *input, int m, int first, int end)
{
    const anc_analysis_t *analysis = input->analysis;
    const int b = first / ANC_BAND_BINS;
    const anc_real_t error = end - first == ANC_BAND_BINS
        ? load_power(analysis->band_powers[1 + m][b])
        : sum_bin_powers(input->frame->errors[m].bins + first, end - first);
    const bool is_all_coherent = input->is_muted || input->has_deviation || !analysis->is_informative;
    const anc_real_t fraction = is_all_coherent ? ONE : make_real(analysis->coherent_fractions[m][b], -6);
    powers->error = add(powers->error, error);
    powers->coherent_error = add(powers->coherent_error, multiply(error, fraction));
    powers->coherent_disturbance =
        add(powers->coherent_disturbance, input->is_muted ? error : sum_disturbance(input, m, first, end));
}

/* Updates the `mean` fraction of the error that is not coherent with the reference. */
static void update_fraction(int16_t *mean, const powers_t *powers, int32_t weight)
{
    const anc_real_t fraction = divide(subtract(powers->error, powers->coherent_error), powers->error);
    const int32_t value = ea_usat(convert_to_fixed(fraction, 12), 14);
    *mean = (int16_t)(*mean + (((value - *mean) * weight + 128) >> 8));
}

static void add_frame(anc_reduction_means_t *means, const anc_reduction_input_t *input)
{
    anc_octave_powers_t *stored = &means->window[means->newest_index];
    /* The detector measures coherence only in an informative frame. */
    const int32_t weight = !input->analysis->is_informative ? 0 : means->has_fractions ? FRACTION_WEIGHT : 256;
    powers_t total = {ZERO, ZERO, ZERO};
    /* Bin 0 holds the microphones' DC. */
    for (int octave = 0, k = 1; octave < ANC_OCTAVES; octave++) {
        powers_t powers = {ZERO, ZERO, ZERO};
        for (const int octave_end = get_end_bin(octave); k < octave_end;) {
            const int band_end = (k | (ANC_BAND_BINS - 1)) + 1, end = band_end < octave_end ? band_end : octave_end;
            ea_yield(input->yield_callback);
            for (int m = 0; m < ANC_ERROR_MICS; m++) add_bins(&powers, input, m, k, end);
            k = end;
        }
        total.error = add(total.error, powers.error);
        total.coherent_error = add(total.coherent_error, powers.coherent_error);
        stored->errors[octave] = store_power(powers.error);
        stored->disturbances[octave] = store_power(powers.coherent_disturbance);
        update_fraction(&means->incoherent_fractions[octave], &powers, weight);
    }
    stored->reference = store_power(input->analysis->reference);
    update_fraction(&means->incoherent_fractions[ANC_OCTAVES], &total, weight);
    if (weight) means->has_fractions = true;
}

static int32_t compute_ratio_level(anc_real_t numerator, anc_real_t denominator)
{
    return ea_clamp(convert_to_level(numerator) - convert_to_level(denominator), -30 * 256, 30 * 256);
}

static void compute_reduction(const anc_reduction_means_t *means, anc_reduction_t *reduction)
{
    anc_real_t reference = ZERO, total_disturbance = ZERO;
    for (int job = 0; job < ANC_REDUCTION_JOBS; job++) {
        reference = add(reference, load_power(means->window[job].reference));
        for (int octave = 0; octave < ANC_OCTAVES; octave++) {
            total_disturbance = add(total_disturbance, load_power(means->window[job].disturbances[octave]));
        }
    }
    for (int octave = 0; octave < ANC_OCTAVES; octave++) {
        anc_real_t error = ZERO, disturbance = ZERO;
        for (int job = 0; job < ANC_REDUCTION_JOBS; job++) {
            error = add(error, load_power(means->window[job].errors[octave]));
            disturbance = add(disturbance, load_power(means->window[job].disturbances[octave]));
        }
        const bool is_resolved = is_greater(add(disturbance, error), shift_real(total_disturbance, MIN_OCTAVE_BITS));
        const anc_real_t fraction = make_real(ea_usat(means->incoherent_fractions[octave], 12), -12);
        const int32_t level = compute_ratio_level(error, add(disturbance, multiply(error, fraction)));
        reduction->octave_centidb[octave] =
            (int16_t)(is_resolved ? anc_convert_level_to_centidb(level) : ANC_UNKNOWN_OCTAVE);
    }
    reduction->disturbance_level = (int16_t)compute_ratio_level(total_disturbance, reference);
    reduction->incoherent_fraction = (int16_t)(4 * ea_usat(means->incoherent_fractions[ANC_OCTAVES], 12));
}

bool anc_reduction_update(anc_reduction_means_t *means, const anc_reduction_input_t *input, anc_reduction_t *reduction)
{
    if (means->is_muted != input->is_muted) ea_clear(means, sizeof *means);
    means->is_muted = input->is_muted;
    means->newest_index = (uint8_t)((means->newest_index + 1) % ANC_REDUCTION_JOBS);
    ea_clear(&means->window[means->newest_index], sizeof means->window[0]);
    if (!is_greater(input->analysis->reference, MIN_REFERENCE_POWER)) return false;
    add_frame(means, input);
    compute_reduction(means, reduction);
    return true;
}
