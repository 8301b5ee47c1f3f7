#include "arguments.h"

#include <string.h>

int refuse(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return -1;
}

static int is_side(Py_ssize_t side) { return 0 < side && side <= LONGEST_SIDE; }

int get_image(PyObject *array, Py_buffer *view, Image *image) {
    if (PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) return -1;
    const Py_ssize_t *shape = view->shape;
    if (view->ndim != 3 || !is_side(shape[0]) || !is_side(shape[1]) || shape[2] != 3 || strcmp(view->format, "B"))
        return refuse("expected a uint8 array of shape (height, width, 3)");
    *image = (Image){view->buf, (int)shape[0], (int)shape[1], 3 * shape[1]};
    return 0;
}

/* A region is the number of an array, an offset in it, a height, a width and a stride. */
static int get_region(const Program *program, PyObject *region, int has_planes, Image *image) {
    Py_ssize_t n[5];
    if (!PyTuple_Check(region) || PyTuple_Size(region) != 5) return refuse("expected a region");
    for (int i = 0; i < 5; i++)
        if ((n[i] = PyLong_AsSsize_t(PyTuple_GetItem(region, i))) < 0) return PyErr_Occurred() ? -1 : refuse("a region is negative");
    double size = has_planes ? 12.0 * n[2] * n[3] : (double)n[4] * (n[2] - 1) + 3.0 * n[3];
    if (n[0] >= program->array_count || !is_side(n[2]) || !is_side(n[3]) || n[4] < 3 * n[3] || n[1] + size > program->views[n[0]].len)
        return refuse("a region lies outside its array");
    *image = (Image){(uint8_t *)program->views[n[0]].buf + n[1], (int)n[2], (int)n[3], n[4]};
    return has_planes && (uintptr_t)image->pixels % sizeof(float) ? refuse("floats must be aligned") : 0;
}

static int get_call(Program *program, PyObject *given, Call *call) {
    PyObject *from, *to, *numbers;
    if (!PyArg_Parse(given, "(iOOO!)", &call->kind, &from, &to, &PyTuple_Type, &numbers)) return -1;
    const Py_ssize_t count = PyTuple_Size(numbers);
    if (count > MOST_NUMBERS) return refuse("too many numbers");
    for (; call->count < count; call->count++)
        if ((call->numbers[call->count] = PyFloat_AsDouble(PyTuple_GetItem(numbers, call->count))) == -1 && PyErr_Occurred()) return -1;
    if (PyTuple_Check(from) ? get_region(program, from, 0, &call->from) < 0
                            : from != Py_None && get_image(from, program->views + program->view_count++, &call->from) < 0)
        return -1;
    return get_region(program, to, headrace_writes_planes(call), &call->to);
}

int get_program(PyObject *calls, PyObject *arrays, Program *program) {
    if (!PyList_Check(calls) || !PyList_Check(arrays)) return refuse("expected two lists");
    program->calls = PyMem_Calloc(program->count = (size_t)PyList_Size(calls), sizeof(Call));
    program->array_count = PyList_Size(arrays);
    program->views = PyMem_Calloc((size_t)program->array_count + program->count, sizeof(Py_buffer));
    if (!program->calls || !program->views) return PyErr_NoMemory(), -1;
    for (Py_ssize_t *i = &program->view_count; *i < program->array_count; ++*i)
        if (PyObject_GetBuffer(PyList_GetItem(arrays, *i), program->views + *i, PyBUF_WRITABLE) < 0) return -1;
    for (size_t i = 0; i < program->count; i++)
        if (get_call(program, PyList_GetItem(calls, i), program->calls + i) < 0) return -1;
    return 0;
}

void release_program(Program *program) {
    for (Py_ssize_t i = 0; i < program->view_count; i++) PyBuffer_Release(program->views + i);
    PyMem_Free(program->views), PyMem_Free(program->calls);
}
