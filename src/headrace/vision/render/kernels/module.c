/* The Python face of the kernels: checks every shape and range, then lets go of the GIL. */
#include "arguments.h"

#include <math.h>
#include <string.h>

/* Five times a coordinate, and the difference of two, must fit an int. */
#define FARTHEST_POINT 1e8

int headrace_use_vectors;

static PyObject *outcome(int status) {
    if (PyErr_Occurred()) return NULL;
    if (status == -1) return PyErr_NoMemory();
    if (status < 0) return refuse("a kernel's numbers do not fit its images"), NULL;
    return Py_NewRef(Py_None); /* the usual macro, from Python 3.12's headers, would break 3.11 */
}

static PyObject *run(PyObject *self, PyObject *args) {
    PyObject *calls, *arrays, *pixels;
    Program program = {0};
    Py_buffer view = {0};
    Image input = {0};
    int top, left, status = 0;
    if (!PyArg_ParseTuple(args, "OOO(ii)", &calls, &arrays, &pixels, &top, &left)) return NULL;
    if (top < 0 || left < 0 || top > LONGEST_SIDE || left > LONGEST_SIDE) return outcome(-2);
    if (get_program(calls, arrays, &program) == 0 && (pixels == Py_None || get_image(pixels, &view, &input) == 0)) {
        Py_BEGIN_ALLOW_THREADS
        status = headrace_run(program.calls, program.count, &input, top, left);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&view);
    release_program(&program);
    return outcome(status);
}

static PyObject *mix_pairs(PyObject *self, PyObject *args) {
    Py_buffer batch;
    Py_ssize_t rows;
    float weight;
    if (!PyArg_ParseTuple(args, "w*nf", &batch, &rows, &weight)) return NULL;
    size_t size = rows > 0 && (uintptr_t)batch.buf % sizeof(float) == 0 ? batch.len / sizeof(float) / rows : 0;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < rows / 2; i++)
        headrace_mix_pair((float *)batch.buf + i * size, (float *)batch.buf + (rows - 1 - i) * size, size, weight);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&batch);
    return outcome(size ? 0 : -2);
}

/* Bytes of shape (height, width, size), and sets `size` unless that is set and differs. */
static int get_labels(PyObject *array, int flags, Py_buffer *view, Image *image, Py_ssize_t *size) {
    if (PyObject_GetBuffer(array, view, flags | PyBUF_C_CONTIGUOUS) < 0) return -1;
    const Py_ssize_t *shape = view->shape;
    if (view->ndim != 3 || view->itemsize != 1 || !view->len || shape[0] > LONGEST_SIDE || shape[1] > LONGEST_SIDE || (*size && *size != shape[2]))
        return refuse("expected bytes of shape (height, width, size)");
    *image = (Image){view->buf, (int)shape[0], (int)shape[1], shape[1] * (*size = shape[2])};
    return 0;
}

static PyObject *move_labels(PyObject *self, PyObject *args) {
    PyObject *from, *to;
    Py_buffer views[2] = {{0}, {0}}, limits;
    Image source = {0}, out = {0};
    Py_ssize_t size = 0;
    double m[6];
    if (!PyArg_ParseTuple(args, "O(dddddd)y*O", &from, m, m + 1, m + 2, m + 3, m + 4, m + 5, &limits, &to)) return NULL;
    if (get_labels(from, 0, views, &source, &size) == 0 && get_labels(to, PyBUF_WRITABLE, views + 1, &out, &size) == 0) {
        Py_BEGIN_ALLOW_THREADS
        headrace_move_labels(&source, (size_t)size, m, limits.buf, limits.len / (3 * sizeof(double)), &out);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(views), PyBuffer_Release(views + 1), PyBuffer_Release(&limits);
    return outcome(0);
}

static int draw(const double *points, size_t count, const Py_buffer *limits, const Image *mask) {
    double top = mask->height, bottom = 0;
    for (size_t i = 0; i < 2 * count; i++)
        if (!(fabs(points[i]) < FARTHEST_POINT)) return -2;
    for (size_t i = 0; i < count; i++) top = fmin(top, points[2 * i + 1] - 1), bottom = fmax(bottom, points[2 * i + 1] + 2);
    if (count && headrace_polygon(points, count, mask->pixels, mask->height, mask->width) < 0) return -1;
    for (int y = (int)fmax(top, 0), first, end; y < fmin(bottom, mask->height); y++) {
        uint8_t *row = mask->pixels + y * mask->stride;
        headrace_span(limits->buf, limits->len / (3 * sizeof(double)), y, mask->width, &first, &end);
        /* Writing zeros over zeros would make the system find pages for them. */
        if (memchr(row, 1, (size_t)first)) memset(row, 0, (size_t)first);
        if (memchr(row + end, 1, (size_t)(mask->width - end))) memset(row + end, 0, (size_t)(mask->width - end));
    }
    return 0;
}

static PyObject *draw_polygon(PyObject *self, PyObject *args) {
    PyObject *to;
    Py_buffer points, limits, view = {0};
    Image mask = {0};
    Py_ssize_t size = 1;
    int status = 0;
    if (!PyArg_ParseTuple(args, "y*y*O", &points, &limits, &to)) return NULL;
    if (get_labels(to, PyBUF_WRITABLE, &view, &mask, &size) == 0) {
        Py_BEGIN_ALLOW_THREADS
        status = draw(points.buf, points.len / (2 * sizeof(double)), &limits, &mask);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&view), PyBuffer_Release(&points), PyBuffer_Release(&limits);
    return outcome(status);
}

/* Returns the name of the instruction set that is then in use. */
static PyObject *use_vectors(PyObject *self, PyObject *wanted) {
    headrace_use_vectors = wanted == Py_True && has_vectors();
#ifdef HAVE_VECTORS
    if (headrace_use_vectors) return PyUnicode_FromString(HAVE_VECTORS);
#endif
    return PyUnicode_FromString("portable");
}

static PyMethodDef METHODS[] = {
    {"run", run, METH_VARARGS, NULL},
    {"mix_pairs", mix_pairs, METH_VARARGS, NULL},
    {"move_labels", move_labels, METH_VARARGS, NULL},
    {"draw_polygon", draw_polygon, METH_VARARGS, NULL},
    {"use_vectors", use_vectors, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, METHODS};

PyMODINIT_FUNC PyInit__native(void) {
    headrace_prepare_noise();
    return PyModule_Create(&MODULE);
}
