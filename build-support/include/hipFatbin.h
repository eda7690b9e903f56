/* Builds HIP fat binaries in memory, in the manner of NVIDIA's nvFatbin. Link with -lofflink.
 *
 * Every function copies what it is given, and a failed call changes nothing. One handle must
 * not be used by two threads at once; different handles are independent.
 *
 * SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

#ifndef HIPFATBIN_H
#define HIPFATBIN_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  HIPFATBIN_SUCCESS = 0,
  HIPFATBIN_ERROR_NULL_POINTER = 1,
  /* A size of 0, or no architecture to remove. */
  HIPFATBIN_ERROR_EMPTY_INPUT = 2,
  /* The input is not of the kind that the function takes. */
  HIPFATBIN_ERROR_UNSUPPORTED_ACTION = 3,
  /* The input is damaged, or is not a fat binary. */
  HIPFATBIN_ERROR_INVALID_FATBIN = 4,
  HIPFATBIN_ERROR_NOT_FOUND = 5,
  HIPFATBIN_ERROR_ARCH_MISMATCH = 6,
  HIPFATBIN_ERROR_UNRECOGNIZED_OPTION = 7,
  HIPFATBIN_ERROR_LINK_FAILED = 8,
  HIPFATBIN_ERROR_INTERNAL = 9
} hipFatbinResult;

typedef struct hipFatbin *hipFatbinHandle;

/* Options:
 *   -compress, -compress=true, -compress-all   compress with zstd
 *   -compress=false                            do not; the default
 *   -arch=ID[,ID]                              lower the SPIR-V to a code object for these GPUs
 *   -llvm-bin=DIR                              where LLVM is, for relocatable code and -arch
 *   -64, -g, -host=linux                       accepted, without effect */
hipFatbinResult hipFatbinCreate(hipFatbinHandle *handle, const char **options, size_t count);

/* Frees the handle and sets it to NULL. */
hipFatbinResult hipFatbinDestroy(hipFatbinHandle *handle);

/* Adds a linked AMD code object, in place of any for the same target. `arch` is a target ID such
 * as "gfx90a:xnack+" that agrees with the code object's own, or "" for that one. A bundle has no
 * room for `identifier`, which may be NULL. */
hipFatbinResult hipFatbinAddCubin(hipFatbinHandle handle, const void *code, size_t size,
                                  const char *arch, const char *identifier);

/* Adds a SPIR-V module as the architecture "amdgcnspirv". With -arch, all modules that are added,
 * also within bundles, are lowered as one program when the size is asked for. If there are
 * several, the fat binary has only the code objects. */
hipFatbinResult hipFatbinAddSPIRV(hipFatbinHandle handle, const void *code, size_t size,
                                  const char *identifier);

/* Adds every device image of another bundle, compressed or not. */
hipFatbinResult hipFatbinAddFatbin(hipFatbinHandle handle, const void *code, size_t size);

/* Adds relocatable amdgcn code: an object, bitcode, or a host object that embeds either. All
 * that is added for one target is linked together when the size is asked for. */
hipFatbinResult hipFatbinAddReloc(hipFatbinHandle handle, const void *code, size_t size);

/* Removes the code for `arch`. "gfx90a" also stands for "gfx90a:xnack+" and the like. */
hipFatbinResult hipFatbinRemoveArch(hipFatbinHandle handle, const char *arch);

/* Builds the fat binary and gives its size. */
hipFatbinResult hipFatbinSize(hipFatbinHandle handle, size_t *size);

/* Copies the fat binary to a buffer of that size; HIPFATBIN_ERROR_INTERNAL if it was not asked
 * for since the last change. The HIP runtime wants the buffer aligned to 4096 bytes. */
hipFatbinResult hipFatbinGet(hipFatbinHandle handle, void *buffer);

/* The version of this interface. */
hipFatbinResult hipFatbinVersion(unsigned int *major, unsigned int *minor);

/* A fixed description; never NULL. */
const char *hipFatbinGetErrorString(hipFatbinResult result);

/* Why the last attempt to add or build failed, with the linker's messages; never NULL. It is
 * valid until the next call with this handle. */
const char *hipFatbinGetErrorLog(hipFatbinHandle handle);

#ifdef __cplusplus
}
#endif

#endif
