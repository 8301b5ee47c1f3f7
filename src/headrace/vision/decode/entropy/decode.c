/* Decodes an area, one row of MCUs at a time. It skips to each row's start, from a checkpoint if it has any. */
#include "decode.h"

#include <stdlib.h>
#include <string.h>

#ifdef HAVE_VECTORS

/* Grey, or YCbCr at 4:4:4, 4:2:2 or 4:2:0. libjpeg does not smooth the chroma of very narrow or small pictures. */
static int is_usual(const Jpeg *jpeg, int reduction) {
    const int across = jpeg->across[0], down = jpeg->down[0];
    for (int c = 0; c < jpeg->components; c++)
        if (!jpeg->steps[c]) return 0;
    if (reduction != 1 && reduction != 2 && reduction != 4 && (reduction != 8 || across != down)) return 0;
    return jpeg->components == 1 || (jpeg->is_ycbcr && jpeg->blocks == across * down + 2 && across <= 2 && down <= across &&
                                     jpeg->width > 8 * reduction);
}

static void set_scale(Decoder *decoder, const Jpeg *jpeg, int reduction) {
    /* At reduced scale, 4:2:0 chroma is reduced less instead of being doubled. */
    const int is_whole = reduction > 1 && jpeg->down[0] == 2;
    for (int c = 0; c < jpeg->components; c++) decoder->planes[c].side = 8 / reduction << (c && is_whole);
    decoder->width = (jpeg->width + reduction - 1) / reduction, decoder->height = (jpeg->height + reduction - 1) / reduction;
    decoder->mcu_width = jpeg->mcu_width / reduction, decoder->mcu_height = jpeg->mcu_height / reduction;
    decoder->halves_columns = jpeg->across[0] == 2 && !is_whole, decoder->halves_rows = jpeg->down[0] == 2 && !is_whole;
}

/* All the rows lie in one allocation, which the caller frees. */
static void *add_rows(Decoder *decoder, const Jpeg *jpeg, int columns) {
    size_t pairs = ((size_t)columns * jpeg->across[0] + 1) / 2, stride = 16 * pairs + SPILL;
    size_t coefficients = 2 * pairs * PAIR * sizeof(int16_t), samples = 17 * stride;
    uint8_t *rows = calloc(3 * (coefficients + samples) + 4 * stride, 1), *next = rows;
    if (!rows) return NULL;
    for (int c = 0; c < jpeg->components; c++, next += coefficients + samples) {
        size_t own_pairs = ((size_t)columns * jpeg->across[c] + 1) / 2;
        decoder->planes[c] = (Plane){(int16_t *)next, next + coefficients + stride, own_pairs, stride, decoder->planes[c].side};
    }
    decoder->sums = (uint16_t *)next, decoder->widened[0] = next + 2 * stride, decoder->widened[1] = next + 3 * stride;
    return rows;
}

static int read_row(const Jpeg *jpeg, Decoder *decoder, Cursor *cursor, int first, int end) {
    for (int mcu = first, stop; mcu < end; mcu = stop) {
        stop = scan_run_end(jpeg, mcu, end);
        if (scan_enter(jpeg, cursor, mcu) < 0 || coefficients_read(jpeg, decoder, cursor, mcu - first, stop - mcu) < 0)
            return -1;
    }
    for (int c = 0; c < jpeg->components; c++) {
        const Plane *plane = decoder->planes + c;
        memcpy(plane->samples - plane->stride, plane->samples + (plane->side * jpeg->down[c] - 1) * plane->stride, plane->stride);
        for (size_t row = 0; row < (size_t)jpeg->down[c]; row++)
            samples_from(plane->coefficients + row * plane->pairs * PAIR, decoder->steps[c], plane->pairs, plane->side,
                         plane->samples + plane->side * row * plane->stride, plane->stride);
    }
    return 0;
}

/* Row `y` of the image, from the planes of MCU row `row`. */
static void write_line(const Jpeg *jpeg, const Decoder *decoder, Window mcus, Window area, int row, int y, uint8_t *out) {
    const int left = mcus.left * decoder->mcu_width, right = least(mcus.right * decoder->mcu_width, decoder->width);
    const int halves_rows = decoder->halves_rows, near = y >> halves_rows;
    const int far = least(most(near + (y % 2 ? 1 : -1), 0), (decoder->height - 1) / 2);
    const uint8_t *lines[3] = {NULL, NULL, NULL};
    for (int c = 0; c < jpeg->components; c++) {
        const Plane *plane = decoder->planes + c;
        const ptrdiff_t stride = (ptrdiff_t)plane->stride;
        lines[c] = plane->samples + (c ? near - plane->side * row : y - decoder->mcu_height * row) * stride;
        if (c && decoder->halves_columns) {
            const uint8_t *other = halves_rows ? plane->samples + (far - 8 * row) * stride : NULL;
            samples_widen(lines[c], other, (right - left + 1) / 2, decoder->sums, decoder->widened[c - 1]);
            lines[c] = decoder->widened[c - 1];
        }
        lines[c] += area.left - left;
    }
    samples_to_rgb(lines[0], lines[1], lines[2], area.right - area.left, out);
}

int jpeg_decode(Jpeg *jpeg, const uint8_t *index, size_t index_size, int reduction, Window area, uint8_t *out, Bytes *made) {
    if (!has_vectors() || !is_usual(jpeg, reduction)) return -1;
    Decoder own, *decoder = &own;
    set_scale(decoder, jpeg, reduction);
    if (area.left < 0 || area.left >= area.right || area.right > decoder->width) return -1;
    if (area.top < 0 || area.top >= area.bottom || area.bottom > decoder->height) return -1;
    /* Halved chroma is smoothed with its neighbours. */
    const int beside = decoder->halves_columns, below = decoder->halves_rows;
    const Window mcus = {
        most(area.left - beside, 0) / decoder->mcu_width,
        most(area.top - below, 0) / decoder->mcu_height,
        least((area.right - 1 + beside) / decoder->mcu_width + 1, jpeg->columns),
        least((area.bottom - 1 + below) / decoder->mcu_height + 1, jpeg->rows),
    };
    if (index_size ? index_open(jpeg, index, index_size, mcus.bottom) < 0 : index_begin(jpeg, made) < 0) return -1;
    void *rows = add_rows(decoder, jpeg, mcus.right - mcus.left);
    coefficients_prepare(jpeg, decoder);
    Cursor cursor = {0};
    int failed = !rows, reached = 0, y = area.top;
    for (int row = mcus.top; !failed && row < mcus.bottom; row++) {
        int first = row * jpeg->columns + mcus.left, end = row * jpeg->columns + mcus.right;
        if (index_size) cursor = index_read(jpeg, index, reached = index_before(jpeg, first));
        failed = scan_skip(jpeg, &cursor, reached, first) < 0 || read_row(jpeg, decoder, &cursor, first, end) < 0;
        reached = end;
        /* A row's last line waits for the chroma below it. */
        int ready = row + 1 == jpeg->rows ? decoder->height : (row + 1) * decoder->mcu_height - below;
        for (; !failed && y < least(ready, area.bottom); y++, out += 3 * (area.right - area.left))
            write_line(jpeg, decoder, mcus, area, row, y, out);
    }
    free(rows);
    if (failed) return -1;
    return index_size ? 0 : index_finish(jpeg, &cursor, reached);
}

#else
int jpeg_decode(Jpeg *jpeg, const uint8_t *index, size_t index_size, int reduction, Window area, uint8_t *out, Bytes *made) {
    return -1;
}
#endif
