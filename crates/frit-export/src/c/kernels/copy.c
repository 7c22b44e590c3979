/* A copy with the axes in another order. Unsigned bytes become codes that are 128 less. */
struct copy {
    int32_t sizes[3], strides[3], is_signed;
};

static void copy(const struct copy *layer, const void *in, int8_t *out)
{
    const uint8_t *bytes = (const uint8_t *)in;
    const int flip = layer->is_signed ? 0x80 : 0;
    for (int32_t i = 0; i < layer->sizes[0]; i++) {
        for (int32_t j = 0; j < layer->sizes[1]; j++) {
            const uint8_t *row = bytes + i * layer->strides[0] + j * layer->strides[1];
            for (int32_t k = 0; k < layer->sizes[2]; k++)
                *out++ = (int8_t)((row[k * layer->strides[2]] ^ flip) - 128);
        }
    }
}
