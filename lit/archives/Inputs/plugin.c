// An archive member that no object refers to. If the host linker extracts it, the program starts
// by running its kernel, and prints "plugin 42".

#define NAME plugin
#define VALUE 42
#include "../../../fixtures/openmp/kernel.c"

int printf(const char *, ...);

__attribute__((constructor)) static void announce(void) { printf("plugin %d\n", plugin()); }
