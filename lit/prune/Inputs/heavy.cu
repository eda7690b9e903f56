// The kernel NAME, with 300 kB of device data for each GPU.
__device__ int BALLAST[75000] = {1};
extern "C" __global__ void NAME(int *out) { *out = BALLAST[*out]++; }
