/* Rows times a matrix, which is also a pointwise convolution. */
struct dense {
    int32_t rows, inputs, outputs, input_zero;
    struct range range;
    const int8_t *weights; /* [outputs][inputs] */
    const struct channel *channels;
};

static void dense(const struct dense *layer, const int8_t *in, int8_t *out)
{
    for (int32_t row = 0; row < layer->rows; row++, in += layer->inputs) {
        for (int32_t output = 0; output < layer->outputs; output++) {
            const struct channel *channel = &layer->channels[output];
            const int32_t sum = dot(in, layer->input_zero, layer->weights + output * layer->inputs, layer->inputs);
            *out++ = requantize(channel->bias + sum, &channel->ratio, &layer->range);
        }
    }
}
