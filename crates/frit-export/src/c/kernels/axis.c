/* How a window moves along one axis of an image. Images are channels-last. */
struct axis {
    int32_t length, places, taps, stride, dilation, before;
};

/* The entry that a tap meets at one of the window's places, or a negative number in the padding. */
static int32_t entry(const struct axis *axis, int32_t place, int32_t tap)
{
    const int32_t at = place * axis->stride + tap * axis->dilation - axis->before;
    return at < axis->length ? at : -1;
}
