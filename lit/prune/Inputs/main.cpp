// Catches an exception. The unwind tables that this takes lie behind the fat binaries.
int main() {
  try {
    throw 0;
  } catch (int status) {
    return status;
  }
}
