#include "sequences.h"

#include <stdlib.h>
#include <string.h>

#include "../platform.h"

void sequences_attach(sequence_table *table, infer_job *j) {
    const char *id = j->request.sequence;
    if (!id || !keel_model_has_state(j->model->model)) return;
    served_sequence *s = table->first;
    while (s && (s->model != j->model || strcmp(s->id, id) != 0)) s = s->next;
    bool is_new = j->request.starts_sequence && (!s || !s->is_counted);
    if (is_new && table->count >= (size_t)table->limits->sequences) {
        infer_job_refuse(j, STATUS_UNAVAILABLE, "the server has its limit of %d sequences, which --max-sequences sets",
                         table->limits->sequences);
        return;
    }
    if (!s) {
        s = or_exit(malloc(sizeof *s));
        *s = (served_sequence){table->first, j->model, or_exit(strdup(id))};
        table->first = s;
    }
    s->is_counted |= is_new;
    table->count += is_new;
    s->job_count++;
    j->sequence = s;
}

static void drop(sequence_table *table, served_sequence **link) {
    served_sequence *s = *link;
    *link = s->next;
    table->count -= s->is_counted;
    keel_runner_free(s->runner);
    free(s->id);
    free(s);
}

void sequences_detach(sequence_table *table, infer_job *j) {
    served_sequence *s = j->sequence, **link = &table->first;
    if (!s) return;
    j->sequence = NULL;
    s->last_use = platform_clock();
    if (--s->job_count > 0 || s->runner) return;
    while (*link != s) link = &(*link)->next;
    drop(table, link);
}

void sequences_expire(sequence_table *table, int64_t before) {
    for (served_sequence **link = &table->first; *link;) {
        if ((*link)->job_count == 0 && (*link)->last_use < before) {
            drop(table, link);
        } else {
            link = &(*link)->next;
        }
    }
}

void sequence_run(infer_job *j) {
    served_sequence *s = j->sequence;
    keel_runner *runner = s->runner;
    keel_error err;
    if (j->request.starts_sequence && keel_runner_create(j->model->model, &runner, &err) != KEEL_OK) {
        infer_job_fail(j, &err);
    } else if (!runner) {
        infer_job_refuse(j, STATUS_BAD_REQUEST,
                         "the sequence '%s' is not open: it needs sequence_start, or was idle for too long",
                         s->id + (s->id[0] == '"'));
    } else if (infer_job_run(j, runner)) {
        if (runner != s->runner) keel_runner_free(s->runner);
        s->runner = j->request.ends_sequence ? NULL : runner;
    } else if (runner == s->runner) {
        return;
    }
    if (runner != s->runner) keel_runner_free(runner);
}
