/* Interval analysis of the pending graph: bounds on a value's elements, without computing it. */
#ifndef KEEL_LAZY_RANGES_H
#define KEEL_LAZY_RANGES_H

#include "lazy/session.h"

/* Every element is from `low` to `high`. For a dtype that int64 cannot order, such as a float, all that can be known is
 * that the elements are equal: both ends are then the bits of that `scalar`. */
typedef struct element_range {
    int64_t low, high;
} element_range;

/* The session's `facts` must have an entry for x. The range may be wider than the true one, but never narrower. It
 * reads inputs by session_read_input. */
element_range range_of(lazy_session *s, ir_value x);

#endif
