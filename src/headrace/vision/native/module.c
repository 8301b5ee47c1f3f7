/* The Python face of the native load: takes hold of a task's inputs, then lets go of the GIL once. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <string.h>

#include "native.h"

#define MOST_OPS 32

int headrace_use_avx2;

typedef struct {
    Load load;
    PyObject *find;
    Sample *samples;
    PyThreadState *thread;
} Call;

static int find_stored(const Load *load, const Sample *sample, Bytes file, Bytes *index) {
    Call *call = (Call *)load;
    PyEval_RestoreThread(call->thread);
    PyObject *found = PyErr_Occurred() ? NULL : PyObject_CallFunction(call->find, "ny#", sample - call->samples, file.bytes, file.size);
    if (found && PyBytes_Check(found) && (index->bytes = malloc((index->size = (size_t)PyBytes_GET_SIZE(found)) + 1)))
        memcpy(index->bytes, PyBytes_AS_STRING(found), index->size);
    Py_XDECREF(found);
    call->thread = PyEval_SaveThread();
    return index->bytes ? 0 : -1;
}

static int is_side(Py_ssize_t side) { return 0 < side && side <= LONGEST_SIDE; }

static int get_ops(PyObject *steps, Op *ops) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(steps); i++) {
        Op *op = ops + i;
        if (i == MOST_OPS || !PyArg_Parse(PyTuple_GET_ITEM(steps, i), "(i(ii)id(dd)(dd))", &op->kind, &op->height, &op->width,
                                          &op->filter, &op->chance, op->scale, op->scale + 1, op->ratio, op->ratio + 1))
            return -1;
        if (!is_side(op->height) || !is_side(op->width) || op->filter < NEAREST || op->filter > LANCZOS) return -1;
    }
    return 0;
}

static int get_row(const Py_buffer *column, PyObject *number, const Output *levels, int bgr, Output *out) {
    Py_ssize_t row = PyLong_AsSsize_t(number), *shape = column->shape;
    if (column->ndim != 4 || row < 0 || row >= shape[0] || strcmp(column->format, levels ? "f" : "B")) return -1;
    if (shape[levels ? 1 : 3] != 3 || !is_side(shape[2]) || !is_side(shape[levels ? 3 : 1])) return -1;
    char *start = (char *)column->buf + row * (column->len / shape[0]);
    if (levels) {
        *out = *levels, out->height = (int)shape[2], out->width = (int)shape[3];
        for (int c = 0; c < 3; c++) out->planes[c] = (float *)start + (bgr ? 2 - c : c) * shape[2] * shape[3];
    } else {
        *out = (Output){.height = (int)shape[1], .width = (int)shape[2], .bytes = (uint8_t *)start};
    }
    return 0;
}

/* A path is a str, a file is bytes, and anything else should be an image. One that will not do stays empty. */
static void get_input(PyObject *input, Py_buffer *view, Sample *sample) {
    PyObject *name = NULL;
    if (PyUnicode_Check(input)) {
        if (PyUnicode_FSConverter(input, &name) && PyObject_GetBuffer(name, view, PyBUF_SIMPLE) == 0) sample->path = view->buf;
        Py_XDECREF(name);
    } else if (input != Py_None && PyObject_GetBuffer(input, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) == 0) {
        Py_ssize_t *shape = view->shape;
        if (PyBytes_Check(input))
            sample->file = (Bytes){view->buf, (size_t)view->len};
        else if (view->ndim == 3 && is_side(shape[0]) && is_side(shape[1]) && shape[2] == 3 && !strcmp(view->format, "B"))
            sample->image = (Image){view->buf, (int)shape[0], (int)shape[1], 3 * shape[1]};
    }
    PyErr_Clear();
}

static PyObject *outcome_of(const Sample *sample) {
    if (!sample->is_loaded || !sample->index.size) return PyBool_FromLong(sample->is_loaded);
    return Py_BuildValue("y#y#", sample->content, (Py_ssize_t)KEY_BYTES, sample->index.bytes, (Py_ssize_t)sample->index.size);
}

