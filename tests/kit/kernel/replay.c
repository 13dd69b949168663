// Runs recorded calls of the kernel where Python cannot: under AddressSanitizer, or on another CPU.
//
// Standard input starts with a count of PNGs, and the height, width and filtered rows of each.
// Standard output gets those rows without their filters.
//
// Then come the calls that write a frame. Each is a Job, its four filters, three planes, and the
// offset and size of the result. Every array gets an allocation of exactly its size. For each call,
// standard output gets the result's memory from plain C, and then from SIMD.

#if __STDC_HOSTED__
#include <stdlib.h>
#include <unistd.h>
#else
#include "bare_arm.h"
#endif

#include "kernel.c"

static int64_t read_number(void) {
    int64_t number = 0;
    read(0, &number, sizeof number);
    return number;
}

static void *read_array(void) {
    int64_t size = read_number();
    void *array = calloc(size, 1);
    read(0, array, size);
    return array;
}

static void replay_pngs(void) {
    for (int64_t count = read_number(); count; count--) {
        int64_t height = read_number();
        int64_t width = read_number();
        uint8_t *rows = read_array();
        undo_png_filters(rows, height, width);
        write(1, rows, height * (3 * width + 1));
    }
}

int main(void) {
    replay_pngs();
    Job job;
    while (read(0, &job, sizeof job) == sizeof job) {
        Filter *filters[] = {&job.rows[0], &job.rows[1], &job.columns[0], &job.columns[1]};
        for (int i = 0; i < 4; i++) {
            filters[i]->first = read_array();
            filters[i]->weights = read_array();
        }
        Plane planes[3];
        for (int i = 0; i < 3; i++) {
            int64_t offset = read_number();
            planes[i].stride = read_number();
            planes[i].pixels = (uint8_t *)read_array() + offset;
        }
        int64_t offset = read_number();
        int64_t size = read_number();
        for (int simd = 0; simd < 2; simd++) {
            Workspace *work = calloc(workspace_bytes(&job), 1);
            uint8_t *out = calloc(size, 1);
            set_up(&job, work);
            (simd && has_simd() ? write_with_simd : write_portably)(work, planes, out + offset);
            write(1, out, size);
        }
    }
    return 0;
}
