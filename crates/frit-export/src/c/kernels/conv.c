/* A convolution in groups, which is depthwise if each has one input. Only the greatest result in each window of
 * the pool is stored. */
struct conv {
    struct axis y, x, pool_y, pool_x;
    int32_t groups, group_inputs, group_outputs, input_zero;
    struct range range;
    const int8_t *weights; /* [outputs][y.taps][x.taps][group_inputs] */
    const struct channel *channels;
};

/* One output at one place. `in` points at the first channel of its group. */
static int32_t convolve(const struct conv *layer, const int8_t *in, int32_t output, int32_t y, int32_t x)
{
    const int32_t count = layer->group_inputs, pixel = layer->groups * count;
    const int8_t *weights = layer->weights + output * layer->y.taps * layer->x.taps * count;
    int32_t sum = layer->channels[output].bias;
    for (int32_t i = 0; i < layer->y.taps; i++) {
        for (int32_t j = 0; j < layer->x.taps; j++, weights += count) {
            const int32_t row = entry(&layer->y, y, i), column = entry(&layer->x, x, j);
            if (row >= 0 && column >= 0)
                sum += dot(in + (row * layer->x.length + column) * pixel, layer->input_zero, weights, count);
        }
    }
    return sum;
}

static int8_t pooled(const struct conv *layer, const int8_t *in, int32_t output, int32_t y, int32_t x)
{
    int32_t greatest = INT32_MIN;
    for (int32_t i = 0; i < layer->pool_y.taps; i++) {
        for (int32_t j = 0; j < layer->pool_x.taps; j++) {
            const int32_t row = entry(&layer->pool_y, y, i), column = entry(&layer->pool_x, x, j);
            const int32_t sum = row >= 0 && column >= 0 ? convolve(layer, in, output, row, column) : INT32_MIN;
            greatest = sum > greatest ? sum : greatest;
        }
    }
    return requantize(greatest, &layer->channels[output].ratio, &layer->range);
}

static void conv(const struct conv *layer, const int8_t *in, int8_t *out)
{
    for (int32_t y = 0; y < layer->pool_y.places; y++)
        for (int32_t x = 0; x < layer->pool_x.places; x++)
            for (int32_t group = 0, output = 0; group < layer->groups; group++)
                for (int32_t i = 0; i < layer->group_outputs; i++)
                    *out++ = pooled(layer, in + group * layer->group_inputs, output++, y, x);
}
