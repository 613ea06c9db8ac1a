/* Reads the schemas of the operator table. Safe from any thread. */
#ifndef KEEL_ATEN_SCHEMA_H
#define KEEL_ATEN_SCHEMA_H

#include "aten/operator.h"

/* Builds the parameters in `memory`, with room for one more at the end. A schema that does not parse is
 * KEEL_ERROR_INTERNAL. */
KEEL_MUST_CHECK keel_status schema_parse(const char *schema, region *memory, aten_parameter **parameters, size_t *count,
                                         keel_error *err);

#endif
