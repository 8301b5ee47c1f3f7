/* Decodes an area, one row of MCUs at a time. It skips to each row's start, from a checkpoint if it has any. */
#include "decode.h"

#include <stdlib.h>
#include <string.h>

#ifdef HAVE_AVX2

/* Grey, or YCbCr at 4:4:4, 4:2:2 or 4:2:0. libjpeg does not smooth the chroma of very narrow pictures. */
static int is_usual(const Jpeg *jpeg) {
    const int across = jpeg->across[0], down = jpeg->down[0];
    for (int c = 0; c < jpeg->components; c++)
        if (!jpeg->steps[c]) return 0;
    return jpeg->components == 1 ||
           (jpeg->is_ycbcr && jpeg->blocks == across * down + 2 && across <= 2 && down <= across && jpeg->width > 8);
}

/* Everything lies in one allocation, after the decoder itself. */
static Decoder *new_decoder(const Jpeg *jpeg, int columns) {
    size_t pairs = ((size_t)columns * jpeg->across[0] + 1) / 2, stride = 16 * pairs + SPILL;
    size_t coefficients = 2 * pairs * PAIR * sizeof(int16_t), samples = 17 * stride;
    Decoder *decoder = malloc(sizeof *decoder + 3 * (coefficients + samples) + 4 * stride);
    if (!decoder) return NULL;
    uint8_t *next = memset(decoder + 1, 0, 3 * (coefficients + samples) + 4 * stride);
    for (int c = 0; c < jpeg->components; c++, next += coefficients + samples) {
        size_t own_pairs = ((size_t)columns * jpeg->across[c] + 1) / 2;
        decoder->planes[c] = (Plane){(int16_t *)next, next + coefficients + stride, own_pairs, stride};
    }
    decoder->sums = (uint16_t *)next, decoder->widened[0] = next + 2 * stride, decoder->widened[1] = next + 3 * stride;
    coefficients_prepare(jpeg, decoder);
    return decoder;
}

static int read_row(const Jpeg *jpeg, Decoder *decoder, Cursor *cursor, int first, int end) {
    for (int mcu = first, stop; mcu < end; mcu = stop) {
        stop = scan_run_end(jpeg, mcu, end);
        if (scan_enter(jpeg, cursor, mcu) < 0 || coefficients_read(jpeg, decoder, cursor, mcu - first, stop - mcu) < 0)
            return -1;
    }
    for (int c = 0; c < jpeg->components; c++) {
        const Plane *plane = decoder->planes + c;
        memcpy(plane->samples - plane->stride, plane->samples + (8 * jpeg->down[c] - 1) * plane->stride, plane->stride);
        for (size_t row = 0; row < (size_t)jpeg->down[c]; row++)
            samples_from(plane->coefficients + row * plane->pairs * PAIR, decoder->steps[c], plane->pairs,
                         plane->samples + 8 * row * plane->stride, plane->stride);
    }
    return 0;
}

/* Row `y` of the image, from the planes of MCU row `row`. */
static void write_line(const Jpeg *jpeg, const Decoder *decoder, Window mcus, Window area, int row, int y, uint8_t *out) {
    const int left = mcus.left * jpeg->mcu_width, right = least(mcus.right * jpeg->mcu_width, jpeg->width);
    const int halves_rows = jpeg->down[0] == 2, near = y >> halves_rows;
    const int far = least(most(near + (y % 2 ? 1 : -1), 0), (jpeg->height - 1) / 2);
    const uint8_t *lines[3] = {NULL, NULL, NULL};
    for (int c = 0; c < jpeg->components; c++) {
        const Plane *plane = decoder->planes + c;
        const ptrdiff_t stride = (ptrdiff_t)plane->stride;
        lines[c] = plane->samples + (c ? near - 8 * row : y - jpeg->mcu_height * row) * stride;
        if (c && jpeg->across[0] == 2) {
            const uint8_t *other = halves_rows ? plane->samples + (far - 8 * row) * stride : NULL;
            samples_widen(lines[c], other, (right - left + 1) / 2, decoder->sums, decoder->widened[c - 1]);
            lines[c] = decoder->widened[c - 1];
        }
        lines[c] += area.left - left;
    }
    samples_to_rgb(lines[0], lines[1], lines[2], area.right - area.left, out);
}

int jpeg_decode(Jpeg *jpeg, const uint8_t *index, size_t index_size, Window area, uint8_t *out, Bytes *made) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2") || !is_usual(jpeg)) return -1;
    if (area.left < 0 || area.left >= area.right || area.right > jpeg->width) return -1;
    if (area.top < 0 || area.top >= area.bottom || area.bottom > jpeg->height) return -1;
    /* Halved chroma is smoothed with its neighbours. */
    const int beside = jpeg->across[0] - 1, below = jpeg->down[0] - 1;
    const Window mcus = {
        most(area.left - beside, 0) / jpeg->mcu_width,
        most(area.top - below, 0) / jpeg->mcu_height,
        least((area.right - 1 + beside) / jpeg->mcu_width + 1, jpeg->columns),
        least((area.bottom - 1 + below) / jpeg->mcu_height + 1, jpeg->rows),
    };
    if (index_size ? index_open(jpeg, index, index_size, mcus.bottom) < 0 : index_begin(jpeg, made) < 0) return -1;
    Decoder *decoder = new_decoder(jpeg, mcus.right - mcus.left);
    Cursor cursor = {0};
    int failed = !decoder, reached = 0, y = area.top;
    for (int row = mcus.top; !failed && row < mcus.bottom; row++) {
        int first = row * jpeg->columns + mcus.left, end = row * jpeg->columns + mcus.right;
        if (index_size) cursor = index_read(jpeg, index, reached = index_before(jpeg, first));
        failed = scan_skip(jpeg, &cursor, reached, first) < 0 || read_row(jpeg, decoder, &cursor, first, end) < 0;
        reached = end;
        /* A row's last line waits for the chroma below it. */
        int ready = row + 1 == jpeg->rows ? jpeg->height : (row + 1) * jpeg->mcu_height - below;
        for (; !failed && y < least(ready, area.bottom); y++, out += 3 * (area.right - area.left))
            write_line(jpeg, decoder, mcus, area, row, y, out);
    }
    free(decoder);
    if (failed) return -1;
    return index_size ? 0 : index_finish(jpeg, &cursor, reached);
}

#else
int jpeg_decode(Jpeg *jpeg, const uint8_t *index, size_t index_size, Window area, uint8_t *out, Bytes *made) {
    return -1;
}
#endif