static PyObject *load(PyObject *self, PyObject *args) {
    Call call = {0};
    Load *load = &call.load;
    Op ops[MOST_OPS];
    Output levels = {0};
    PyObject *steps, *given_levels, *inputs, *positions, *rows, *batch;
    Py_buffer column = {0}, scratch, notes;
    unsigned long long epoch_key, stage, attempt;
    int bgr = 0;
    if (!PyArg_ParseTuple(args, "(O!Odp)O!(KO!KK)OO!w*y*O", &PyTuple_Type, &steps, &given_levels, &load->max_pixels,
                          &load->full_decode, &PyTuple_Type, &inputs, &epoch_key, &PyTuple_Type, &positions, &stage, &attempt,
                          &batch, &PyTuple_Type, &rows, &scratch, &notes, &call.find))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(inputs);
    Sample *samples = call.samples = PyMem_Calloc(count, sizeof *samples);
    Py_buffer *views = PyMem_Calloc(count, sizeof *views);
    float *s = levels.scale, *b = levels.bias;
    int is_ready = samples && views && PyTuple_GET_SIZE(positions) == count && PyTuple_GET_SIZE(rows) == count &&
                   get_ops(steps, ops) == 0 &&
                   (given_levels == Py_None || PyArg_Parse(given_levels, "((fff)(fff)p)", s, s + 1, s + 2, b, b + 1, b + 2, &bgr)) &&
                   PyObject_GetBuffer(batch, &column, PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) == 0;
    for (Py_ssize_t i = 0; is_ready && i < count; i++) {
        get_input(PyTuple_GET_ITEM(inputs, i), views + i, samples + i);
        uint64_t position = PyLong_AsUnsignedLongLongMask(PyTuple_GET_ITEM(positions, i));
        samples[i].key = key_with(key_with(key_with(epoch_key, position), stage), attempt);
        is_ready = !PyErr_Occurred() &&
                   get_row(&column, PyTuple_GET_ITEM(rows, i), given_levels == Py_None ? NULL : &levels, bgr, &samples[i].out) == 0;
    }
    if (is_ready) {
        load->ops = ops, load->op_count = (size_t)PyTuple_GET_SIZE(steps);
        load->scratch = (Bytes){scratch.buf, (size_t)scratch.len}, load->notes = (Bytes){notes.buf, (size_t)notes.len};
        load->find_stored = call.find == Py_None ? NULL : find_stored;
        call.thread = PyEval_SaveThread();
        load_all(load, samples, (size_t)count);
        PyEval_RestoreThread(call.thread);
    } else if (!PyErr_Occurred()) {
        PyErr_SetString(PyExc_ValueError, "the ops, the rows and the batch do not agree");
    }
    PyObject *outcomes = PyErr_Occurred() ? NULL : PyList_New(count);
    for (Py_ssize_t i = 0; samples && views && i < count; i++) {
        PyObject *outcome = outcomes ? outcome_of(samples + i) : NULL;
        if (outcome)
            PyList_SET_ITEM(outcomes, i, outcome);
        else
            Py_CLEAR(outcomes);
        free(samples[i].index.bytes);
        PyBuffer_Release(views + i);
    }
    PyMem_Free(samples), PyMem_Free(views);
    PyBuffer_Release(&column), PyBuffer_Release(&scratch), PyBuffer_Release(&notes);
    double *t = load->seconds;
    return outcomes ? Py_BuildValue("Nn(dddd)", outcomes, load->largest_file, t[READING], t[INDEXING], t[DECODING], t[TRANSFORMING]) : NULL;
}

static PyObject *key_of(PyObject *self, PyObject *args) {
    Py_buffer file;
    uint8_t key[KEY_BYTES];
    if (!PyArg_ParseTuple(args, "y*", &file)) return NULL;
    content_key(file.buf, (size_t)file.len, key);
    PyBuffer_Release(&file);
    return PyBytes_FromStringAndSize((char *)key, KEY_BYTES);
}

static PyMethodDef METHODS[] = {
    {"load", load, METH_VARARGS, NULL},
    {"key_of", key_of, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, METHODS};

PyMODINIT_FUNC PyInit__native(void) {
#ifdef HAVE_AVX2
    headrace_use_avx2 = __builtin_cpu_supports("avx2");
#endif
    return PyModule_Create(&MODULE);
}
