// Names as people know them. The caller frees the results.
#pragma once

// Demangles C++ and Rust, and drops symbol versions and the suffixes of compiler-made clones.
char *readable_function(const char *symbol);

// Joins the two where that gives an absolute path, and takes out "." and "..". `directory` may be NULL.
char *readable_file(const char *directory, const char *file);
