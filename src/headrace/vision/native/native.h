/* `Load` for the commonest images and ops, without Python. It declines whatever is unusual or damaged, which
 * the Python path then loads or explains. Both give the same pixels. */
#ifndef HEADRACE_NATIVE_H
#define HEADRACE_NATIVE_H

#include "../decode/entropy/entropy.h"
#include "../render/kernels/kernels.h"

/* The numbers match ops/basic.py. */
enum { RESIZE, RESIZE_SHORT_SIDE, CENTER_CROP, RANDOM_CROP, RANDOM_RESIZED_CROP, FLIP, FLIP_VERTICAL };

typedef struct {
    int kind, height, width, filter;
    double chance, scale[2], ratio[2];
} Op;

/* As in render/geometry.py. */
typedef struct {
    Axis y, x;
    int height, width, filter, reduction;
} View;

uint64_t key_with(uint64_t key, uint64_t part);
/* Returns -1 if an op does not fit the image. The axes are those of the reduced image, narrowed to what is read. */
int plan_view(const Op *ops, size_t count, uint64_t key, int height, int width, int may_reduce, View *view);

#define KEY_BYTES 16
void content_key(const uint8_t *data, size_t size, uint8_t *key);
/* Gives a copy, or -1. */
int note_find(const uint8_t *table, size_t size, const uint8_t *key, Bytes *note);

int may_be_turned(const Jpeg *jpeg);

/* One of `path`, `file` and `image` is given. */
typedef struct {
    const char *path;
    Bytes file;
    Image image;
    uint64_t key;
    Output out;
    /* Or else what Python has planned for an image of that size. */
    const Call *calls;
    size_t call_count;
    int height, width, reduction;
    Window area;
    /* The results. `index` is one that had to be made. */
    int is_loaded;
    uint8_t content[KEY_BYTES];
    Bytes index;
} Sample;

enum { READING, INDEXING, DECODING, TRANSFORMING, PARTS };

typedef struct Load {
    const Op *ops;
    size_t op_count;
    double max_pixels;
    int full_decode, ignores_exif;
    Bytes scratch, notes;
    /* If given, it is asked for an index before the notes are. */
    int (*find_stored)(const struct Load *, const Sample *, Bytes file, Bytes *index);
    double seconds[PARTS], clock;
    size_t largest_file;
} Load;

/* Finds a JPEG's height and width, and reads no more of a file than that takes. */
int size_of(const Sample *sample, int *height, int *width);
void load_all(Load *load, Sample *samples, size_t count);

#endif
