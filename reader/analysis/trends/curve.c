#include "reader/analysis/trends/curve.h"

#include <math.h>

size_t count_before_shutdown(const struct samples *samples)
{
    size_t last = samples->count - 1, top = last;
    while (top > 0 && samples->bytes[top - 1] >= samples->bytes[top] &&
           (last - top < 3 || samples->times_us[top - 1] >= samples->times_us[last] / 20 * 17))
        top--;
    // Noise falls as steeply, but not much lower than it has lately been.
    uint64_t lowest = UINT64_MAX;
    for (size_t i = top - top / 4; i <= top; i++)
        lowest = MINIMUM(lowest, samples->bytes[i]);
    bool collapses = samples->bytes[last] < samples->bytes[top] / 2 && samples->bytes[last] <= lowest / 4 * 3;
    return 1 + (collapses ? top : last);
}

static int compare_values(const void *a, const void *b)
{
    return COMPARE(*(const double *)a, *(const double *)b);
}

void sort_values(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_values);
}

double quantile(double *values, size_t count, double share)
{
    sort_values(values, count);
    return values[(size_t)(share * (double)(count - 1))];
}

double value_at(const struct points *curve, double seconds)
{
    struct span step = {0, 1};
    while (step.last + 1 < curve->count && curve->seconds[step.last] < seconds)
        step.first = step.last++;
    double share = (seconds - curve->seconds[step.first]) / length_of(curve, step);
    return curve->bytes[step.first] + rise_of(curve, step) * MINIMUM(MAXIMUM(share, 0), 1);
}

struct span deepest_fall(const struct points *curve, struct span span)
{
    struct span deepest = {span.first, span.first};
    for (size_t i = span.first, high = i; i <= span.last; i++) {
        high = curve->bytes[i] >= curve->bytes[high] ? i : high;
        if (rise_of(curve, (struct span){high, i}) < rise_of(curve, deepest))
            deepest = (struct span){high, i};
    }
    return deepest;
}

struct line fit_line(const struct points *curve, struct span span)
{
    double count = (double)(span.last - span.first + 1), product = 0;
    struct line line = {.spread = 1e-12};
    for (size_t i = span.first; i <= span.last; i++) {
        line.mean_s += curve->seconds[i] / count;
        line.mean_bytes += curve->bytes[i] / count;
    }
    for (size_t i = span.first; i <= span.last; i++) {
        line.spread += pow(curve->seconds[i] - line.mean_s, 2);
        product += (curve->seconds[i] - line.mean_s) * (curve->bytes[i] - line.mean_bytes);
    }
    line.slope = product / line.spread;
    double squares = 1e-12, neighbours = 0, previous = 0;
    for (size_t i = span.first; i <= span.last; i++) {
        double residual = residual_at(curve, &line, i);
        squares += residual * residual;
        neighbours += residual * previous;
        previous = residual;
    }
    line.variance = squares / MAXIMUM(count - 2, 1);
    line.correlation = neighbours / squares;
    return line;
}
