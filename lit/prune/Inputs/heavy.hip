// The kernel NAME, with 300 kB of device data for each GPU.
#include "hip.h"

static __device__ char ballast[300000] = {1};
extern "C" __global__ void NAME(int *out) { *out = ballast[*out]++; }
