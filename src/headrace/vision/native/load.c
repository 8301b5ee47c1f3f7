/* Reads, decodes and resamples each sample in turn, so that its bytes stay in the processor's cache. */
#include <stdlib.h>
#include <string.h>

#include "native.h"
#include "system.h"

/* As in decode/indexed.py and decode/jpeg.py. */
#define NARROWEST_REDUCED 64
#define SMALLEST_INDEXED 4096
#define LEAST_SAVING 0.12
/* The decoder's tables, and its rows for each pixel of width. */
#define DECODER_BYTES (128 << 10)
#define COLUMN_BYTES 192

static void spent(Load *load, int part) {
    double before = load->clock;
    load->seconds[part] += (load->clock = seconds_now()) - before;
}

/* Ten bytes from that place on. */
static int peek(const Sample *sample, File file, size_t at, uint8_t *bytes) {
    if (sample->path) return file != NO_FILE && file_read(file, at, bytes, 10) == 0;
    return at + 10 <= sample->file.size && memcpy(bytes, sample->file.bytes + at, 10);
}

int size_of(const Sample *sample, int *height, int *width) {
    uint64_t size;
    File file = sample->path ? file_open(sample->path, &size) : NO_FILE;
    int is_found = 0;
    uint8_t p[10];
    for (size_t at = 0; !is_found && peek(sample, file, at, p) && p[0] == 0xFF && p[1] != 0xDA;) {
        is_found = p[1] == 0xC0 || p[1] == 0xC1;
        *height = p[5] << 8 | p[6], *width = p[7] << 8 | p[8];
        at += p[1] == 0xD8 ? 2 : 2 + (size_t)(p[2] << 8 | p[3]);
    }
    if (file != NO_FILE) file_close(file);
    return is_found && *height && *width ? 0 : -1;
}

static int read_file(Load *load, const char *path, Bytes *file) {
    uint64_t size;
    File opened = file_open(path, &size);
    if (opened == NO_FILE) return -1;
    if (size > load->largest_file) load->largest_file = (size_t)size;
    *file = (Bytes){load->scratch.bytes, (size_t)size};
    int failed = size > load->scratch.size / 2 || file_read(opened, 0, file->bytes, file->size) < 0;
    file_close(opened);
    return -failed;
}

static int plan(const Load *load, const Sample *sample, int height, int width, View *view) {
    int may_reduce = !sample->image.pixels && !load->full_decode && width >= NARROWEST_REDUCED;
    if (plan_view(load->ops, load->op_count, sample->key, height, width, may_reduce, view) < 0) return -1;
    return view->height == sample->out.height && view->width == sample->out.width ? 0 : -1;
}

static int draw(Load *load, const Image *image, Window area, const View *view, const Sample *sample) {
    int status = sample->calls ? headrace_run(sample->calls, sample->call_count, image, area.top, area.left)
                               : headrace_resample(image, &view->y, &view->x, view->filter, &sample->out);
    spent(load, TRANSFORMING);
    return status;
}

static int decode(Load *load, Sample *sample, Jpeg *jpeg, Bytes file, int reduction, Window area, uint8_t *pixels) {
    Bytes index = {0}, made = {0};
    double wanted = (double)(area.right - area.left) * (area.bottom - area.top) * reduction * reduction;
    int uses_index = file.size >= SMALLEST_INDEXED && wanted < (1 - LEAST_SAVING) * jpeg->width * jpeg->height;
    int is_found = uses_index && load->find_stored && load->find_stored(load, sample, file, &index) == 0;
    if (uses_index && !is_found) {
        content_key(file.bytes, file.size, sample->content);
        is_found = note_find(load->notes.bytes, load->notes.size, sample->content, &index) == 0;
    }
    spent(load, INDEXING);
    /* An empty index says that none can be made. */
    int failed = (is_found && !index.size) ||
                 jpeg_decode(jpeg, index.bytes, is_found ? index.size : 0, reduction, area, pixels, &made) < 0;
    if (uses_index && !failed)
        sample->index = made;
    else
        free(made.bytes);
    free(index.bytes);
    spent(load, DECODING);
    return -failed;
}

static int load_jpeg(Load *load, Sample *sample, Jpeg *jpeg, Bytes file) {
    View view = {.reduction = sample->reduction};
    Window area = sample->area;
    if ((double)jpeg->height * jpeg->width > load->max_pixels || (!load->ignores_exif && may_be_turned(jpeg))) return -1;
    if (sample->calls ? jpeg->height != sample->height || jpeg->width != sample->width : plan(load, sample, jpeg->height, jpeg->width, &view) < 0)
        return -1;
    if (!sample->calls) area = (Window){view.x.origin = view.x.low, view.y.origin = view.y.low, view.x.high, view.y.high};
    int height = area.bottom - area.top, width = area.right - area.left;
    /* The decoder allocates as much as the file again. The scratch pays for that by staying untouched. */
    double unseen = (double)file.size + DECODER_BYTES + (double)COLUMN_BYTES * width * view.reduction;
    if ((double)file.size + 3.0 * height * width + unseen > load->scratch.size) return -1;
    Image image = {load->scratch.bytes + (sample->path ? file.size : 0), height, width, 3 * (ptrdiff_t)width};
    return decode(load, sample, jpeg, file, view.reduction, area, image.pixels) < 0 ? -1 : draw(load, &image, area, &view, sample);
}

static int load_one(Load *load, Sample *sample) {
    if (sample->image.pixels) {
        View view;
        if (!sample->calls && plan(load, sample, sample->image.height, sample->image.width, &view) < 0) return -1;
        return draw(load, &sample->image, (Window){0}, &view, sample);
    }
    Bytes file = sample->file;
    if (file.size > load->largest_file) load->largest_file = file.size;
    if (sample->path && read_file(load, sample->path, &file) < 0) return -1;
    Jpeg *jpeg = jpeg_open(file.bytes, file.size);
    spent(load, READING);
    int status = jpeg ? load_jpeg(load, sample, jpeg, file) : -1;
    jpeg_close(jpeg);
    return status;
}

void load_all(Load *load, Sample *samples, size_t count) {
    load->clock = seconds_now();
    for (size_t i = 0; i < count; i++) samples[i].is_loaded = load_one(load, samples + i) == 0;
}
