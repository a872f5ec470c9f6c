"""Writing a whole shader's program in LLVM's IR, for a GPU or for the CPU."""
