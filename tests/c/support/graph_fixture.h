/* A cmocka fixture with an empty graph and its builder. Tearing it down fails the test if memory has leaked. */
#ifndef KEEL_TESTS_SUPPORT_GRAPH_FIXTURE_H
#define KEEL_TESTS_SUPPORT_GRAPH_FIXTURE_H

#include "ir/builder.h"
#include "support/allocator.h"

typedef struct fixture {
    test_allocator allocator;
    heap memory;
    ir_graph graph;
    ir_builder builder;
    keel_error err;
} fixture;

static inline int set_up(void **state) {
    static fixture f;
    test_heap_init(&f.memory, &f.allocator);
    f.graph = ir_graph_make(&f.memory);
    f.builder = ir_builder_make(&f.graph, &f.err);
    *state = &f;
    return 0;
}

static inline int tear_down(void **state) {
    fixture *f = *state;
    ir_graph_free(&f->graph);
    return f->allocator.live != 0;
}

static inline ir_value input(fixture *f, tensor_shape shape) {
    return ir_input(&f->builder, f->graph.input_count, KEEL_FLOAT32, shape);
}

#endif
