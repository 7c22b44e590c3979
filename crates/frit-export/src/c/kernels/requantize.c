/* The number multiplier / 2^shift. */
struct ratio {
    int16_t multiplier;
    uint8_t shift;
};

/* The code of zero in a layer's result, and the codes at which it is clipped. */
struct range {
    int32_t zero, low, high;
};

/* The code nearest to sum * ratio, with halves away from zero. No negative number is shifted. */
static int8_t requantize(int32_t sum, const struct ratio *ratio, const struct range *range)
{
    const int64_t product = (int64_t)sum * ratio->multiplier;
    const int64_t doubled = (2 * (product < 0 ? -product : product)) >> ratio->shift;
    const int32_t steps = doubled < 512 ? ((int32_t)doubled + 1) >> 1 : 256;
    const int32_t code = range->zero + (product < 0 ? -steps : steps);
    return (int8_t)(code < range->low ? range->low : code > range->high ? range->high : code);
}
