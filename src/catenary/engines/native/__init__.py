"""The native engine: graphs become loops, and loops become vector code through LLVM."""
