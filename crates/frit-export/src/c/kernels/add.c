/* The sum of two tensors, whose weights bring them to one scale. */
struct add {
    int32_t count, zeros[2], weights[2];
    struct ratio ratio;
    struct range range;
};

static void add(const struct add *layer, const int8_t *a, const int8_t *b, int8_t *out)
{
    for (int32_t i = 0; i < layer->count; i++) {
        const int32_t sum = (a[i] - layer->zeros[0]) * layer->weights[0] + (b[i] - layer->zeros[1]) * layer->weights[1];
        out[i] = requantize(sum, &layer->ratio, &layer->range);
    }
}
