/* What the native load needs of the operating system. */
#ifndef HEADRACE_SYSTEM_H
#define HEADRACE_SYSTEM_H

#include <stddef.h>
#include <stdint.h>

typedef intptr_t File;
#define NO_FILE ((File)-1)

/* The path is in Python's encoding of file names. Anything but a plain file gives NO_FILE. */
File file_open(const char *path, uint64_t *size);
/* Returns 0 if it read all that many bytes, and -1 otherwise. */
int file_read(File file, uint64_t at, uint8_t *into, size_t size);
void file_close(File file);

double seconds_now(void);

#endif
