/* One EM pass of a two-state, zero-mean, scale-tied hidden Markov forest in scalar C: float64, one thread,
   one exp and one log per node, and no allocation.

   Levels are contiguous, coarse to fine, and siblings are adjacent. `belief`, `message` and `posterior` are
   scratch buffers of two values per node. transitions[level][parent][child] and variances[level][state] are
   updated in place; both rows of transitions[0] hold the root distribution. Returns the log-likelihood of the
   parameters before the update. */
#include <math.h>
#include <stddef.h>

static double run_em_pass(const double *w, ptrdiff_t root_count, int level_count, int fan_out,
                          double (*transitions)[2][2], double (*variances)[2], double (*belief)[2],
                          double (*message)[2], double (*posterior)[2])
{
    ptrdiff_t offsets[64] = {0}, size = root_count;
    for (int level = 0; level < level_count; level++, size *= fan_out)
        offsets[level + 1] = offsets[level] + size;

    double log_likelihood = 0;
    for (int level = level_count - 1; level >= 0; level--) {
        const double *v = variances[level];
        const double c0 = -0.5 * log(2 * M_PI * v[0]), c1 = -0.5 * log(2 * M_PI * v[1]);
        const double p0 = -0.5 / v[0], p1 = -0.5 / v[1];
        const double a00 = transitions[level][0][0], a01 = transitions[level][0][1];
        const double a10 = transitions[level][1][0], a11 = transitions[level][1][1];
        const int child_count = level + 1 < level_count ? fan_out : 0;
        ptrdiff_t child = offsets[level + 1];
        for (ptrdiff_t i = offsets[level]; i < offsets[level + 1]; i++) {
            const double square = w[i] * w[i], l0 = c0 + p0 * square, l1 = c1 + p1 * square;
            const double min_ratio = exp(-fabs(l1 - l0));
            double b0 = l0 > l1 ? 1 : min_ratio, b1 = l0 > l1 ? min_ratio : 1;
            for (int c = 0; c < child_count; c++, child++) {
                b0 *= message[child][0];
                b1 *= message[child][1];
            }
            const double sum = level ? b0 + b1 : a00 * b0 + a01 * b1, scale = 1 / sum;
            log_likelihood += (l0 > l1 ? l0 : l1) + log(sum);
            belief[i][0] = b0 *= scale;
            belief[i][1] = b1 *= scale;
            message[i][0] = a00 * b0 + a01 * b1;
            message[i][1] = a10 * b0 + a11 * b1;
        }
    }

    for (int level = 0; level < level_count; level++) {
        const double a00 = transitions[level][0][0], a01 = transitions[level][0][1];
        const double a10 = transitions[level][1][0], a11 = transitions[level][1][1];
        double n00 = 0, n01 = 0, n10 = 0, n11 = 0, energy0 = 0, energy1 = 0;
        ptrdiff_t i = offsets[level], parent = level ? offsets[level - 1] : 0;
        for (; i < offsets[level + 1]; parent++) {
            const double g0 = level ? posterior[parent][0] : 0.5, g1 = level ? posterior[parent][1] : 0.5;
            for (int c = 0; c < (level ? fan_out : 1); c++, i++) {
                const double r0 = g0 / message[i][0], r1 = g1 / message[i][1], square = w[i] * w[i];
                const double q00 = r0 * a00 * belief[i][0], q01 = r0 * a01 * belief[i][1];
                const double q10 = r1 * a10 * belief[i][0], q11 = r1 * a11 * belief[i][1];
                n00 += q00, n01 += q01, n10 += q10, n11 += q11;
                energy0 += (q00 + q10) * square;
                energy1 += (q01 + q11) * square;
                if (level + 1 < level_count)
                    posterior[i][0] = q00 + q10, posterior[i][1] = q01 + q11;
            }
        }
        transitions[level][0][0] = n00 / (n00 + n01), transitions[level][0][1] = n01 / (n00 + n01);
        transitions[level][1][0] = n10 / (n10 + n11), transitions[level][1][1] = n11 / (n10 + n11);
        variances[level][0] = energy0 / (n00 + n10), variances[level][1] = energy1 / (n01 + n11);
    }
    return log_likelihood;
}

/* Runs `pass_count` passes in one call, to avoid Python overhead. Adds each log-likelihood to `history`. */
void run_em_passes(const double *w, ptrdiff_t root_count, int level_count, int fan_out,
                   double (*transitions)[2][2], double (*variances)[2], double (*belief)[2],
                   double (*message)[2], double (*posterior)[2], int pass_count, double *history)
{
    for (int pass = 0; pass < pass_count; pass++)
        history[pass] += run_em_pass(w, root_count, level_count, fan_out, transitions, variances, belief,
                                     message, posterior);
}
