#include "anc_fit.h"

#include "anc_arithmetic.h"
#include "anc_speaker_paths.h"

/* Each class has a delay in samples and a relative gain. The time scale is last, so its pivot is 1 / its variance. */
#define DELAY(path_class) (2 * (int)(path_class))
#define GAIN(path_class) (2 * (int)(path_class) + 1)
#define TIME_SCALE (2 * ANC_PATH_CLASSES)
#define PARAMETER_COUNT (TIME_SCALE + 1)
#define CLASS_MASK(path_class) (3u << DELAY(path_class) | 1u << TIME_SCALE)

#define FITTED_BANDS (ANC_BANDS / 2)
#define MAX_DELAY (64 << 16)

/* The upper triangle of the normal equations, with their right-hand side and then the squared error as a last
 * column. */
typedef struct {
    anc_real_t sums[PARAMETER_COUNT + 1][PARAMETER_COUNT + 1];
} equations_t;

/* The derivatives of one observation by each parameter, and then its error. */
typedef anc_complex_t row_t[PARAMETER_COUNT + 1];

static void clear_equations(equations_t *equations)
{
    for (int i = 0; i <= PARAMETER_COUNT; i++) {
        for (int j = i; j <= PARAMETER_COUNT; j++) equations->sums[i][j] = ZERO;
    }
}

static void clear_row(row_t row)
{
    for (int i = 0; i <= PARAMETER_COUNT; i++) row[i] = COMPLEX_ZERO;
}

/* Adds the derivatives of the path's model, times `factor` unless that is NULL, to the row. Returns that product. */
static anc_complex_t add_path(const anc_job_t *job, int path, int k, const anc_complex_t *factor, row_t row)
{
    anc_complex_t slope, response = anc_model_get_response(&job->estimate->model, job->parameters, path, k, &slope);
    if (factor) response = complex_multiply(response, *factor), slope = complex_multiply(slope, *factor);
    row[TIME_SCALE] = complex_add(row[TIME_SCALE], slope);
    anc_complex_t *gain = &row[GAIN(anc_get_path_class(path))];
    *gain = complex_add(*gain, response);
    return response;
}

/* Completes the row's derivatives by the delays, and adds it. `mask` has a bit for each parameter that it depends
 * on. */
static void add_row(equations_t *equations, row_t row, int k, uint32_t mask, anc_real_t weight)
{
    const anc_real_t frequency = multiply(make_real(2 * k + 1, -ANC_FRAME_BITS), FRACTION(355, 113));
    int indices[PARAMETER_COUNT + 1], count = 0;
    for (int i = 0; i < PARAMETER_COUNT; i++) {
        if (!(mask >> i & 1)) continue;
        indices[count++] = i;
        if (i % 2 || i == TIME_SCALE) continue;
        const anc_complex_t rotated = {row[i + 1].im, ~row[i + 1].re, row[i + 1].exponent};
        row[i] = scale(rotated, frequency);
    }
    indices[count++] = PARAMETER_COUNT;
    for (int i = 0; i < count; i++) {
        const anc_complex_t weighted = scale(row[indices[i]], weight);
        anc_real_t *sums = equations->sums[indices[i]];
        for (int j = i; j < count; j++) sums[indices[j]] = add(sums[indices[j]], dot(weighted, row[indices[j]]));
    }
}

/* A band that the model does not explain counts for little, which also makes the fit converge from low frequencies up.
 * Neighbouring bins and successive frames are correlated, so that a fifth of the nominal information is left. */
static void merge_band(equations_t *total, const equations_t *band)
{
    const anc_real_t mean_error = shift_real(band->sums[PARAMETER_COUNT][PARAMETER_COUNT], -ANC_BAND_BITS);
    const anc_real_t weight = divide(FRACTION(1, 5), add(ONE, mean_error));
    for (int i = 0; i < PARAMETER_COUNT; i++) {
        for (int j = i; j <= PARAMETER_COUNT; j++) {
            total->sums[i][j] = add(total->sums[i][j], multiply(band->sums[i][j], weight));
        }
    }
}

/* R = P + S W - P W (F - canceller), to first order in the canceller's error. */
static void observe_residual(const anc_job_t *job, int m, int b, uint32_t mask, equations_t *band)
{
    const anc_estimate_t *estimate = job->estimate;
    const anc_real_t min_variance = shift_real(load_power(job->disturbance_gain[m][b]), -10);
    for (int k = b * ANC_BAND_BINS; k < (b + 1) * ANC_BAND_BINS; k++) {
        if (k % 4 == 0) ea_yield(job->yield_callback);
        row_t row;
        clear_row(row);
        const anc_complex_t primary = add_path(job, anc_get_primary_path(m), k, NULL, row);
        anc_complex_t error = complex_subtract(load_bin(estimate->residual[m][k]), primary);
        for (int s = 0; s < ANC_SPEAKERS; s++) {
            if (!estimate->filter[s][k]) continue;
            const anc_complex_t filter = load_bin(estimate->filter[s][k]);
            error = complex_subtract(error, add_path(job, anc_get_speaker_path(s, m), k, &filter, row));
#if ANC_CANCELS_FEEDBACK
            const anc_complex_t factor = complex_negate(complex_multiply(primary, filter));
            add_path(job, anc_get_feedback_path(s), k, &factor, row);
#endif
        }
        row[PARAMETER_COUNT] = error;
        if (estimate->reference_spectrum[k] < estimate->leakage[b]) continue;
        add_row(band, row, k, mask, divide(ONE, add(load_power(estimate->residual_variance[m][k]), min_variance)));
    }
}

