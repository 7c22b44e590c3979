/* The first place of the greatest score along the middle axis of [outer][length][inner]. */
static void argmax(const int8_t *scores, int32_t outer, int32_t length, int32_t inner, int32_t *out)
{
    for (int32_t i = 0; i < outer; i++, scores += length * inner) {
        for (int32_t j = 0; j < inner; j++) {
            int32_t best = 0;
            for (int32_t k = 1; k < length; k++)
                best = scores[k * inner + j] > scores[best * inner + j] ? k : best;
            *out++ = best;
        }
    }
}
