/* Feeds damaged files and damaged indexes to the JPEG code, and what it decodes to the pixel kernels.
 * Usage: entropy SEED ROUNDS SECONDS FILE...; `make fuzz` builds it with the sanitizers. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "native/native.h"

int headrace_use_vectors;

static uint64_t state;
static long indexed, cut, decoded, loaded;

static size_t below(size_t bound) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return bound ? (size_t)(state >> 33) % bound : 0;
}

/* Exactly as large as its content, so that the sanitizer sees any overrun. */
static Bytes damaged(Bytes sound, size_t changes) {
    static const uint8_t TELLING[] = {0, 1, 2, 3, 4, 8, 0x11, 0x12, 0x21, 0x22, 0x41, 0x44, 0x7F, 0x80, 0xD0, 0xD9, 0xF0, 0xFF};
    size_t size = changes && below(12) == 0 ? below(sound.size + 1) : sound.size;
    Bytes copy = {malloc(size), size};
    if (size) memcpy(copy.bytes, sound.bytes, size);
    while (size && changes--) {
        size_t at = below(below(2) && size > 700 ? 700 : size), length = below(size - at < 40 ? size - at : 40);
        switch (below(6)) {
        case 0: copy.bytes[at] = TELLING[below(sizeof TELLING)]; break;
        case 1: copy.bytes[at] = (uint8_t)below(256); break;
        case 2: copy.bytes[at] += below(2) ? 1 : 255; break;
        case 3: memmove(copy.bytes + at, copy.bytes + below(size - length), length); break;
        case 4: memset(copy.bytes + at, TELLING[below(sizeof TELLING)], length); break;
        default: copy.bytes[at] ^= (uint8_t)(1 << below(8));
        }
    }
    return copy;
}

static Window window_in(int width, int height) {
    Window w = {(int)below(width), (int)below(height), 0, 0};
    w.right = w.left + 1 + (int)below(width - w.left), w.bottom = w.top + 1 + (int)below(height - w.top);
    if (below(40) == 0) w.right += (int)below(3), w.top -= (int)below(3);
    return w;
}

static Bytes index_of(Bytes file) {
    Bytes index = {0};
    Jpeg *jpeg = jpeg_open(file.bytes, file.size);
    if (jpeg && below(8) == 0) jpeg->stray_bytes = 16;
    if (jpeg && jpeg_index(jpeg, &index) == 0) indexed++;
    else index.size = 0;
    jpeg_close(jpeg);
    return index;
}

static Axis axis_in(int length) {
    int low = (int)below(length), high = low + 1 + (int)below(length - low), origin = (int)below(3);
    double start = origin + low + below(400) / 100.0 - 2, extent = 0.01 + below(100 * (size_t)(high - low + 2)) / 100.0;
    return (Axis){start, extent, origin + low, origin + high, (int)below(2), origin};
}

static void transform(Image image) {
    Axis y = axis_in(image.height), x = axis_in(image.width);
    Output out = {1 + (int)below(24), 1 + (int)below(40), NULL, {NULL, NULL, NULL}, {1, 1, 1}, {0, 0, 0}};
    size_t count = (size_t)out.height * out.width;
    if (below(2)) out.bytes = malloc(3 * count), out.stride = 3 * out.width;
    for (int c = 0; !out.bytes && c < 3; c++) out.planes[c] = malloc(count * sizeof(float));
#ifdef HAVE_AVX2
    headrace_use_vectors = below(2) && has_vectors();
#endif
    headrace_resample(&image, &y, &x, (int)below(4), &out);
    for (int round = 0; out.bytes && round < 4; round++) {
        Call call = {(int)below(ERASE), 0, {0}, {out.bytes, out.height, out.width, 3 * out.width}};
        static const int COUNTS[] = {11, 2, 0, 10, 1, 2, 1, 3, 2, 3};
        Image same = {image.pixels, least(image.height, out.height), least(image.width, out.width), image.stride};
        if (call.kind >= SHARPEN && call.kind <= MIX) call.from = same, call.to.height = same.height, call.to.width = same.width;
        for (; call.count < COUNTS[call.kind]; call.count++)
            call.numbers[call.count] = below(2) ? (double)below(below(2) ? 4 : 40) : below(401) / 100.0 - 2;
        headrace_run(&call, 1, &image, 0, 0);
    }
    if (out.bytes) {
        double numbers[12];
        for (int i = 0; i < 12; i++) numbers[i] = (below(4001) / 1000.0 - 2) * (below(2) ? 50 : 1);
        headrace_polygon(numbers, 1 + below(6), out.bytes, out.height, out.width);
        headrace_move_labels(&image, 3, numbers, numbers + 6, below(3), &(Image){out.bytes, out.height, out.width, 3 * out.width});
    }
    free(out.bytes);
    for (int c = 0; c < 3; c++) free(out.planes[c]);
}

