// A stand-in for CUDA's runtime, which appends each registered fatbinary to the file `registered`.
#include <stdint.h>
#include <stdio.h>

struct wrapper {
  uint32_t magic, version;
  const struct {
    uint64_t magic, entries_size;
  } *fatbinary;
};

void *__cudaRegisterFatBinary(const struct wrapper *wrapper) {
  FILE *file = fopen("registered", "a");
  fwrite(wrapper->fatbinary, 1, sizeof *wrapper->fatbinary + wrapper->fatbinary->entries_size, file);
  fclose(file);
  return (void *)wrapper;
}

void __cudaRegisterFatBinaryEnd(void) {}
void __cudaRegisterFunction(void) {}
void __cudaRegisterVar(void) {}
void __cudaUnregisterFatBinary(void) {}
void __cudaPopCallConfiguration(void) {}
void cudaLaunchKernel(void) {}
