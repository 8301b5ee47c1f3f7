/* A read-only mapping of a file, which reads as zeros instead of raising SIGBUS once the file is shortened. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

enum { MOST_RANGES = 4096 };

/* The handler may run on any thread at any time, so these are never moved or freed. */
static volatile struct Range {
    char *start;
    size_t size;
    int faulted;
} ranges[MOST_RANGES];
static struct sigaction previous;

typedef struct {
    PyObject_HEAD
    volatile struct Range *range;
    int file;
    struct stat status;
} Mapping;

static void on_bus_error(int number, siginfo_t *info, void *unused) {
    char *address = info->si_addr;
    for (volatile struct Range *range = ranges; range < ranges + MOST_RANGES; range++) {
        char *start = range->start;
        if (!start || address < start || address >= start + range->size) continue;
        range->faulted = 1;
        if (mmap(start, range->size, PROT_READ, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0) != MAP_FAILED) return;
    }
    /* Someone else's. The default comes next, in case the other handler passes it back to this one. */
    sigaction(number, &previous, NULL);
    previous = (struct sigaction){.sa_handler = SIG_DFL};
    raise(number);
}

/* Frameworks and faulthandler install handlers of their own whenever they are imported or enabled. */
static int install_handler(void) {
    struct sigaction present, ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    if (sigaction(SIGBUS, NULL, &present) < 0) return 0;
    if (present.sa_sigaction == on_bus_error && present.sa_flags & SA_SIGINFO) return 1;
    if (present.sa_sigaction != on_bus_error) previous = present;
    return sigaction(SIGBUS, &ours, NULL) == 0;
}

static int is_same_time(struct timespec a, struct timespec b) { return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec; }

static PyObject *is_intact(Mapping *self, PyObject *unused) {
    struct stat now, *then = &self->status;
    return PyBool_FromLong(!self->range->faulted && fstat(self->file, &now) == 0 && now.st_size == then->st_size &&
                           is_same_time(now.st_mtim, then->st_mtim) && is_same_time(now.st_ctim, then->st_ctim));
}

static PyObject *may_be_read(Mapping *self, PyObject *unused) {
    return install_handler() ? is_intact(self, NULL) : Py_NewRef(Py_False);
}

static PyObject *new_mapping(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    int file;
    if (!PyArg_ParseTuple(args, "i", &file)) return NULL;
    Mapping *self = (Mapping *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    volatile struct Range *range = ranges;
    while (range < ranges + MOST_RANGES && range->start) range++;
    void *start = MAP_FAILED;
    self->file = fcntl(file, F_DUPFD_CLOEXEC, 0);
    if (range == ranges + MOST_RANGES)
        errno = ENOMEM;
    else if (self->file >= 0 && fstat(self->file, &self->status) == 0)
        start = mmap(NULL, (size_t)self->status.st_size, PROT_READ, MAP_SHARED, self->file, 0);
    if (start == MAP_FAILED) {
        PyErr_SetFromErrno(PyExc_OSError);
        Py_DECREF((PyObject *)self);
        return NULL;
    }
    range->faulted = 0, range->size = (size_t)self->status.st_size, range->start = start;
    self->range = range;
    return (PyObject *)self;
}

static void free_mapping(Mapping *self) {
    if (self->range) {
        char *start = self->range->start;
        self->range->start = NULL;
        munmap(start, self->range->size);
    }
    if (self->file >= 0) close(self->file);
    PyObject *type = (PyObject *)Py_TYPE((PyObject *)self);
    PyObject_Free(self);
    Py_DECREF(type);
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    volatile struct Range *range = ((Mapping *)self)->range;
    return PyBuffer_FillInfo(view, self, range->start, (Py_ssize_t)range->size, 1, flags);
}

static long long nanoseconds(struct timespec time) { return time.tv_sec * 1000000000LL + time.tv_nsec; }

static PyObject *stamp_of(const struct stat *status) {
    return Py_BuildValue("[LLL]", (long long)status->st_size, nanoseconds(status->st_mtim), nanoseconds(status->st_ctim));
}

/* Each file's size, modification time and change time, or None. */
static PyObject *stamps_of(PyObject *self, PyObject *paths) {
    if (!PyList_Check(paths)) return PyErr_Format(PyExc_TypeError, "expected a list");
    Py_ssize_t count = PyList_Size(paths);
    struct Asked {
        PyObject *name;
        struct stat status;
        const char *path;
        int exists;
    } *asked = PyMem_Calloc(count, sizeof *asked);
    if (!asked) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        if (PyUnicode_FSConverter(PyList_GetItem(paths, i), &asked[i].name))
            asked[i].path = PyBytes_AsString(asked[i].name);
        else
            PyErr_Clear();
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++)
        asked[i].exists = asked[i].path && stat(asked[i].path, &asked[i].status) == 0;
    Py_END_ALLOW_THREADS
    PyObject *stamps = PyList_New(count);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *stamp = !stamps ? NULL : asked[i].exists ? stamp_of(&asked[i].status) : Py_NewRef(Py_None);
        if (stamp)
            PyList_SetItem(stamps, i, stamp);
        else
            Py_CLEAR(stamps);
        Py_XDECREF(asked[i].name);
    }
    PyMem_Free(asked);
    return stamps;
}

static PyMethodDef FUNCTIONS[] = {{"stamps_of", stamps_of, METH_O, NULL}, {NULL, NULL, 0, NULL}};
static PyMethodDef METHODS[] = {
    {"may_be_read", (PyCFunction)may_be_read, METH_NOARGS, NULL},
    {"is_intact", (PyCFunction)is_intact, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
static PyType_Slot SLOTS[] = {
    {Py_tp_new, new_mapping}, {Py_tp_dealloc, free_mapping}, {Py_tp_methods, METHODS}, {Py_bf_getbuffer, get_buffer}, {0, NULL},
};
static PyType_Spec MAPPING = {"headrace.cache.mapping.Mapping", sizeof(Mapping), 0, Py_TPFLAGS_DEFAULT, SLOTS};
static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, FUNCTIONS};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&MODULE), *type = module ? PyType_FromSpec(&MAPPING) : NULL;
    if (!type || PyModule_AddType(module, (PyTypeObject *)type) < 0) Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
