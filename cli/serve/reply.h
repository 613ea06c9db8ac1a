/* The reply to an inference request. Each of the writers finishes the job, and copies what it is given. Only the thread
 * that holds the job may call them. A reply that cannot be sent refuses the job. */
#ifndef KEEL_CLI_SERVE_REPLY_H
#define KEEL_CLI_SERVE_REPLY_H

#include "infer_job.h"

/* Triton names the tensors of a script by position, as in INPUT__0. SIZE_MAX for a name that is not of that form. */
size_t position_in_name(const char *name);

/* Fails if the request wants an output that the method's ports show it to lack, so that no state changes in vain. */
keel_status reply_check_wanted(const request *r, const keel_method *method, keel_error *err);

/* Replies with one dense tensor for each of the method's outputs. */
void reply_with_tensors(infer_job *j, const keel_tensor *outputs);

/* Replies with the tensors and numbers in a script's result, named by their paths in it. */
void reply_with_value(infer_job *j, const keel_value *result);

#endif
