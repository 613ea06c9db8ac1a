/* Reads the rows of a table that a matmul has packed, as when a language model ties its embedding to its output. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_PACKED_TABLE_H
#define KEEL_BACKENDS_CPU_CONTRACTION_PACKED_TABLE_H

#include "backends/cpu/contraction/panels.h"
#include "base/shape.h"

typedef struct packed_table {
    panel_format format;
    bool rows_are_columns; /* each row of the table is a column of the packed matrix */
} packed_table;

/* `layout` is the plain form, [rows, columns]. False if it is not the matrix that `packing` packs, or its transpose. */
bool packed_table_of(const ir_packing *packing, keel_dtype dtype, const tensor_layout *layout, packed_table *out);

/* Copies a row, which must exist, to dense memory. Safe from any thread. */
void packed_table_read_row(const packed_table *table, const void *packed, int64_t row, void *out);

#endif