static void observe_measurement(const anc_job_t *job, int path, int b, equations_t *band)
{
    const anc_measurement_t *measurement = anc_get_measurement(job, path);
    ea_yield(job->yield_callback);
    for (int k = b * ANC_BAND_BINS; k < (b + 1) * ANC_BAND_BINS; k++) {
        row_t row;
        clear_row(row);
        add_path(job, path, k, NULL, row);
        row[PARAMETER_COUNT] = load_bin(measurement->deviation[k]);
        add_row(band, row, k, CLASS_MASK(anc_get_path_class(path)), load_power(measurement->information[k]));
    }
}

/* Gaussian elimination. The equations are positive definite. */
static void solve_equations(equations_t *equations, anc_real_t step[PARAMETER_COUNT])
{
    anc_real_t(*sums)[PARAMETER_COUNT + 1] = equations->sums;
    for (int i = 0; i < PARAMETER_COUNT; i++) {
        for (int j = i + 1; j < PARAMETER_COUNT; j++) {
            const anc_real_t factor = divide(sums[i][j], sums[i][i]);
            for (int c = j; c <= PARAMETER_COUNT; c++) sums[j][c] = subtract(sums[j][c], multiply(factor, sums[i][c]));
        }
    }
    for (int i = PARAMETER_COUNT - 1; i >= 0; i--) {
        anc_real_t sum = sums[i][PARAMETER_COUNT];
        for (int j = i + 1; j < PARAMETER_COUNT; j++) sum = subtract(sum, multiply(sums[i][j], step[j]));
        step[i] = divide(sum, sums[i][i]);
    }
}

static void apply_step(anc_model_t *model, const anc_real_t step[PARAMETER_COUNT])
{
    const int32_t change = convert_to_fixed(clamp_magnitude(step[TIME_SCALE], FRACTION(1, 100)), 24);
    model->time_scale = ea_clamp(model->time_scale + change, ANC_TIME_SCALE_ONE - ANC_MAX_TIME_SCALE_CHANGE,
                                 ANC_TIME_SCALE_ONE + ANC_MAX_TIME_SCALE_CHANGE);
    for (int c = 0; c < ANC_PATH_CLASSES; c++) {
        const int32_t delay = model->delays[c] + convert_to_fixed(clamp_magnitude(step[DELAY(c)], FRACTION(2, 1)), 16);
        const anc_real_t relative_gain = clamp_magnitude(step[GAIN(c)], FRACTION(3, 10));
        model->delays[c] = ea_clamp(delay, -MAX_DELAY, MAX_DELAY);
        for (anc_real_t *gain = model->gains[c]; gain < model->gains[c] + ANC_SPEAKERS; gain++) {
            const anc_real_t next = add(*gain, multiply(*gain, relative_gain)), magnitude = get_absolute(next);
            if (is_greater(magnitude, FRACTION(1, 32)) && is_greater(FRACTION(16, 1), magnitude)) *gain = next;
        }
    }
}

bool anc_fit_refine(const anc_job_t *job, anc_fit_options_t options)
{
    /* The damping: 1 / the variance of a step. */
    static const int32_t prior_information[PARAMETER_COUNT] = {1, 100, 1, 100, 4, 400, 100000};
    equations_t total, band;
    clear_equations(&total);
    for (int i = 0; i < PARAMETER_COUNT; i++) total.sums[i][i] = make_real(prior_information[i], 0);
    if (ANC_CANCELS_FEEDBACK && options.has_probe && job->estimate->is_muted) {
        /* The search's gain of F may be far off. */
        const anc_model_t *model = &job->estimate->model;
        const anc_real_t ratio = divide(anc_model_predict_feedback_gain(model, 0), model->gains[ANC_FEEDBACK][0]);
        anc_real_t *sums = total.sums[GAIN(ANC_FEEDBACK)];
        sums[GAIN(ANC_FEEDBACK)] = FRACTION(20, 1);
        sums[PARAMETER_COUNT] = multiply(clamp_magnitude(subtract(ratio, ONE), ONE), FRACTION(4, 1));
    }
    if (options.has_thermometer) total.sums[TIME_SCALE][TIME_SCALE] = make_real(1, 80);

    /* Without a probe, a change of S cannot be told from the opposite change of P. */
    /* A predictor's residual is too uneven in frequency to show a gain or a delay through the window. */
    const bool fits_primary = job->parameters->is_causal || job->estimate->is_muted;
    const uint32_t mask = (fits_primary ? CLASS_MASK(ANC_PRIMARY) : 1u << TIME_SCALE) |
                          (options.has_probe ? CLASS_MASK(ANC_SECONDARY) : 0) |
                          (ANC_CANCELS_FEEDBACK ? CLASS_MASK(ANC_FEEDBACK) : 0);
    for (int path = 0; path < (options.has_probe ? ANC_PATHS : ANC_ERROR_MICS); path++) {
        for (int b = 0; b < FITTED_BANDS; b++) {
            clear_equations(&band);
            if (path < ANC_ERROR_MICS) observe_residual(job, path, b, mask, &band);
            else observe_measurement(job, path, b, &band);
            merge_band(&total, &band);
        }
    }
    anc_real_t step[PARAMETER_COUNT];
    solve_equations(&total, step);
    /* A tone or a narrow band says too little about the parameters, and the window biases what it does say. */
    const anc_real_t information = total.sums[TIME_SCALE][TIME_SCALE];
    if (!job->estimate->is_muted && !options.has_probe && is_greater(make_real(800 * 800, 0), information)) {
        return false;
    }
    const anc_model_t previous = job->estimate->model;
    apply_step(&job->estimate->model, step);
    if (options.has_probe) anc_speaker_paths_rebase(job, &previous);
    return is_greater(information, make_real(2500 * 2500, 0)) &&
           is_greater(FRACTION(1, 3000), get_absolute(step[TIME_SCALE]));
}
