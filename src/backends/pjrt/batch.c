/* Writes a lease's commands into its channel, and reads the answers. */
#include <string.h>

#include "backends/pjrt/link_state.h"

#define CHANNEL_GRAIN ((size_t)64 << 10)

/* Where a payload goes after its batch. The list is not in the shared memory, which the plugin could damage. */
typedef struct answer {
    void *to;
    size_t offset, bytes;
} answer;

void lease_clear_batch(pjrt_lease *lease) {
    lease->bytes = sizeof(pjrt_batch);
    lease->answer_count = 0;
    lease->work = (pjrt_work){0};
}

static void take_releases(pjrt_lease *lease, pjrt_batch *batch) {
    pjrt_process *p = lease->process;
    mutex_lock(&lease->link->lock);
    size_t count = batch->release_count = min_size(p->release_count, PJRT_MOST_RELEASES);
    p->release_count -= count;
    if (count > 0) memcpy(batch->releases, (pjrt_id *)p->releases.data + p->release_count, count * sizeof(pjrt_id));
    if (p->release_count == 0) p->release_bytes = 0;
    mutex_unlock(&lease->link->lock);
}

static keel_status read_answers(const pjrt_lease *lease, const pjrt_batch *batch, keel_error *err) {
    keel_status status = batch->outcome.status;
    if (status != KEEL_OK) {
        bool is_known = status == KEEL_ERROR_MEMORY || status == KEEL_ERROR_UNSUPPORTED;
        return error_set(err, is_known ? status : KEEL_ERROR_DEVICE, "%.*s", (int)sizeof err->message - 1,
                         batch->outcome.message);
    }
    const answer *answers = lease->answers.data;
    for (size_t i = 0; i < lease->answer_count; i++) {
        memcpy(answers[i].to, (const char *)batch + answers[i].offset, answers[i].bytes);
    }
    return KEEL_OK;
}

static keel_status exchange(pjrt_lease *lease, bool *may_have_donated, keel_error *err) {
    pjrt_batch *batch = batch_of(lease->channel);
    batch->bytes = lease->bytes;
    batch->is_done = batch->has_taken_donations = false;
    take_releases(lease, batch);
    keel_status status = lease_await_answer(lease, err);
    *may_have_donated = status != KEEL_OK || batch->has_taken_donations;
    if (status == KEEL_OK) status = read_answers(lease, batch, err);
    lease_clear_batch(lease);
    return status;
}

keel_status lease_flush(pjrt_lease *lease, bool *may_have_donated, keel_error *err) {
    if (lease->bytes == sizeof(pjrt_batch)) return KEEL_OK;
    return exchange(lease, may_have_donated ? may_have_donated : &(bool){false}, err);
}

/* A batch that outgrows the memory is sent in two, and the memory grows so that the next one like it fits. */
static keel_status make_room(pjrt_lease *lease, size_t bytes, keel_error *err) {
    if (!lease->channel) KEEL_TRY(channel_open(lease->process->child, &lease->channel, err));
    size_t had = channel_memory_of(lease->channel).bytes, wanted = lease->bytes + bytes;
    if (wanted <= had) return KEEL_OK;
    KEEL_TRY(lease_flush(lease, NULL, err));
    wanted = max_size(min_size(wanted + wanted / 4, MOST_CHANNEL_BYTES), lease->bytes + bytes);
    return wanted > had ? channel_resize(lease->channel, align_up(wanted, CHANNEL_GRAIN), err) : KEEL_OK;
}

keel_status lease_add(pjrt_lease *lease, const pjrt_command *command, void *answer_to, void **payload,
                      keel_error *err) {
    size_t bytes = pjrt_command_bytes(command->payload_bytes);
    KEEL_TRY(make_room(lease, bytes, err));
    if (answer_to) {
        size_t used = lease->answer_count * sizeof(answer);
        if (!heap_buffer_reserve(&lease->link->heap, &lease->answers, used + sizeof(answer), used)) {
            return error_no_memory(err, "a run's transfers");
        }
        ((answer *)lease->answers.data)[lease->answer_count++] =
            (answer){answer_to, lease->bytes + sizeof *command, command->payload_bytes};
    }
    char *place = (char *)batch_of(lease->channel) + lease->bytes;
    memcpy(place, command, sizeof *command);
    *payload = place + sizeof *command;
    lease->bytes += bytes;
    return KEEL_OK;
}

void lease_expect(pjrt_lease *lease, pjrt_work work) { lease->work = work; }

void lease_send_releases(pjrt_lease *lease) {
    keel_error ignored;
    if (make_room(lease, 0, &ignored) == KEEL_OK) exchange(lease, &(bool){false}, &ignored);
}
