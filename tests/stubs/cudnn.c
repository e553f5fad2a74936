// A stand-in for cuDNN 9 with one op: f32 softmax over rows. STUB_FAULT says what the FAST
// algorithm does wrong, and STUB_MISMATCH makes a sub-library's version check fail.
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef MINOR
#define MINOR 0
#endif

int cudnnGetProperty(int which, int *value) { *value = which == 0 ? 9 : which == 1 ? MINOR : 0; return 0; }
int cudnnGraphVersionCheck(void) { return 0; }
int cudnnOpsVersionCheck(void) { return getenv("STUB_MISMATCH") ? 1002 : 0; }
int cudnnCreate(void **handle) { *handle = (void *)1; return 0; }
int cudnnSetStream(void) { return 0; }
int cudnnCreateTensorDescriptor(int **dims) { *dims = malloc(2 * sizeof(int)); return 0; }
int cudnnDestroyTensorDescriptor(int *dims) { free(dims); return 0; }

int cudnnSetTensorNdDescriptor(int *dims, int dtype, int rank, const int *given) {
    memcpy(dims, given, 2 * sizeof(int));
    return 0;
}

int cudnnSoftmaxForward(void *handle, int algorithm, int mode, void *alpha, const int *dims,
                        float *x, void *beta, void *same_dims, float *y) {
    static int calls;
    const char *fault = algorithm == 0 && getenv("STUB_FAULT") ? getenv("STUB_FAULT") : "";
    const int width = dims[1], all = dims[0] * width;
    if (!strcmp(fault, "abort")) { puts("the last words"); fflush(stdout); abort(); }
    if (!strcmp(fault, "hang")) sleep(600);
    if (!strcmp(fault, "error")) return 5000;
    if (!strcmp(fault, "error-once") && open("failed", O_CREAT | O_EXCL, 0600) >= 0) return 5000;
    if (!strcmp(fault, "lose-gpu") && dims[0] == 30 && creat("lost", 0600) >= 0) abort();
    if (!strcmp(fault, "refuse")) return 3000;
    if (!strcmp(fault, "idle")) return 0;
    if (!strcmp(fault, "idle-then-refuse")) return calls++ ? 3000 : 0;
    for (int row = 0; row < all; row += width) {
        double sum = 0;
        for (int i = row; i < row + width; i++) sum += exp(x[i]);
        for (int i = row; i < row + width; i++) y[i] = exp(x[i]) / sum;
    }
    if (!strcmp(fault, "overrun")) y[all] = 0;
    if (!strcmp(fault, "underrun")) y[-1] = 0;
    if (!strcmp(fault, "input")) x[3] += 1;
    if (!strcmp(fault, "second-run") && ++calls == 2) y[5] *= 2;
    if (!strcmp(fault, "sixth-run") && ++calls == 6) y[5] *= 2;
    return 0;
}
