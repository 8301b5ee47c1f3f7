/* From Python's objects to the kernels' arguments. Each returns 0, or -1 with an exception set. */
#ifndef HEADRACE_ARGUMENTS_H
#define HEADRACE_ARGUMENTS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "kernels.h"

/* Calls, and a hold on the arrays that they refer to. */
typedef struct {
    Call *calls;
    size_t count;
    /* Those that regions lie in come first, and then the images that are sources themselves. */
    Py_buffer *views;
    Py_ssize_t array_count, view_count;
} Program;

int refuse(const char *message);
/* The caller releases `view`. */
int get_image(PyObject *array, Py_buffer *view, Image *image);
/* Both are lists. The caller releases `program`, which starts as zeros, whatever the result. */
int get_program(PyObject *calls, PyObject *arrays, Program *program);
void release_program(Program *program);

#endif
