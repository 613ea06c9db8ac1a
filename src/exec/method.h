/* A method is one of a model's programs, with its public description. Immutable, and safe from any thread. */
#ifndef KEEL_EXEC_METHOD_H
#define KEEL_EXEC_METHOD_H

#include "aten/module.h"

typedef struct model_method {
    keel_method description; /* first, because callers hand back its address */
    keel_model *model;
    const program *program;
    size_t index; /* among the model's methods */
} model_method;

static inline const model_method *method_of(const keel_method *description) {
    return (const model_method *)description;
}

/* Fills in `description` from the finished program, with its lists in `memory`. False if memory runs out. */
KEEL_MUST_CHECK bool method_describe(model_method *m, region *memory);

/* Fails with KEEL_ERROR_UNSUPPORTED, and a list of all that Keel lacks to run the method, if there is anything. */
KEEL_MUST_CHECK keel_status method_check_support(const model_method *m, keel_error *err);

/* As method_check_support, for a call with plain tensors. It also fails if the method takes or gives other values. */
KEEL_MUST_CHECK keel_status method_check_ports(const model_method *m, keel_error *err);

#endif
