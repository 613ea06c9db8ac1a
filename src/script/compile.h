/* Builds a script while its file loads. One thread at a time. Errors are the context's, and sticky. */
#ifndef KEEL_SCRIPT_COMPILE_H
#define KEEL_SCRIPT_COMPILE_H

#include "script/script.h"

typedef struct script_loader {
    script *script;
    script_context context; /* makes loaded values in the module's memory */
    keel_status status;
} script_loader;

/* Gives the module an empty script. The loader must not move afterwards. `script` is NULL after a failure. */
void script_loader_begin(script_loader *loader, aten_module *m, keel_error *err);

/* Returns the script's one copy of the string with these bytes. */
script_value script_intern(script_loader *loader, const char *bytes, size_t length);

/* Finds or adds a global. NULL after a failure. */
script_global *script_declare(script_loader *loader, script_value name);

/* Compiles one file of code, whose definitions get `qualifier` and a dot before their names. The script's version
 * must be set. Bad syntax is KEEL_ERROR_FORMAT. An operator that Keel lacks is no error yet. */
void script_compile(script_loader *loader, const char *qualifier, const char *source, size_t length);

/* Compiles one function of Keel's own, which gets no global. NULL after a failure. */
script_function *script_compile_own(script_loader *loader, const char *source);

/* Finds everything that a name such as "aten.add" can mean. Returns NULL after a failure. */
const script_operator *script_resolve_operator(script_loader *loader, script_value name, bool wants_out_forms,
                                               bool is_in_file);

/* The source of a function of the prelude, or NULL. The prelude (prelude.c) defines some operators in terms of
 * others. */
const char *script_prelude_source(const char *name);

/* If an operator meant something else in files of this version, returns the name of the prelude's function for the old
 * meaning. Otherwise returns NULL. */
const char *script_old_operator(const char *name, int64_t version);

/* Gives the module a program for each method. Call it after the code and the root object have been read. */
void script_finish(script_loader *loader);

/* Sets a trace's example inputs on a method's parameters and ports. `examples` is a list with one item for each
 * parameter, and must outlive the method. */
void script_set_examples(script_loader *loader, program *p, const keel_value *examples);

#endif
