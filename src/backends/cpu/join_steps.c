/* Finds the pairs of steps that one kernel can do without storing the value between them. */
#include <string.h>

#include "backends/cpu/schedule.h"

static const cpu_pairing *pairing_for(const draft_step *first, const draft_step *second) {
    for (const cpu_pairing *pairing = cpu_pairings; pairing->both; pairing++) {
        if (pairing->first == first->kernel && pairing->second == second->kernel) return pairing;
    }
    return NULL;
}

static bool feeds_only(const draft_step *first, const draft_step *second, const size_t *readers) {
    const buffer *between = first->output.buffer;
    return between->kind == BUFFER_ARENA && readers[between->id] == 1 && second->inputs[0].buffer == between &&
           placements_lie_alike(&first->output, &second->inputs[0]);
}

/* Makes `first` the joined step, and unlinks the next one. Nothing changes if the kernel declines. */
static void try_to_join(schedule *s, draft_step *first, const cpu_kernel *kernel) {
    draft_step joined = *first->next;
    size_t own_count = (size_t)joined.input_count;
    joined.kernel = kernel;
    joined.producer = first;
    joined.input_count += first->input_count;
    joined.inputs = schedule_alloc(s, (size_t)joined.input_count, sizeof *joined.inputs);
    joined.requests = schedule_alloc(s, (size_t)joined.input_count, sizeof *joined.requests);
    draft_step *kept = schedule_alloc(s, 1, sizeof *kept);
    if (!joined.inputs || !joined.requests || !kept) return;
    memcpy(joined.inputs, first->next->inputs, own_count * sizeof *joined.inputs);
    memcpy(joined.inputs + own_count, first->inputs, (size_t)first->input_count * sizeof *joined.inputs);
    joined.inputs[0].buffer = NULL;

    cpu_site site;
    if (!schedule_site(s, &joined, &site) || !kernel->choose(&site, NULL)) return;
    first->output.buffer->bytes = 0;
    *kept = *first;
    joined.producer = kept;
    if (!joined.next) s->last = first;
    *first = joined;
    s->step_count--;
}

void schedule_join_steps(schedule *s) {
    size_t *readers = schedule_alloc(s, s->buffer_count, sizeof *readers);
    if (!readers || s->options->flags & KEEL_LOAD_NO_PASSES) return;
    for (const draft_step *step = s->first; step; step = step->next) {
        for (int i = 0; i < step->input_count; i++) {
            if (step->inputs[i].buffer) readers[step->inputs[i].buffer->id]++;
        }
    }
    for (draft_step *step = s->first; step && step->next; step = step->next) {
        const cpu_pairing *pairing = pairing_for(step, step->next);
        if (pairing && feeds_only(step, step->next, readers)) try_to_join(s, step, pairing->both);
    }
}
