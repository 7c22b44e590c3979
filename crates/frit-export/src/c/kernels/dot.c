/* One output of a layer with weights. They are scaled so that no input can make its sum overflow. */
struct channel {
    int32_t bias;
    struct ratio ratio;
};

static int32_t dot(const int8_t *codes, int32_t zero, const int8_t *weights, int32_t count)
{
    int32_t sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum += (codes[i] - zero) * weights[i];
    return sum;
}
