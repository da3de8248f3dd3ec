#include "attach/record/admission.h"

#include "attach/base/console.h"
#include "attach/record/summary.h"
#include "attach/record/supervisor.h"

#include <signal.h>

// So that the main loop gets its turn, and descriptors do not run out.
enum { MOST_AT_ONCE = 512 };

// A process that has its hooks, and waits for its reader.
struct newcomer {
    int socket; // -1 once it was let go
    struct recording *recording;
    struct error warning;
};

struct batch {
    struct supervisor *supervisor;
    VECTOR(struct newcomer) newcomers;
    size_t heard;
};

// The recording that this applicant starts or, after an exec, continues.
static struct recording *recording_for(struct supervisor *supervisor, pid_t pid, struct error *error)
{
    struct recording *recording = supervisor_find(supervisor, pid);
    struct target target;
    if (!target_init(&target, pid, false, error))
        return NULL;
    if (recording) {
        target_deinit(&recording->target);
        recording->target = target;
        recording->expects_exec = false;
        recording->new_image_us = 0;
    } else if ((recording = recording_new(supervisor->setup, &target, error))) {
        vector_push(&supervisor->recordings, recording);
    }
    return recording;
}

static void report_failure(struct supervisor *supervisor, pid_t pid, const struct error *error)
{
    console_say("cannot record %d: %s", pid, error->text);
    supervisor->failed = true;
}

static void refuse(struct supervisor *supervisor, pid_t pid, const struct error *error)
{
    struct recording *recording = supervisor_find(supervisor, pid);
    // A child that was killed as it joined has nothing to record.
    if (pid == supervisor->program || proc_live_thread(pid))
        report_failure(supervisor, pid, error);
    if (!recording)
        return;
    // None of its own code has run yet, and it was started only to be recorded.
    if (recording->state == RECORDING_WAITING && pid == supervisor->program)
        supervisor->is_refused = kill(pid, SIGKILL) == 0;
    recording_finish(recording, END_EXEC, 0);
}

static void admit(struct batch *batch, struct applicant *applicant)
{
    struct supervisor *supervisor = batch->supervisor;
    struct error warning = {""}, error;
    struct recording *recording = supervisor_find(supervisor, applicant->pid);
    if (joining_has_given_up(applicant, &error)) {
        report_failure(supervisor, applicant->pid, &error);
        if (recording)
            recording_finish(recording, END_EXEC, 0);
        return;
    }
    recording = recording_for(supervisor, applicant->pid, &error);
    if (recording && joining_admit(applicant, recording, supervisor->setup, &warning, &error))
        vector_push(&batch->newcomers, (struct newcomer){take_fd(&applicant->socket), recording, warning});
    else
        refuse(supervisor, applicant->pid, &error);
}

static void welcome(struct supervisor *supervisor, struct newcomer *newcomer)
{
    const struct setup *setup = supervisor->setup;
    struct recording *recording = newcomer->recording;
    struct error error;
    AUTO_CLOSE int socket = take_fd(&newcomer->socket);
    if (socket < 0)
        return;
    if (!recording_start_reader(recording, setup, &error)) {
        report_failure(supervisor, recording->target.pid, &error);
        recording_finish(recording, END_EXEC, 0);
        return;
    }
    if (!recording_begin(recording, &setup->options, &error) || !output_publish(&recording->output, &error)) {
        refuse(supervisor, recording->target.pid, &error);
        return;
    }
    if (newcomer->warning.text[0])
        console_say("in %d, %s", recording->target.pid, newcomer->warning.text);
    if (recording->state == RECORDING_WAITING)
        summary_announce(recording, &setup->options);
    recording->state = RECORDING_ACTIVE;
}

static void answer(struct batch *batch, struct applicant *applicant, struct recording *recording)
{
    struct error problem = {""};
    switch (applicant->request.kind) {
    case JOIN_ASK_EXEC:
        if (!joining_answer_exec(applicant, &batch->supervisor->setup->options, &problem))
            console_say("cannot follow %d into %s: %s", applicant->pid, applicant->request.path,
                        problem.text);
        else if (recording)
            recording->expects_exec = true;
        break;
    case JOIN_ASK_HOOKS:
        if (recording)
            joining_answer_hooks(applicant, &recording->target, &batch->supervisor->setup->options, &problem);
        if (problem.text[0])
            console_say("in %d, %s", applicant->pid, problem.text);
        break;
    case JOIN_ASK_SCAN:
        if (recording)
            vector_push(&recording->exiting_threads, take_fd(&applicant->socket));
        break;
    default:
        admit(batch, applicant);
    }
}

static void hear_applicants(struct batch *batch)
{
    struct supervisor *supervisor = batch->supervisor;
    struct applicant applicant;
    for (; batch->heard < MOST_AT_ONCE && joining_next_applicant(&supervisor->joining, &applicant);
         batch->heard++) {
        struct recording *recording = supervisor_find(supervisor, applicant.pid);
        // It may have tired of waiting for its reader, and gone on.
        vector_for_each(newcomer, &batch->newcomers) {
            if (newcomer->recording == recording)
                welcome(supervisor, newcomer);
        }
        if (recording ? recording->state < RECORDING_FINISHING && !recording->was_scanned
                      : supervisor->setup->options.follow_forks)
            answer(batch, &applicant, recording);
        close_fd_at(&applicant.socket);
    }
}

void admission_serve(struct supervisor *supervisor)
{
    struct batch batch = {supervisor};
    struct error told_later;
    size_t spawned = 0, welcomed = 0;
    for (hear_applicants(&batch); welcomed < batch.newcomers.count; hear_applicants(&batch)) {
        if (spawned < batch.newcomers.count)
            recording_spawn_reader(batch.newcomers.items[spawned++].recording, supervisor->setup,
                                   &told_later);
        else
            welcome(supervisor, &batch.newcomers.items[welcomed++]);
    }
    vector_deinit(&batch.newcomers);
}
