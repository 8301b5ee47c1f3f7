/* The Python face of the kernels: checks every shape and range, then lets go of the GIL. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <math.h>
#include <string.h>

#include "kernels.h"

int headrace_use_avx2;

static PyObject *refuse(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return NULL;
}

static int has_sides(const Py_buffer *view) {
    for (int i = 0; i < view->ndim; i++)
        if (view->shape[i] < 1 || view->shape[i] > LONGEST_SIDE) return 0;
    return view->ndim == 3;
}

/* On success the caller releases `view`. */
static int get_image(PyObject *array, int flags, Py_buffer *view, Image *image) {
    if (PyObject_GetBuffer(array, view, flags | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) return -1;
    if (!has_sides(view) || view->shape[2] != 3 || strcmp(view->format, "B") != 0) {
        PyBuffer_Release(view);
        refuse("expected a uint8 array of shape (height, width, 3)");
        return -1;
    }
    *image = (Image){view->buf, (int)view->shape[0], (int)view->shape[1], 3 * view->shape[1]};
    return 0;
}

static int get_output(PyObject *array, PyObject *levels, Py_buffer *view, Output *out) {
    if (levels == Py_None) {
        Image image;
        if (get_image(array, PyBUF_WRITABLE, view, &image) < 0) return -1;
        out->height = image.height, out->width = image.width, out->bytes = image.pixels;
        return 0;
    }
    int bgr;
    float *s = out->scale, *b = out->bias;
    if (!PyArg_Parse(levels, "((fff)(fff)p)", s, s + 1, s + 2, b, b + 1, b + 2, &bgr)) return -1;
    if (PyObject_GetBuffer(array, view, PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) return -1;
    if (!has_sides(view) || view->shape[0] != 3 || strcmp(view->format, "f") != 0) {
        PyBuffer_Release(view);
        refuse("expected a float32 array of shape (3, height, width)");
        return -1;
    }
    out->height = (int)view->shape[1], out->width = (int)view->shape[2];
    for (int c = 0; c < 3; c++) out->planes[c] = (float *)view->buf + (bgr ? 2 - c : c) * view->shape[1] * view->shape[2];
    return 0;
}

static int fits(const Axis *axis, int length) {
    return 0 <= axis->origin && axis->origin <= axis->low && axis->low < axis->high &&
           axis->high - axis->origin <= length && axis->extent > 0 &&
           axis->start > -LONGEST_SIDE && axis->start + axis->extent < LONGEST_SIDE + 1.0;
}

static PyObject *resample(PyObject *self, PyObject *args) {
    PyObject *from, *to, *levels;
    Py_buffer from_view, to_view;
    Image source;
    Output out = {0};
    Axis y, x;
    int filter, status;
    if (!PyArg_ParseTuple(args, "O(ddiipi)(ddiipi)iOO", &from, &y.start, &y.extent, &y.low, &y.high, &y.flipped, &y.origin,
                          &x.start, &x.extent, &x.low, &x.high, &x.flipped, &x.origin, &filter, &to, &levels) ||
        get_image(from, 0, &from_view, &source) < 0)
        return NULL;
    if (!fits(&y, source.height) || !fits(&x, source.width) || filter < NEAREST || filter > LANCZOS) {
        refuse("the window lies outside the image, or the filter is unknown");
    } else if (get_output(to, levels, &to_view, &out) == 0) {
        Py_BEGIN_ALLOW_THREADS
        status = headrace_resample(&source, &y, &x, filter, &out);
        Py_END_ALLOW_THREADS
        if (status < 0) PyErr_NoMemory();
        PyBuffer_Release(&to_view);
    }
    PyBuffer_Release(&from_view);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *warp(PyObject *self, PyObject *args) {
    PyObject *from, *to;
    Py_buffer from_view, to_view;
    Image source, out;
    double m[6];
    if (!PyArg_ParseTuple(args, "O(dddddd)O", &from, m, m + 1, m + 2, m + 3, m + 4, m + 5, &to)) return NULL;
    for (int i = 0; i < 6; i++)
        if (!(fabs(m[i]) <= (i % 3 == 2 ? 2.0 * LONGEST_SIDE : 2))) return refuse("the matrix is no rotation");
    if (get_image(from, 0, &from_view, &source) < 0) return NULL;
    if (get_image(to, PyBUF_WRITABLE, &to_view, &out) == 0) {
        Py_BEGIN_ALLOW_THREADS
        headrace_warp(&source, m, &out);
        Py_END_ALLOW_THREADS
        PyBuffer_Release(&to_view);
    }
    PyBuffer_Release(&from_view);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

enum { BRIGHTNESS, CONTRAST, SATURATION, HUE };

static PyObject *adjust(PyObject *self, PyObject *args) {
    PyObject *array;
    Py_buffer view;
    Image image;
    int kind;
    float amount;
    if (!PyArg_ParseTuple(args, "Oif", &array, &kind, &amount)) return NULL;
    if (kind < BRIGHTNESS || kind > HUE || !(fabs(amount) <= (kind == HUE ? 0.5 : 1e6)))
        return refuse("unknown adjustment, or an amount out of range");
    if (get_image(array, PyBUF_WRITABLE, &view, &image) < 0) return NULL;
    size_t count = (size_t)image.height * image.width;
    Py_BEGIN_ALLOW_THREADS
    if (kind == HUE)
        headrace_shift_hue(image.pixels, count, amount);
    else
        headrace_blend(image.pixels, count, amount, kind == SATURATION ? 1 - amount : 0,
                       kind == CONTRAST ? (1 - amount) * (float)headrace_mean_grey(image.pixels, count) : 0);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&view);
    Py_RETURN_NONE;
}

static PyObject *use_avx2(PyObject *self, PyObject *wanted) {
#ifdef HAVE_AVX2
    headrace_use_avx2 = wanted == Py_True && __builtin_cpu_supports("avx2");
#endif
    return PyBool_FromLong(headrace_use_avx2);
}

static PyMethodDef METHODS[] = {
    {"resample", resample, METH_VARARGS, NULL},
    {"warp", warp, METH_VARARGS, NULL},
    {"adjust", adjust, METH_VARARGS, NULL},
    {"use_avx2", use_avx2, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, METHODS};

PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&MODULE); }
