// A stand-in for the HIP runtime. It prints the target and a checksum of each image that a wrapper
// leads it to, and so reads every byte that the real one could.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct wrapper {
  uint32_t magic, version;
  const unsigned char *bundle;
};

void print_bundle(const unsigned char *bundle) {
  if (memcmp(bundle, "__CLANG_OFFLOAD_BUNDLE__", 24) || (uintptr_t)bundle % 4096)
    abort();

  uint64_t count;
  memcpy(&count, bundle + 24, sizeof count);
  const unsigned char *next = bundle + 32;
  while (count--) {
    struct {
      uint64_t offset, size, id_length;
    } entry;
    memcpy(&entry, next, sizeof entry);
    const unsigned char *id = next + sizeof entry;
    next = id + entry.id_length;

    unsigned sum = 0;
    for (uint64_t i = 0; i < entry.size; i++)
      sum = sum * 31 + bundle[entry.offset + i];
    if (entry.size)
      printf("%.*s %x\n", (int)entry.id_length, id, sum);
  }
}

void *__hipRegisterFatBinary(const struct wrapper *wrapper) {
  print_bundle(wrapper->bundle);
  return (void *)wrapper;
}

void __hipRegisterFunction(void) {}
void __hipRegisterVar(void) {}
void __hipUnregisterFatBinary(void) {}
void __hipPopCallConfiguration(void) {}
void hipLaunchKernel(void) {}
