/* The Python face of the native load: takes hold of a task's inputs, then lets go of the GIL once. */
#include "../render/kernels/arguments.h"

#include <stdlib.h>
#include <string.h>

#include "native.h"

#define MOST_OPS 32

int headrace_use_vectors;

typedef struct {
    Load load;
    PyObject *find;
    Sample *samples;
    Py_buffer *views;
    Py_ssize_t count;
    PyThreadState *thread;
} Task;

static int find_stored(const Load *load, const Sample *sample, Bytes file, Bytes *index) {
    Task *task = (Task *)load;
    PyEval_RestoreThread(task->thread);
    PyObject *found = PyErr_Occurred() ? NULL : PyObject_CallFunction(task->find, "ny#", sample - task->samples, file.bytes, file.size);
    if (found && PyBytes_Check(found) && (index->bytes = malloc((index->size = (size_t)PyBytes_Size(found)) + 1)))
        memcpy(index->bytes, PyBytes_AsString(found), index->size);
    Py_XDECREF(found);
    task->thread = PyEval_SaveThread();
    return index->bytes ? 0 : -1;
}

static int is_side(Py_ssize_t side) { return 0 < side && side <= LONGEST_SIDE; }

static int get_ops(PyObject *steps, Op *ops) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(steps); i++) {
        Op *op = ops + i;
        if (i == MOST_OPS || !PyArg_Parse(PyTuple_GetItem(steps, i), "(i(ii)id(dd)(dd))", &op->kind, &op->height, &op->width,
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
        *out = (Output){.height = (int)shape[1], .width = (int)shape[2], .bytes = (uint8_t *)start, .stride = 3 * shape[2]};
    }
    return 0;
}

/* A path is a str, a file is bytes, and anything else should be an image. One that will not do stays empty. */
static void get_input(PyObject *input, Py_buffer *view, Sample *sample) {
    PyObject *name = NULL;
    if (PyUnicode_Check(input)) {
        if (PyUnicode_FSConverter(input, &name) && PyObject_GetBuffer(name, view, PyBUF_SIMPLE) == 0) sample->path = view->buf;
        Py_XDECREF(name);
    } else if (PyBytes_Check(input)) {
        sample->file = (Bytes){(uint8_t *)PyBytes_AsString(input), (size_t)PyBytes_Size(input)};
    } else if (input != Py_None) {
        get_image(input, view, &sample->image);
    }
    PyErr_Clear();
}

/* The caller releases the task, whatever the result. */
static int get_inputs(PyObject *inputs, Task *task) {
    task->samples = PyMem_Calloc(PyTuple_Size(inputs), sizeof(Sample));
    task->views = PyMem_Calloc(PyTuple_Size(inputs), sizeof(Py_buffer));
    if (!task->samples || !task->views) return PyErr_NoMemory(), -1;
    for (; task->count < PyTuple_Size(inputs); task->count++)
        get_input(PyTuple_GetItem(inputs, task->count), task->views + task->count, task->samples + task->count);
    return 0;
}

/* A list of what that gives for each sample, unless an exception is set. */
static PyObject *release(Task *task, PyObject *(*result_of)(const Sample *)) {
    PyObject *results = PyErr_Occurred() ? NULL : PyList_New(task->count);
    for (Py_ssize_t i = 0; i < task->count; i++) {
        PyObject *result = results ? result_of(task->samples + i) : NULL;
        if (result)
            PyList_SetItem(results, i, result);
        else
            Py_CLEAR(results);
        free(task->samples[i].index.bytes);
        PyBuffer_Release(task->views + i);
    }
    PyMem_Free(task->samples), PyMem_Free(task->views);
    return results;
}

static PyObject *size_found(const Sample *sample) {
    return sample->is_loaded ? Py_BuildValue("ii", sample->height, sample->width) : Py_NewRef(Py_None);
}

static PyObject *sizes(PyObject *self, PyObject *args) {
    Task task = {0};
    PyObject *inputs;
    if (PyArg_ParseTuple(args, "O!", &PyTuple_Type, &inputs) && get_inputs(inputs, &task) == 0) {
        Py_BEGIN_ALLOW_THREADS
        for (Sample *sample = task.samples; sample < task.samples + task.count; sample++) {
            sample->height = sample->image.height, sample->width = sample->image.width;
            sample->is_loaded = sample->image.pixels || size_of(sample, &sample->height, &sample->width) == 0;
        }
        Py_END_ALLOW_THREADS
    }
    return release(&task, size_found);
}

/* For ops that are planned here: they, the levels, the keys' parts, the batch and its rows. */
static int get_fixed_plan(PyObject *plan, Task *task, Op *ops, Py_buffer *column) {
    PyObject *steps, *given, *positions, *batch, *rows;
    unsigned long long epoch_key, stage, attempt;
    Output levels = {0};
    float *s = levels.scale, *b = levels.bias;
    int bgr = 0;
    if (!PyArg_ParseTuple(plan, "O!O(KO!KK)OO!", &PyTuple_Type, &steps, &given, &epoch_key, &PyTuple_Type, &positions, &stage, &attempt,
                          &batch, &PyTuple_Type, &rows) ||
        PyTuple_Size(positions) != task->count || PyTuple_Size(rows) != task->count || get_ops(steps, ops) < 0 ||
        (given != Py_None && !PyArg_Parse(given, "((fff)(fff)p)", s, s + 1, s + 2, b, b + 1, b + 2, &bgr)) ||
        PyObject_GetBuffer(batch, column, PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0)
        return -1;
    task->load.ops = ops, task->load.op_count = (size_t)PyTuple_Size(steps);
    for (Py_ssize_t i = 0; i < task->count; i++) {
        Sample *sample = task->samples + i;
        uint64_t position = PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(positions, i));
        sample->key = key_with(key_with(key_with(epoch_key, position), stage), attempt);
        if (PyErr_Occurred() || get_row(column, PyTuple_GetItem(rows, i), given == Py_None ? NULL : &levels, bgr, &sample->out) < 0) return -1;
    }
    return 0;
}

/* For ops that Python has planned: each sample's size, reduction, area, calls and arrays. */
static int get_plans(PyObject *plans, Task *task, Program *programs) {
    if (!programs || PyList_Size(plans) != task->count) return -1;
    for (Py_ssize_t i = 0; i < task->count; i++) {
        Sample *sample = task->samples + i;
        Window *area = &sample->area;
        PyObject *calls, *arrays;
        if (!PyArg_Parse(PyList_GetItem(plans, i), "((ii)i(iiii)OO)", &sample->height, &sample->width, &sample->reduction, &area->top,
                         &area->bottom, &area->left, &area->right, &calls, &arrays) ||
            area->top < 0 || area->left < 0 || !is_side((Py_ssize_t)area->bottom - area->top) || !is_side((Py_ssize_t)area->right - area->left) ||
            get_program(calls, arrays, programs + i) < 0)
            return -1;
        sample->calls = programs[i].calls, sample->call_count = programs[i].count;
    }
    return 0;
}

static PyObject *outcome_of(const Sample *sample) {
    if (!sample->is_loaded || !sample->index.size) return PyBool_FromLong(sample->is_loaded);
    return Py_BuildValue("y#y#", sample->content, (Py_ssize_t)KEY_BYTES, sample->index.bytes, (Py_ssize_t)sample->index.size);
}

static PyObject *load(PyObject *self, PyObject *args) {
    Task task = {0};
    Load *load = &task.load;
    Op ops[MOST_OPS];
    PyObject *inputs, *plan;
    Py_buffer column = {0}, scratch, notes;
    if (!PyArg_ParseTuple(args, "O!O(dpp)w*y*O", &PyTuple_Type, &inputs, &plan, &load->max_pixels, &load->full_decode, &load->ignores_exif,
                          &scratch, &notes, &task.find))
        return NULL;
    Program *programs = PyList_Check(plan) ? PyMem_Calloc(PyTuple_Size(inputs), sizeof(Program)) : NULL;
    if (get_inputs(inputs, &task) == 0 && (PyList_Check(plan) ? get_plans(plan, &task, programs) : get_fixed_plan(plan, &task, ops, &column)) == 0) {
        load->scratch = (Bytes){scratch.buf, (size_t)scratch.len}, load->notes = (Bytes){notes.buf, (size_t)notes.len};
        load->find_stored = task.find == Py_None ? NULL : find_stored;
        task.thread = PyEval_SaveThread();
        load_all(load, task.samples, (size_t)task.count);
        PyEval_RestoreThread(task.thread);
    } else if (!PyErr_Occurred()) {
        refuse("the plan does not fit the inputs");
    }
    for (Py_ssize_t i = 0; programs && i < task.count; i++) release_program(programs + i);
    PyMem_Free(programs);
    PyBuffer_Release(&column), PyBuffer_Release(&scratch), PyBuffer_Release(&notes);
    PyObject *outcomes = release(&task, outcome_of);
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
    {"sizes", sizes, METH_VARARGS, NULL},
    {"key_of", key_of, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, METHODS};

PyMODINIT_FUNC PyInit__native(void) {
    headrace_use_vectors = has_vectors();
    headrace_prepare_noise();
    return PyModule_Create(&MODULE);
}
