/* The Python face of the entropy index. Each function lets go of the GIL, and refuses with None. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdlib.h>

#include "entropy.h"

static PyObject *result_of(int status, Bytes *out) {
    PyObject *result = status < 0 ? Py_NewRef(Py_None) : PyBytes_FromStringAndSize((char *)out->bytes, (Py_ssize_t)out->size);
    free(out->bytes);
    return result;
}

static PyObject *walk(PyObject *args, int gives_index) {
    Py_buffer file;
    Bytes out = {0};
    unsigned short stray_bytes = 0;
    int status = -1;
    if (!PyArg_ParseTuple(args, gives_index ? "y*" : "y*H", &file, &stray_bytes)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    Jpeg *jpeg = jpeg_open(file.buf, (size_t)file.len);
    if (jpeg) jpeg->stray_bytes = stray_bytes, status = jpeg_index(jpeg, &out);
    else if (!gives_index) status = 0;
    jpeg_close(jpeg);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&file);
    if (gives_index) return result_of(status, &out);
    free(out.bytes);
    return PyBool_FromLong(status < 0);
}

static PyObject *build(PyObject *self, PyObject *args) { return walk(args, 1); }
static PyObject *finds_damage(PyObject *self, PyObject *args) { return walk(args, 0); }

static PyObject *is_whole(PyObject *self, PyObject *args) {
    Py_buffer file;
    int whole;
    if (!PyArg_ParseTuple(args, "y*", &file)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    Jpeg *jpeg = jpeg_open(file.buf, (size_t)file.len);
    whole = jpeg && scan_open(jpeg, SIZE_MAX) == 0;
    for (int c = 0; whole && c < jpeg->components; c++) {
        const Table *dc = jpeg->dc + jpeg->dc_table[c];
        whole = jpeg->steps[c] != NULL;
        for (int i = 0; i < dc->count; i++) whole &= dc->symbols[i] < DC_SIZES;
    }
    jpeg_close(jpeg);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&file);
    return PyBool_FromLong(whole);
}

static PyObject *cut(PyObject *self, PyObject *args) {
    Py_buffer file, index;
    Bytes out = {0};
    Window w;
    int status;
    if (!PyArg_ParseTuple(args, "y*y*(iiii)", &file, &index, &w.left, &w.top, &w.right, &w.bottom)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    Jpeg *jpeg = jpeg_open(file.buf, (size_t)file.len);
    status = jpeg ? jpeg_cut(jpeg, index.buf, (size_t)index.len, w, &out) : -1;
    jpeg_close(jpeg);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&file);
    PyBuffer_Release(&index);
    return result_of(status, &out);
}

static PyObject *decode(PyObject *self, PyObject *args) {
    Py_buffer file, index, out;
    Bytes made = {0};
    Window w;
    int reduction, status = -1;
    if (!PyArg_ParseTuple(args, "y*y*i(iiii)w*", &file, &index, &reduction, &w.top, &w.bottom, &w.left, &w.right, &out)) return NULL;
    if (3.0 * ((double)w.bottom - w.top) * ((double)w.right - w.left) <= (double)out.len) {
        Py_BEGIN_ALLOW_THREADS
        Jpeg *jpeg = jpeg_open(file.buf, (size_t)file.len);
        status = jpeg ? jpeg_decode(jpeg, index.buf, (size_t)index.len, reduction, w, out.buf, &made) : -1;
        jpeg_close(jpeg);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&file);
    PyBuffer_Release(&index);
    PyBuffer_Release(&out);
    return result_of(status, &made);
}

static PyMethodDef METHODS[] = {
    {"build", build, METH_VARARGS, NULL},
    {"cut", cut, METH_VARARGS, NULL},
    {"finds_damage", finds_damage, METH_VARARGS, NULL},
    {"is_whole", is_whole, METH_VARARGS, NULL},
    {"decode", decode, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, METHODS};

PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&MODULE); }
