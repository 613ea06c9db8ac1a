/* The identity of this build of the library. It is a constant, so any thread may read it. */
#ifndef KEEL_BASE_BUILD_H
#define KEEL_BASE_BUILD_H

/* A digest of the library's sources, its compiler and its target, as text. cmake/BuildIdentity.cmake writes it. */
extern const char build_identity[];

#endif
