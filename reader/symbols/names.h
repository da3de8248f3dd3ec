// Makes function and file names readable. The caller frees the results.
#pragma once

// Demangles C++ and Rust, and drops symbol versions and the suffixes of compiler-made clones.
char *readable_function(const char *symbol);

// Joins a relative file to an absolute directory, and resolves "." and "..". `directory` may be NULL.
char *readable_file(const char *directory, const char *file);