static void use(Bytes file, Bytes index) {
    Jpeg *jpeg = jpeg_open(file.bytes, file.size);
    if (!jpeg) return;
    if (below(2)) {
        Bytes part = {0};
        cut += jpeg_cut(jpeg, index.bytes, index.size, window_in(jpeg->columns, jpeg->rows), &part) == 0;
        free(part.bytes);
    } else {
        int reduction = 1 << below(2) * below(4);
        Window w = window_in((jpeg->width + reduction - 1) / reduction, (jpeg->height + reduction - 1) / reduction);
        Image image = {NULL, w.bottom - w.top, w.right - w.left, 3 * (w.right - w.left)};
        image.pixels = malloc((size_t)image.height * image.stride);
        Bytes made = {0};
        if (jpeg_decode(jpeg, index.bytes, below(3) ? index.size : 0, reduction, w, image.pixels, &made) == 0)
            decoded++, transform(image);
        free(made.bytes);
        free(image.pixels);
    }
    jpeg_close(jpeg);
}

/* Any bytes will do for a table of notes that another process is changing. */
static void load_natively(Bytes file, Bytes notes) {
    Op ops[4];
    size_t count = 1 + below(4), room = below(4) ? 1 << 20 : below(1 << 18);
    for (size_t i = 0; i < count; i++) {
        double scale = below(100) / 100.0, ratio = (1 + below(100)) / 50.0;
        ops[i] = (Op){(int)below(7), 1 + (int)below(24), 1 + (int)below(24), (int)below(4), 0.5, {scale, 2 * scale}, {ratio, 2 * ratio}};
    }
    const Op *last = ops + count - 1;
    Sample sample = {.file = file, .key = state, .out = {last->height, last->width, malloc(3 * last->height * last->width)}};
    sample.out.stride = 3 * last->width;
    Load load = {ops, count, 1e9, (int)below(2), (int)below(2), {malloc(room), room}, notes};
    size_of(&sample, &sample.height, &sample.width);
    load_all(&load, &sample, 1);
    loaded += sample.is_loaded;
    free(sample.index.bytes), free(sample.out.bytes), free(load.scratch.bytes), free(notes.bytes);
}

static Bytes read_file(const char *name) {
    FILE *file = fopen(name, "rb");
    Bytes content = {malloc(1 << 20), 0};
    if (!file) exit(2);
    content.size = fread(content.bytes, 1, 1 << 20, file);
    fclose(file);
    return content;
}

int main(int argc, char **argv) {
    if (argc < 5) return 2;
    int count = argc - 4;
    Bytes *files = malloc(count * sizeof *files), *indexes = malloc(count * sizeof *indexes);
    for (int i = 0; i < count; i++) indexes[i] = index_of(files[i] = read_file(argv[4 + i]));
    state = strtoull(argv[1], NULL, 10);
    long rounds = atol(argv[2]), round = 0;
    for (time_t end = time(NULL) + atol(argv[3]); round < rounds && time(NULL) < end; round++) {
        size_t which = below(count);
        Bytes file = damaged(files[which], below(4)), own = index_of(file);
        /* Its own index, the sound file's, or another file's. */
        Bytes index = damaged(own.size ? own : indexes[below(8) ? which : below(count)], below(2) * below(5));
        use(file, index);
        load_natively(file, damaged(files[which], 2));
        free(file.bytes), free(own.bytes), free(index.bytes);
    }
    for (int i = 0; i < count; i++) free(files[i].bytes), free(indexes[i].bytes);
    free(files), free(indexes);
    printf("%ld rounds without a fault: %ld indexed, %ld cut, %ld decoded, %ld loaded\n", round, indexed, cut, decoded, loaded);
    return 0;
}
