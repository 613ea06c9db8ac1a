/* A plan writes new parameters in place only if nothing else in it reads them. Otherwise it needs room for a second
 * copy of each, and of the optimiser's state. So large updates run before the operator that first makes use of them. */
#ifndef KEEL_LAZY_UPDATES_H
#define KEEL_LAZY_UPDATES_H

#include "lazy/session_state.h"

/* Adds up the bytes that pending updates replace. Call it after recording each call. */
void updates_count(lazy_session *s);

/* Whether to sync before recording this call. */
bool updates_are_due(const lazy_session *s, const aten_operator *op, const aten_value *args);

#endif
