/* The maximum or the sum of each window, times a ratio. An average that leaves out the padding has a ratio for
 * each place, and a ratio_step of 1. */
struct pool {
    struct axis y, x;
    int32_t channels, is_max, input_zero, ratio_step;
    struct range range;
    const struct ratio *ratios;
};

/* One window. `in` points at its channel. */
static int32_t reduce(const struct pool *layer, const int8_t *in, int32_t y, int32_t x)
{
    int32_t result = layer->is_max ? INT32_MIN : 0;
    for (int32_t i = 0; i < layer->y.taps; i++) {
        for (int32_t j = 0; j < layer->x.taps; j++) {
            const int32_t row = entry(&layer->y, y, i), column = entry(&layer->x, x, j);
            if (row >= 0 && column >= 0) {
                const int32_t value = in[(row * layer->x.length + column) * layer->channels] - layer->input_zero;
                result = !layer->is_max ? result + value : value > result ? value : result;
            }
        }
    }
    return result;
}

static void pool(const struct pool *layer, const int8_t *in, int8_t *out)
{
    const struct ratio *ratio = layer->ratios;
    for (int32_t y = 0; y < layer->y.places; y++)
        for (int32_t x = 0; x < layer->x.places; x++, ratio += layer->ratio_step)
            for (int32_t channel = 0; channel < layer->channels; channel++)
                *out++ = requantize(reduce(layer, in + channel, y, x), ratio, &layer->range);
}
