#ifdef _WIN32
#include <windows.h>

#include "system.h"

/* A longer path is left to Python. */
#define LONGEST_PATH 2048

File file_open(const char *path, uint64_t *size) {
    wchar_t wide[LONGEST_PATH];
    LARGE_INTEGER found;
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide, LONGEST_PATH)) return NO_FILE;
    HANDLE file = CreateFileW(wide, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL, OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE) return NO_FILE;
    if (GetFileType(file) == FILE_TYPE_DISK && GetFileSizeEx(file, &found)) return *size = (uint64_t)found.QuadPart, (File)file;
    CloseHandle(file);
    return NO_FILE;
}

int file_read(File file, uint64_t at, uint8_t *into, size_t size) {
    OVERLAPPED place = {0};
    DWORD count;
    place.Offset = (DWORD)at, place.OffsetHigh = (DWORD)(at >> 32);
    return ReadFile((HANDLE)file, into, (DWORD)size, &count, &place) && count == size ? 0 : -1;
}

void file_close(File file) { CloseHandle((HANDLE)file); }

double seconds_now(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks), QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

#else
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "system.h"

File file_open(const char *path, uint64_t *size) {
    struct stat status;
    /* It asks first, since opening a pipe would end its writer's wait. */
    int file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (file < 0) return NO_FILE;
    if (fstat(file, &status) == 0) return *size = (uint64_t)status.st_size, file;
    close(file);
    return NO_FILE;
}

int file_read(File file, uint64_t at, uint8_t *into, size_t size) {
    for (ssize_t count; size; at += (uint64_t)count, into += count, size -= (size_t)count)
        if ((count = pread((int)file, into, size, (off_t)at)) <= 0) return -1;
    return 0;
}

void file_close(File file) { close((int)file); }

double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}
#endif
