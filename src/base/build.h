/* What tells one build of the library from another. */
#ifndef KEEL_BASE_BUILD_H
#define KEEL_BASE_BUILD_H

/* A digest of the library's sources, its compiler and its target, as text. cmake/BuildIdentity.cmake writes it. */
extern const char build_identity[];

#endif
